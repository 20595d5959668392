//! Records' ancestors as they stood at each moment of a batch: as the batch left them, wound back through its changes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::backlog;
use super::batch::{NetChange, Version};
use super::context::Context;
use super::resources::{Key, Placement, ResourceIndex, Resources};
use crate::db::DbError;
use crate::model::catalog::Health;
use crate::model::order::{CommitOrder, Moment, Position};
use crate::model::row::Row;
use crate::model::{Map, Set, TenantId};

/// One transaction's change to a record.
struct Revision {
    position: Position,
    old: Option<Arc<Row>>,
    new: Option<Arc<Row>>,
}

pub struct Ancestors<'a> {
    resources: &'a Resources,
    /// The batch's changes to records that others refer to, in order.
    changed: Map<Key, Vec<Revision>>,
    /// Those that the last [`Self::load`] read.
    unchanged: Map<Key, Arc<Row>>,
}

/// A live record and its live ancestors, nearest first.
#[derive(Clone)]
pub struct Lineage {
    pub tenant: TenantId,
    pub records: SmallVec<[(Key, Arc<Row>); 2]>,
}

impl Lineage {
    pub fn row(&self) -> &Row {
        &self.records[0].1
    }

    pub fn has_same_path(&self, other: &Self) -> bool {
        self.tenant == other.tenant
            && self.records.iter().map(|(key, _)| key).eq(other.records.iter().map(|(key, _)| key))
    }
}

impl<'a> Ancestors<'a> {
    pub fn new(resources: &'a Resources, changes: &[NetChange]) -> Self {
        let mut changed: Map<Key, Vec<Revision>> = Map::default();
        for change in changes.iter().filter(|change| resources[change.resource].is_referred) {
            // A record that is no parent may have been left in the outbox, unless it was deleted.
            let images: Option<Vec<_>> = change.versions().map(Version::held).collect();
            let Some(images) = images else { continue };
            let row = |side: &Option<Version>| Some(side.as_ref()?.held()?.row.clone());
            let revision = Revision { position: change.position, old: row(&change.old), new: row(&change.new) };
            changed.entry((change.resource, images[0].id.clone())).or_default().push(revision);
        }
        Self { resources, changed, unchanged: Map::default() }
    }

    /// Reads the parents at these placements and their ancestors, a level at a time, in place of those read before.
    /// Returns the keys of them all.
    pub async fn load(&mut self, context: &Context<'_>, mut level: Vec<Placement>) -> Result<Set<Key>, DbError> {
        self.unchanged.clear();
        let mut visited = Set::default();
        while !level.is_empty() {
            let mut wanted: Map<ResourceIndex, Vec<Key>> = Map::default();
            for placement in std::mem::take(&mut level) {
                let (Placement::Parent(child, _), Some(key)) = (&placement, self.resources.parent_key(&placement))
                else {
                    continue;
                };
                if !visited.insert(key.clone()) {
                    continue;
                } else if self.changed.contains_key(&key) {
                    level.extend(self.versions(&key).map(|row| self.resources.placement(key.0, row)));
                } else if context.reads_tables && self.resources[*child].resource.health != Health::Withheld {
                    wanted.entry(*child).or_default().push(key);
                }
            }
            let reads = wanted.iter().map(|(child, keys)| read_at_end_of_batch(context, *child, keys));
            for (key, row) in futures_util::future::try_join_all(reads).await?.into_iter().flatten() {
                level.push(self.resources.placement(key.0, &row));
                self.unchanged.insert(key, row);
            }
        }
        Ok(visited)
    }

    /// Every state that a record has in the batch.
    fn versions(&self, key: &Key) -> impl Iterator<Item = &Arc<Row>> {
        let revisions = self.changed.get(key).into_iter().flatten();
        revisions.flat_map(|revision| revision.old.iter().chain(&revision.new)).chain(self.unchanged.get(key))
    }

