//! A transaction's net effect on each record.
//!
//! Each outbox row takes away one version of a row and adds another. A version that was both added
//! and taken away cancels out, in whatever order they were captured, so an application's trigger
//! that rewrites its own row does no harm. What remains is each record's first and last state.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::order::Place;
use crate::model::row::Row;
use crate::model::{Map, RecordId, Text};

/// A resource's position in the catalog.
pub type ResourceIndex = u16;

#[derive(Clone)]
pub struct Image {
    pub id: RecordId,
    pub row: Arc<Row>,
    pub captured_at: i64,
    pub actor: Option<Text>,
    pub origin: Option<Text>,
}

pub enum Version {
    Held(Box<Image>),
    /// Left in the outbox row of this id, to be read again when its turn comes.
    Spilled {
        outbox_id: i64,
        bytes: u32,
        /// An index into the survey's parents.
        parent: Option<u32>,
    },
}

pub struct Net {
    pub place: Place,
    pub resource: ResourceIndex,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

struct Half {
    key: u64,
    version: Version,
    /// An index into `Fold::counts`.
    tenant: u32,
    resource: ResourceIndex,
    is_new: bool,
}

#[derive(Default)]
pub struct Fold {
    hasher: foldhash::quality::RandomState,
    halves: Vec<Option<Half>>,
    by_content: Map<u64, u32>,
    /// For each tenant, its uncancelled old and new versions. `None` is for children's rows.
    counts: indexmap::IndexMap<Option<Text>, [usize; 2], foldhash::fast::RandomState>,
}

impl Version {
    pub fn held(&self) -> Option<&Image> {
        match self {
            Self::Held(image) => Some(image),
            Self::Spilled { .. } => None,
        }
    }

    pub fn bytes(&self) -> usize {
        256 + match self {
            Self::Held(image) => image.row.content().len(),
            Self::Spilled { bytes, .. } => *bytes as usize,
        }
    }
}

impl Fold {
    /// Adds or takes away a version. Returns how many of the tenant's records have changed, at least.
    pub fn add(
        &mut self,
        resource: ResourceIndex,
        tenant: Option<Text>,
        image: Image,
        is_new: bool,
        keep: impl FnOnce(Image) -> Version,
    ) -> usize {
        let entry = self.counts.entry(tenant);
        let (tenant, counts) = (entry.index() as u32, entry.or_default());
        let content = |is_new: bool| self.hasher.hash_one((resource, image.row.content(), is_new));
        if let Some(opposite) = self.by_content.remove(&content(!is_new)) {
            self.halves[opposite as usize] = None;
            counts[usize::from(!is_new)] -= 1;
        } else {
            self.by_content.insert(content(is_new), self.halves.len() as u32);
            let key = self.hasher.hash_one((resource, &image.id));
            self.halves.push(Some(Half { key, version: keep(image), tenant, resource, is_new }));
            counts[usize::from(is_new)] += 1;
        }
        counts[0].max(counts[1])
    }

    pub fn len(&self) -> usize {
        self.halves.len()
    }

    /// Ends the transaction. `keeps` is asked whether a tenant's changes to a resource matter.
    pub fn finish(&mut self, place: Place, nets: &mut Vec<Net>, keeps: impl Fn(Option<&Text>, ResourceIndex) -> bool) {
        self.by_content.clear();
        self.by_content.shrink_to(1024);
        // The map's memory now serves to pair each record's two sides.
        let by_key = &mut self.by_content;
        for half in self.halves.drain(..).flatten() {
            if !keeps(
                self.counts.get_index(half.tenant as usize).and_then(|(tenant, _)| tenant.as_ref()),
                half.resource,
            ) {
                continue;
            }
            let index = *by_key.entry(half.key).or_insert_with(|| {
                nets.push(Net { place, resource: half.resource, old: None, new: None });
                nets.len() as u32 - 1
            });
            match &mut nets[index as usize] {
                Net { new, .. } if half.is_new => *new = Some(half.version),
                Net { old, .. } => drop(old.get_or_insert(half.version)),
            }
        }
        by_key.clear();
        by_key.shrink_to(1024);
        self.halves.shrink_to(1024);
        self.counts.clear();
        self.counts.shrink_to(16);
    }
}
