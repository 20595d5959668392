//! What a batch holds once it has been read.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;

use super::key_changes::KeyChanges;
use crate::access::AccessWrite;
use crate::model::order::{CommitOrder, Position, Xid};
use crate::model::row::Row;
use crate::model::{Map, RecordId, Set, Text, UserId};
use crate::schema::drift::Drift;
use crate::sequencer::outbox::OutboxRow;
use crate::sequencer::resources::{Key, Placement, ResourceIndex};

/// An index into [`Batch::placements`].
pub type PlacementId = u32;

#[derive(Default)]
pub struct Batch {
    pub order: CommitOrder,
    /// In order of transaction, and within one, of each record's first write.
    pub changes: Vec<NetChange>,
    pub effects: BTreeMap<Position, Effects>,
    /// Where the changed rows are. Each is stored once.
    pub placements: IndexSet<Placement, foldhash::fast::RandomState>,
    /// Where a transaction changed too much to send. Those rows are not among `changes`.
    pub bulk_placements: Set<PlacementId>,
    /// Resources in which a transaction changed so much that it is not even known where.
    pub bulk_resources: Set<ResourceIndex>,
    /// The outbox rows that hold the images that were not kept in memory.
    pub spilled: Vec<Spilled>,
    /// The outbox id of each resource's last truncate. `None` if only partitions were truncated.
    pub truncates: Map<ResourceIndex, Option<i64>>,
    /// Where a row could not be read, or was written to a partition that nobody saw.
    pub drift: Map<ResourceIndex, (Drift, Xid)>,
    pub last_outbox_id: i64,
    /// Microseconds since 1970.
    pub oldest_capture: Option<i64>,
}

/// What a transaction did besides changing records. Most have none of it.
#[derive(Default)]
pub struct Effects {
    pub late_actor: Option<(Option<UserId>, Option<Text>)>,
    pub access: Vec<AccessWrite>,
    pub keys: KeyChanges,
    /// The keys that parents left for another, or came to from one.
    pub rekeyed_parents: Set<Key>,
    /// A restore or an upgrade carried it over, so it is evidence for grants but yields no event.
    pub is_carried_over: bool,
}

/// A transaction's net effect on one record.
pub struct NetChange {
    pub position: Position,
    pub resource: ResourceIndex,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

pub enum Version {
    Held {
        placement: PlacementId,
        image: Box<Image>,
    },
    /// Left in the outbox, to be read again when its turn comes. `row` is an index into [`Batch::spilled`].
    Spilled {
        placement: PlacementId,
        row: u32,
        image: u16,
    },
}

pub struct Spilled {
    pub xid: Xid,
    pub outbox_id: i64,
    pub average_image_bytes: usize,
}

/// One version of a row, and who wrote it.
pub struct Image {
    pub id: RecordId,
    pub row: Arc<Row>,
    pub captured_at: i64,
    pub actor: Option<UserId>,
    pub origin: Option<Text>,
}

impl Image {
    /// Roughly what one takes in memory beside its row's text.
    pub const OVERHEAD: usize = 256;

    pub fn new(id: RecordId, row: Row, from: &OutboxRow<'_>) -> Self {
        Self {
            id,
            row: Arc::new(row),
            captured_at: from.captured_at,
            actor: from.actor.clone(),
            origin: from.origin.clone(),
        }
    }
}

impl NetChange {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.old.iter().chain(&self.new)
    }
}

impl Version {
    pub fn placement(&self) -> PlacementId {
        match self {
            Self::Held { placement, .. } | Self::Spilled { placement, .. } => *placement,
        }
    }

    pub fn held(&self) -> Option<&Image> {
        match self {
            Self::Held { image, .. } => Some(image),
            Self::Spilled { .. } => None,
        }
    }
}

impl Batch {
    pub fn placement(&self, id: PlacementId) -> &Placement {
        &self.placements[id as usize]
    }

    /// Roughly what a change takes in memory with its images loaded.
    pub fn loaded_bytes(&self, change: &NetChange) -> usize {
        let bytes = |version: &Version| match version {
            Version::Held { image, .. } => image.row.content().len(),
            Version::Spilled { row, .. } => self.spilled[*row as usize].average_image_bytes,
        };
        change.versions().map(|version| Image::OVERHEAD + bytes(version)).sum()
    }

    pub fn access_writes(&self) -> impl Iterator<Item = &AccessWrite> {
        self.effects.values().flat_map(|effects| &effects.access)
    }
}
