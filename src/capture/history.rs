//! Ancestors as they stood at each moment of a batch: the reader's snapshot, wound back through
//! the batch's own images.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio_postgres::Client;

use super::fold::{Image, Net, ResourceIndex, Version};
use super::lookup;
use super::order::{Moment, Order, Place};
use super::sources::Sources;
use crate::db::DbError;
use crate::model::row::Row;
use crate::model::{Map, RecordId, Set, Text};

pub type Key = (ResourceIndex, RecordId);

struct Step {
    place: Place,
    old: Option<Arc<Row>>,
    new: Option<Arc<Row>>,
}

pub struct History<'a> {
    sources: &'a Sources,
    /// The batch's changes to records that others refer to, in order.
    steps: Map<Key, Vec<Step>>,
    /// Ancestors that the batch did not change.
    unchanged: Map<Key, Arc<Row>>,
}

/// A live record and its live ancestors, nearest first.
#[derive(Clone)]
pub struct Lineage {
    pub tenant: Text,
    pub rows: SmallVec<[(Key, Arc<Row>); 2]>,
}

impl<'a> History<'a> {
    pub fn new(sources: &'a Sources, nets: &[Net]) -> Self {
        let mut steps: Map<Key, Vec<Step>> = Map::default();
        for net in nets.iter().filter(|net| sources[net.resource].is_referred) {
            let sides = [&net.old, &net.new].map(|side| side.as_ref().map(Version::held));
            if let (false, Some(image)) =
                (sides.iter().any(|side| matches!(side, Some(None))), sides.iter().flatten().flatten().next())
            {
                let [old, new] = sides.map(|side| side.flatten().map(|image| image.row.clone()));
                steps.entry((net.resource, image.id.clone())).or_default().push(Step { place: net.place, old, new });
            }
        }
        Self { sources, steps, unchanged: Map::default() }
    }

    /// Reads these parents and their ancestors, a level at a time, and returns their keys.
    /// Each is named by its child's resource and its own id.
    pub async fn load(
        &mut self,
        client: &Client,
        mut level: Vec<(ResourceIndex, RecordId)>,
    ) -> Result<Set<Key>, DbError> {
        self.unchanged.clear();
        let mut visited = Set::default();
        while !level.is_empty() {
            let mut wanted: Map<ResourceIndex, Vec<RecordId>> = Map::default();
            let mut next = Vec::new();
            for (child, id) in level {
                let key = self.sources[child].parent.map(|parent| (parent, id));
                let Some(key) = key.filter(|key| visited.insert(key.clone())) else { continue };
                match self.steps.get(&key) {
                    Some(steps) => {
                        let rows = steps.iter().flat_map(|step| step.old.iter().chain(&step.new));
                        next.extend(rows.filter_map(|row| self.sources.parent_id(key.0, row)));
                    }
                    None => wanted.entry(child).or_default().push(key.1),
                }
            }
            let reads = wanted.iter().map(|(child, ids)| lookup::parents(client, self.sources, *child, ids));
            for (key, row) in futures_util::future::try_join_all(reads).await?.into_iter().flatten() {
                next.extend(self.sources.parent_id(key.0, &row));
                self.unchanged.insert(key, row);
            }
            level = next;
        }
        Ok(visited)
    }

    pub fn parent_of(&self, child: ResourceIndex, row: &Row) -> Option<Key> {
        Some((self.sources[child].parent?, self.sources.parent_id(child, row)?.1))
    }

    /// The tenant of the children of a parent that has been loaded.
    pub fn tenant_under(&self, child: ResourceIndex, parent: &RecordId, moment: Moment) -> Option<Text> {
        let key = (self.sources[child].parent?, parent.clone());
        let row = self.row_at(&key, moment, None)?;
        Some(self.lineage(key, row, moment, None)?.tenant)
    }

