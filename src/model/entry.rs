//! The entries of a tenant's log. Each holds all that is needed to judge it, so any gateway can
//! deliver it, now or tomorrow, without asking the database.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::catalog::Catalog;
use super::grant::{AccessChange, Grant};
use super::interned::Interned;
use super::row::{Row, write_json};
pub use super::verb::Verb;
use super::{RecordId, ResourceName, Subject, Text, UserId, path};

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub sequence: i64,
    /// Microseconds since 1970, as is `captured_at`.
    pub sequenced_at: i64,
    pub body: Body,
    /// Each encoding, made by the first stream that needs it.
    #[serde(skip)]
    pub frames: [OnceLock<Bytes>; 4],
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    Change(Interned<Change>, ThinEvent),
    /// A parent changed in a way that may bear on who reads its descendants, or on their paths.
    Descendants {
        parent: Interned<Change>,
        moved: bool,
    },
    /// Follows its transaction's changes.
    Access(Interned<AccessChange>),
    /// The catalog was replaced by this version.
    Catalog {
        version: i64,
        refetch: Vec<ResourceName>,
    },
    /// For the streams that watch any of `resources`, or for all if it is empty.
    Reset {
        reason: Reset,
        resources: Vec<ResourceName>,
    },
}

/// What an entry says on the thin feed. A change that matches several named events takes an
/// entry for each, so that each has its own id.
#[derive(Debug, Serialize, Deserialize)]
pub enum ThinEvent {
    Standard,
    Silent,
    Named { name: Text, members: String, is_first: bool },
}

/// A transaction's net effect on one record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// The record, its ancestors and their grants just before the transaction.
    pub old: Option<View>,
    /// The same just after it.
    pub new: Option<View>,
    pub changed_fields: Vec<Text>,
    /// Deletes in the same transaction of which this change is a side effect.
    pub causes: Vec<View>,
    pub actor: Option<UserId>,
    pub actor_name: Option<Text>,
    pub origin: Option<Text>,
    pub captured_at: i64,
    pub access: Option<Interned<AccessContext>>,
}

/// A record, then its parent, and so on to the root.
pub type Chain = SmallVec<[Interned<Link>; 2]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub chain: Chain,
    /// The chain as racing transactions left it, where that differs. Empty is "nobody".
    pub raced: Option<Box<Chain>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    pub resource: ResourceName,
    pub id: RecordId,
    pub row: Arc<Row>,
    /// The grants aimed at this very record.
    pub grants: Vec<Grant>,
}

/// Access changes that a transaction's events must take into account ahead of their own entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct AccessContext {
    pub own: Option<Interned<AccessChange>>,
    /// Made by transactions that come later in the log but may have committed earlier.
    pub racing: Vec<Interned<AccessChange>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reset {
    ReplayUnavailable,
    SubscriberOverflow,
    CollectionTruncated,
    BulkChange,
    DatabaseChanged,
    ObserverFailed,
}

impl Entry {
    pub fn new(sequence: i64, sequenced_at: i64, body: Body) -> Self {
        Self { sequence, sequenced_at, body, frames: Default::default() }
    }
}

impl Reset {
    pub const ALL: [Self; 6] = [
        Self::ReplayUnavailable,
        Self::SubscriberOverflow,
        Self::CollectionTruncated,
        Self::BulkChange,
        Self::DatabaseChanged,
        Self::ObserverFailed,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReplayUnavailable => "replay_unavailable",
            Self::SubscriberOverflow => "subscriber_overflow",
            Self::CollectionTruncated => "collection_truncated",
            Self::BulkChange => "bulk_change",
            Self::DatabaseChanged => "database_changed",
            Self::ObserverFailed => "observer_failed",
        }
    }
}

impl Link {
    pub fn path(chain: &[Interned<Self>], catalog: &Catalog) -> String {
        let mut path = String::new();
        for (link, resource) in
            chain.iter().rev().filter_map(|link| Some((link, catalog.resources.get(&link.resource)?)))
        {
            path::push_record(&mut path, resource, &link.id);
        }
        path
    }
}

impl Change {
    pub fn verb(&self) -> Verb {
        match (&self.old, &self.new) {
            (None, _) => Verb::Created,
            (Some(_), Some(_)) => Verb::Updated,
            (Some(_), None) => Verb::Deleted,
        }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.new.iter().chain(&self.old)
    }

    /// The record as it is now, or as it last was.
    pub fn record(&self) -> &Link {
        &self.views().next().expect("a change has an old or a new side").chain[0]
    }

    /// Appends the members by which the thin feed names the record.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(format!(",\"{}_id\":", self.record().resource).as_bytes());
        write_json(out, &self.record().id);
        out.extend_from_slice(b",\"path\":");
        write_json(out, &self.path);
    }
}

impl Body {
    /// For an entry that changes access: the subjects whose older cursors it voids.
    pub fn voids(&self) -> Option<Vec<Subject>> {
        match self {
            Self::Change(..) | Self::Descendants { .. } => None,
            Self::Access(change) => Some(
                change
                    .iter()
                    .filter(|(_, notice)| !notice.refetch.is_empty())
                    .map(|(subject, _)| subject.clone())
                    .collect(),
            ),
            Self::Catalog { refetch, .. } if refetch.is_empty() => Some(Vec::new()),
            Self::Catalog { .. } | Self::Reset { .. } => Some(vec![Subject::everyone()]),
        }
    }

    /// Roughly the bytes that this holds in memory, its frames included.
    pub fn weight(&self) -> usize {
        let link =
            |link: &Interned<Link>| 256 + link.row.content().len() * 3 / 2 + link.grants.len() * size_of::<Grant>();
        512 + match self {
            Self::Change(change, _) | Self::Descendants { parent: change, .. } => {
                change.views().flat_map(|view| &view.chain).map(link).sum()
            }
            Self::Access(change) => change.values().map(|notice| 128 + notice.deltas.len() * size_of::<Grant>()).sum(),
            Self::Catalog { .. } | Self::Reset { .. } => 0,
        }
    }
}