    /// With `racing`, it is as the transactions that race this moment's left it.
    fn row_at(&self, key: &Key, moment: Moment, racing: Option<&CommitOrder>) -> Option<&Arc<Row>> {
        let Some(revisions) = self.changed.get(key) else { return self.unchanged.get(key) };
        let done = revisions.partition_point(|revision| Moment::after(revision.position) <= moment);
        if let Some(order) = racing {
            let near =
                revisions.partition_point(|revision| revision.position <= order.horizon(moment.position())).max(done);
            // A racing delete revokes nothing: those who could read the record hear of it.
            let is_racing_update = |revision: &&Revision| {
                revision.old.is_some() && revision.new.is_some() && order.races(moment.position(), revision.position)
            };
            if let Some(last) = revisions[done..near].iter().rfind(is_racing_update) {
                return last.new.as_ref();
            }
        }
        if done == 0 { revisions[0].old.as_ref() } else { revisions[done - 1].new.as_ref() }
    }

    /// `None` if the record belongs to nobody: it or an ancestor is missing or soft-deleted, or its tenant is null.
    pub fn lineage(&self, key: Key, row: &Arc<Row>, moment: Moment, racing: Option<&CommitOrder>) -> Option<Lineage> {
        let mut records = SmallVec::new();
        let (mut key, mut row) = (key, row);
        loop {
            if !self.resources.rules.is_alive(&self.resources[key.0].resource, row) {
                return None;
            }
            let placement = self.resources.placement(key.0, row);
            records.push((key, row.clone()));
            if let Placement::Tenant(tenant) = placement {
                return Some(Lineage { tenant, records });
            }
            key = self.resources.parent_key(&placement)?;
            row = self.row_at(&key, moment, racing)?;
        }
    }

    /// The tenant of a row at this placement. A soft delete does not take a record out of its tenant.
    pub fn tenant_at(&self, placement: &Placement, moment: Moment) -> Option<TenantId> {
        if let Placement::Tenant(tenant) = placement {
            return Some(tenant.clone());
        }
        let key = self.resources.parent_key(placement)?;
        self.tenant_at(&self.resources.placement(key.0, self.row_at(&key, moment, None)?), moment)
    }

    /// Adds every tenant that a row at this placement is in at some moment of the batch.
    pub fn collect_tenants(&self, placement: &Placement, tenants: &mut Set<TenantId>) {
        if let Placement::Tenant(tenant) = placement {
            tenants.insert(tenant.clone());
        } else if let Some(key) = self.resources.parent_key(placement) {
            let placements: Set<Placement> =
                self.versions(&key).map(|row| self.resources.placement(key.0, row)).collect();
            for above in &placements {
                self.collect_tenants(above, tenants);
            }
        }
    }

    /// The record's last state, if this transaction deleted it.
    pub fn deleted_row(&self, key: &Key, position: Position) -> Option<&Arc<Row>> {
        let revisions = self.changed.get(key)?;
        let revision = &revisions[revisions.binary_search_by_key(&position, |revision| revision.position).ok()?];
        let is_alive = |row: &Arc<Row>| self.resources.rules.is_alive(&self.resources[key.0].resource, row);
        if revision.new.as_ref().is_some_and(is_alive) {
            None
        } else {
            revision.old.as_ref().filter(|row| is_alive(row))
        }
    }

    /// The records that others refer to and that the batch deleted.
    pub fn deletes(&self) -> impl Iterator<Item = (Position, &Key, &Arc<Row>)> {
        let positions = self
            .changed
            .iter()
            .flat_map(|(key, revisions)| revisions.iter().map(move |revision| (key, revision.position)));
        positions.filter_map(|(key, position)| Some((position, key, self.deleted_row(key, position)?)))
    }
}

async fn read_at_end_of_batch(
    context: &Context<'_>,
    child: ResourceIndex,
    keys: &[Key],
) -> Result<Vec<(Key, Arc<Row>)>, DbError> {
    let mut keys: Vec<&Key> = keys.iter().collect();
    let mut rows = Vec::new();
    if let Some(cut) = context.cut {
        let changed_later = backlog::parents_after(context.client, cut, &keys).await?;
        keys.retain(|key| !changed_later.contains_key(key));
        rows.extend(changed_later.into_iter().filter_map(|(key, row)| Some((key, row?))));
    }
    if !keys.is_empty() {
        rows.extend(context.read_parents(child, keys.iter().map(|(_, id)| id.as_str()).collect()).await?);
    }
    Ok(rows)
}
