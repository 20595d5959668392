//! The records that may have grants. Only their deletes and key changes are kept as evidence.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use crate::model::Set;
use crate::sequencer::resources::{Key, ResourceIndex};

pub struct GrantedKeys {
    pub resources: Set<ResourceIndex>,
    /// For a large batch, the digests of the very keys, so that it need not remember every delete.
    pub digests: Option<Set<u64>>,
    pub hasher: RandomState,
}

impl GrantedKeys {
    pub fn of(resources: impl Iterator<Item = ResourceIndex>) -> Self {
        Self { resources: resources.collect(), digests: None, hasher: RandomState::default() }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.digests.as_ref().is_none_or(|digests| digests.contains(&self.hasher.hash_one(key)))
    }
}
