//! What a round may be dealt, and which resets that excuses.

use super::model::STRANGER;

/// No ordinary transaction comes near these, since the model has 21 records at most.
pub const TINY_LIMITS: &str = "
    capture.bulk_rows = 24
    tuning.transaction_bytes = 40000
    tuning.transaction_versions = 60
    tuning.transaction_parents = 24
    tuning.batch_attempts = 3";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// More than `bulk_rows` records in one place.
    Bulk,
    /// The same in one tenant, but under several parents.
    SpreadBulk,
    TooManyBytes,
    TooManyVersions,
    TooManyParents,
    /// It fails too few times for anyone to notice.
    FailedBatch,
    /// It fails until it is sequenced for its evidence alone.
    AbandonedBatch,
    Merge,
    KeyChanges,
    /// Another tenant's grant on the id of a record that then goes or moves.
    StrangersGrant,
    ChangedType,
    VolatileDefault,
    VacuumFull,
    /// The rewrite commits only after others have written.
    OpenChangedType,
    OpenVolatileDefault,
    HeldLock,
    Truncate,
    TruncatedPartition,
    /// Writes with a table's triggers disabled, then `migrate`, then `rowcast.resume`.
    DisabledTriggers,
    Restart,
}

impl Fault {
    const ALL: [Self; 20] = [
        Self::Bulk,
        Self::SpreadBulk,
        Self::TooManyBytes,
        Self::TooManyVersions,
        Self::TooManyParents,
        Self::FailedBatch,
        Self::AbandonedBatch,
        Self::Merge,
        Self::KeyChanges,
        Self::StrangersGrant,
        Self::ChangedType,
        Self::VolatileDefault,
        Self::VacuumFull,
        Self::OpenChangedType,
        Self::OpenVolatileDefault,
        Self::HeldLock,
        Self::Truncate,
        Self::TruncatedPartition,
        Self::DisabledTriggers,
        Self::Restart,
    ];

    /// All that these tables can be dealt on this version of PostgreSQL.
    pub fn possible(is_partitioned: bool, version: u32) -> Vec<Self> {
        let is_possible = |fault: &Self| match fault {
            Self::Merge => version >= 15,
            Self::TruncatedPartition => is_partitioned,
            _ => true,
        };
        Self::ALL.into_iter().filter(is_possible).collect()
    }

    /// The reason of the reset that it causes, if it causes one.
    pub fn reset(self) -> Option<&'static str> {
        match self {
            Self::Bulk | Self::SpreadBulk | Self::TooManyBytes | Self::TooManyVersions | Self::TooManyParents => {
                Some("bulk_change")
            }
            Self::AbandonedBatch | Self::ChangedType | Self::OpenChangedType | Self::DisabledTriggers => {
                Some("observer_failed")
            }
            Self::Truncate | Self::TruncatedPartition => Some("collection_truncated"),
            _ => None,
        }
    }

    /// A large transaction resets only the tenants that it touches, unless those are too many to find.
    pub fn reset_in(self, tenant: &str) -> Option<&'static str> {
        let is_spared = tenant == STRANGER && self.reset() == Some("bulk_change") && self != Self::TooManyParents;
        if is_spared { None } else { self.reset() }
    }
}