    fn row_at(&self, key: &Key, moment: Moment, racing: Option<&Order>) -> Option<&Arc<Row>> {
        let Some(steps) = self.steps.get(key) else { return self.unchanged.get(key) };
        let done = steps.partition_point(|step| Moment::after(step.place) <= moment);
        let standing = done.checked_sub(1).map_or(&steps[0].old, |last| &steps[last].new);
        // A racing delete revokes nothing: those who could read the record hear of it.
        let raced = racing.and_then(|order| {
            let near = steps[done..].iter().take_while(|step| step.place <= order.horizon(moment.place()));
            near.filter(|step| order.races(moment.place(), step.place) && step.old.is_some())
                .filter_map(|step| step.new.as_ref())
                .last()
        });
        raced.or(standing.as_ref())
    }

    /// `None` if the record belongs to nobody. With `racing`, ancestors are as racers left them.
    pub fn lineage(&self, key: Key, row: &Arc<Row>, moment: Moment, racing: Option<&Order>) -> Option<Lineage> {
        let mut rows = SmallVec::new();
        let (mut key, mut row) = (key, row);
        loop {
            let (index, resource) = (key.0, &self.sources[key.0].resource);
            self.sources.rules.is_alive(resource, row).then_some(())?;
            rows.push((key, row.clone()));
            if resource.parent().is_none() {
                return Some(Lineage { tenant: row.tenant(resource)?.as_str().into(), rows });
            }
            key = self.parent_of(index, row)?;
            row = self.row_at(&key, moment, racing)?;
        }
    }

    /// The record's last state, if this transaction deleted it.
    fn deleted_row(&self, key: &Key, place: Place) -> Option<&Arc<Row>> {
        let steps = self.steps.get(key)?;
        let step = &steps[steps.binary_search_by_key(&place, |step| step.place).ok()?];
        let is_alive = |row: &&Arc<Row>| self.sources.rules.is_alive(&self.sources[key.0].resource, row);
        step.old.as_ref().filter(is_alive).filter(|_| step.new.as_ref().filter(is_alive).is_none())
    }

    /// The records that a row referred to and that the transaction deleted, each with the referring field.
    pub fn deleted_referents<'s>(
        &'s self,
        index: ResourceIndex,
        row: &'s Row,
        place: Place,
    ) -> impl Iterator<Item = (&'s Text, Key, &'s Arc<Row>)> {
        self.sources[index].resource.references.iter().filter(|_| !self.steps.is_empty()).filter_map(move |reference| {
            let key = (self.sources.index_of(&reference.resource)?, row.text(&reference.field)?.into());
            let referent = self.deleted_row(&key, place)?;
            Some((&reference.field, key, referent))
        })
    }

    /// Deleted records that refer to each other in a circle. If each counted as the other's side
    /// effect, nobody would hear of any.
    pub fn circular_deletes(&self) -> Set<(Place, Key)> {
        let mut waiting: Map<(Place, Key), usize> = Map::default();
        let mut referrers: Map<(Place, Key), Vec<Key>> = Map::default();
        for (key, step) in self.steps.iter().flat_map(|(key, steps)| steps.iter().map(move |step| (key, step))) {
            for (_, referent, _) in self
                .deleted_row(key, step.place)
                .into_iter()
                .flat_map(|row| self.deleted_referents(key.0, row, step.place))
            {
                *waiting.entry((step.place, key.clone())).or_default() += 1;
                referrers.entry((step.place, referent)).or_default().push(key.clone());
            }
        }
        let mut settled: Vec<(Place, Key)> =
            referrers.keys().filter(|node| !waiting.contains_key(node)).cloned().collect();
        while let Some(node) = settled.pop() {
            for referrer in referrers.remove(&node).into_iter().flatten().map(|key| (node.0, key)) {
                let left = waiting.entry(referrer.clone()).and_modify(|left| *left -= 1).or_default();
                if *left == 0 {
                    waiting.remove(&referrer);
                    settled.push(referrer);
                }
            }
        }
        waiting.into_keys().collect()
    }
}

/// A net change with its images in memory.
pub struct Loaded {
    pub place: Place,
    pub resource: ResourceIndex,
    pub old: Option<Image>,
    pub new: Option<Image>,
}

impl Loaded {
    pub fn latest(&self) -> &Image {
        self.new.as_ref().or(self.old.as_ref()).expect("a net change has an old or a new side")
    }

    pub fn key(&self) -> Key {
        (self.resource, self.latest().id.clone())
    }
}
