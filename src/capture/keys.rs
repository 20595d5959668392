//! Which record held which key during a transaction, so that grants stay with their record.

use std::hash::BuildHasher;

use super::fold::ResourceIndex;
use super::history::Key;
use crate::model::{GrantId, Map, RecordId, Set};

pub struct Move {
    pub resource: ResourceIndex,
    pub from: RecordId,
    pub to: RecordId,
}

/// A grant that the transaction made, on a record that it then deleted (no `to`) or gave another key.
pub struct Fate {
    pub grant: GrantId,
    pub made_on: Key,
    pub to: Option<RecordId>,
}

#[derive(Default)]
pub struct Rekeying {
    pub moves: Vec<Move>,
    /// Keys that end the transaction with another record than they began it with.
    pub reused: Vec<Key>,
    pub fates: Vec<Fate>,
}

#[derive(Default)]
pub struct KeyTrail {
    hasher: foldhash::quality::RandomState,
    /// Digests of the keys that their first holder has left. A bulk delete makes many.
    vacated: Set<u64>,
    /// For a key with a new holder: that record's first key, or `None` if it was inserted.
    origins: Map<Key, Option<RecordId>>,
    /// The transaction's own grants, under their record's present key.
    grants: Map<Key, Vec<Fate>>,
    orphaned: Vec<Fate>,
}

impl Rekeying {
    pub fn is_empty(&self) -> bool {
        self.moves.is_empty() && self.reused.is_empty() && self.fates.is_empty()
    }

    /// Every key whose older grants may move or go.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let moved = self.moves.iter().flat_map(|moved| [&moved.from, &moved.to].map(|id| (moved.resource, id.clone())));
        moved.chain(self.reused.iter().cloned())
    }
}

impl KeyTrail {
    pub fn granted(&mut self, key: Key, grant: GrantId) {
        self.grants.entry(key.clone()).or_default().push(Fate { grant, made_on: key, to: None });
    }

    pub fn inserted(&mut self, resource: ResourceIndex, id: &RecordId) {
        if !self.vacated.is_empty() && self.vacated.contains(&self.hasher.hash_one((resource, id))) {
            self.origins.insert((resource, id.clone()), None);
        }
    }

    /// A key was changed, or (with no `to`) deleted.
    pub fn left(&mut self, resource: ResourceIndex, from: &RecordId, to: Option<&RecordId>) {
        let from = (resource, from.clone());
        self.vacated.insert(self.hasher.hash_one(&from));
        let grants = self.grants.remove(&from).unwrap_or_default();
        let origin = self.origins.remove(&from).unwrap_or(Some(from.1));
        let Some(to) = to else { return self.orphaned.extend(grants) };
        if origin.as_ref() != Some(to) {
            self.origins.insert((resource, to.clone()), origin);
        }
        if !grants.is_empty() {
            self.grants.entry((resource, to.clone())).or_default().extend(grants);
        }
    }

    pub fn finish(&mut self) -> Rekeying {
        let mut rekeying = Rekeying { fates: std::mem::take(&mut self.orphaned), ..Rekeying::default() };
        for (key, origin) in std::mem::take(&mut self.origins) {
            rekeying.moves.extend(origin.map(|from| Move { resource: key.0, from, to: key.1.clone() }));
            rekeying.reused.extend(self.vacated.contains(&self.hasher.hash_one(&key)).then_some(key));
        }
        for (key, grants) in std::mem::take(&mut self.grants) {
            let moved = grants.into_iter().filter(|fate| fate.made_on != key);
            rekeying.fates.extend(moved.map(|fate| Fate { to: Some(key.1.clone()), ..fate }));
        }
        self.vacated.clear();
        self.vacated.shrink_to(16);
        rekeying
    }
}
