//! Reading outbox rows into a batch, transaction by transaction.
//!
//! Whatever limit a transaction passes, its deletes and key changes are still noted: they come first, and what
//! decides whether a row is sent comes after.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use super::contents::{Batch, Effects, Image, NetChange, PlacementId, Spilled, Version};
use super::fold::{Fold, Side};
use super::granted_keys::GrantedKeys;
use super::key_changes::{KeyEvent, KeyLog, Location};
use crate::access::AccessWrite;
use crate::directory::WatchedChanges;
use crate::image::ImageReader;
use crate::model::catalog::Health;
use crate::model::order::{CommitOrder, Position, Snapshot, Xid};
use crate::model::row::Row;
use crate::model::tuning::Tuning;
use crate::model::{Map, Set, TenantId};
use crate::schema::drift::Drift;
use crate::sequencer::outbox::{Layouts, Operation, OutboxRow, Source};
use crate::sequencer::resources::{Key, Placement, ResourceIndex, Resources};

pub struct BatchBuilder<'a> {
    resources: &'a Resources,
    layouts: &'a Layouts,
    granted: &'a GrantedKeys,
    tuning: &'a Tuning,
    bulk_rows: usize,
    batch: Batch,
    watched: WatchedChanges,
    xids: Vec<Xid>,
    snapshots: BTreeMap<Position, Snapshot>,
    held_bytes: usize,
    transaction: Transaction,
}

/// The transaction that is being read.
#[derive(Default)]
struct Transaction {
    fold: Fold<(ResourceIndex, Version)>,
    keys: KeyLog,
    /// For each placement, its uncancelled old and new versions.
    counts: Map<PlacementId, [usize; 2]>,
    resources: Set<ResourceIndex>,
    /// Of what cannot be left in the outbox.
    pinned_bytes: usize,
    /// It is past a limit of memory, so every tenant that it touches is reset.
    is_oversized: bool,
}

/// One image of a resource's row.
struct Parsed {
    index: usize,
    row: Row,
    location: Location,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(
        resources: &'a Resources,
        layouts: &'a Layouts,
        granted: &'a GrantedKeys,
        tuning: &'a Tuning,
        bulk_rows: usize,
    ) -> Self {
        Self {
            resources,
            layouts,
            granted,
            tuning,
            bulk_rows,
            batch: Batch::default(),
            watched: WatchedChanges::new(tuning.rewind_bytes),
            xids: Vec::new(),
            snapshots: BTreeMap::new(),
            held_bytes: 0,
            transaction: Transaction::default(),
        }
    }

    pub fn add(&mut self, row: &OutboxRow<'_>) {
        if self.xids.last() != Some(&row.xid) {
            self.end_transaction();
            self.xids.push(row.xid);
        }
        self.batch.last_outbox_id = self.batch.last_outbox_id.max(row.id);
        if row.operation == Operation::LateActor {
            self.effects().late_actor = Some((row.actor.clone(), row.origin.clone()));
        } else if let Some((table, tenant)) = &row.access {
            self.note_snapshot(row);
            self.add_access_write(row, table, tenant);
        } else {
            match self.layouts.source_of(row) {
                Some(Source::Resource(resource, reader)) => self.add_resource_row(row, *resource, reader),
                Some(Source::Directory(table)) => {
                    self.note_snapshot(row);
                    let position = self.position();
                    table.add_to(&mut self.watched, position, row);
                }
                None => {}
            }
        }
        self.check_limits();
    }

    pub fn finish(mut self) -> (Batch, WatchedChanges) {
        self.end_transaction();
        (Batch { order: CommitOrder::new(self.xids, self.snapshots), ..self.batch }, self.watched)
    }

    fn position(&self) -> Position {
        self.xids.len().saturating_sub(1) as Position
    }

    fn effects(&mut self) -> &mut Effects {
        self.batch.effects.entry(self.position()).or_default()
    }

    /// For a row that may change access, so that the transactions that it races can be found.
    fn note_snapshot(&mut self, row: &OutboxRow<'_>) {
        if let Some(seen) = row.seen {
            self.snapshots.insert(self.position(), Snapshot::parse(seen));
        }
    }

    fn note_drift(&mut self, resource: ResourceIndex, drift: Drift, xid: Xid) {
        let noted = self.batch.drift.entry(resource).or_insert((drift, xid));
        *noted = (noted.0.max(drift), xid);
    }

    fn intern(&mut self, placement: Placement) -> PlacementId {
        self.batch.placements.insert_full(placement).0 as PlacementId
    }

    fn mark_bulk(&mut self, placement: Placement) {
        let id = self.intern(placement);
        self.batch.bulk_placements.insert(id);
    }

    fn add_access_write(&mut self, row: &OutboxRow<'_>, table: &str, tenant: &TenantId) {
        for pair in row.pairs() {
            let [old, new] = [pair.old, pair.new].map(|index| Some(row.images[index?]));
            match AccessWrite::read(tenant.clone(), table, old, new) {
                Ok(write) if !self.transaction.is_oversized => {
                    self.transaction.pinned_bytes +=
                        size_of::<AccessWrite>() + row.images.iter().map(|image| image.len()).sum::<usize>();
                    self.effects().access.push(write);
                }
                // Streams that are reset read their rights from the tables again.
                _ => self.mark_bulk(Placement::Tenant(tenant.clone())),
            }
        }
    }

    fn add_resource_row(&mut self, row: &OutboxRow<'_>, resource: ResourceIndex, reader: &ImageReader) {
        let indexed = &self.resources[resource];
        match row.relation {
            None => self.effects().is_carried_over = true,
            Some(relation) if indexed.relations.contains(&relation) => {}
            Some(_) => self.note_drift(resource, Drift::Rows, row.xid),
        }
        if row.operation == Operation::Truncate {
            let last = self.batch.truncates.entry(resource).or_default();
            if row.relation == Some(indexed.resource.oid) || (row.relation.is_none() && indexed.relations.len() == 1) {
                *last = Some(row.id);
                self.transaction.keys.forget(resource);
            }
            return;
        }
        if row.operation == Operation::Update && indexed.is_parent {
            self.note_snapshot(row);
        }
        self.batch.oldest_capture.get_or_insert(row.captured_at);
        self.transaction.resources.insert(resource);
        for pair in row.pairs() {
            let old = pair.old.and_then(|index| self.parse(row, index, resource, reader));
            let new = pair.new.and_then(|index| self.parse(row, index, resource, reader));
            if row.operation == Operation::Move {
                self.expect_move(resource, old, new);
            } else if old.is_some() != pair.old.is_some() || new.is_some() != pair.new.is_some() {
                // Without its key, a record may have given up any id.
                self.note_drift(resource, if pair.old.is_some() { Drift::Identity } else { Drift::Values }, row.xid);
            } else {
                self.add_evidence(row, resource, old.as_ref(), new.as_ref());
                self.add_change(row, resource, old, new);
            }
        }
    }

    fn parse(
        &self,
        from: &OutboxRow<'_>,
        index: usize,
        resource: ResourceIndex,
        reader: &ImageReader,
    ) -> Option<Parsed> {
        let row = reader.read(from.images[index])?;
        let location = Location {
            id: row.id(&self.resources[resource].resource)?,
            placement: self.resources.placement(resource, &row),
        };
        Some(Parsed { index, row, location })
    }

    fn expect_move(&mut self, resource: ResourceIndex, old: Option<Parsed>, new: Option<Parsed>) {
        let Some(old) = old else { return };
        self.note_rekeyed(resource, &old.location);
        if self.granted.resources.contains(&resource) {
            self.transaction.keys.expect_move((resource, old.location.id), new.map(|new| new.location.id));
        }
    }

    fn add_evidence(
        &mut self,
        row: &OutboxRow<'_>,
        resource: ResourceIndex,
        old: Option<&Parsed>,
        new: Option<&Parsed>,
    ) {
        let [from, to] = [old, new].map(|side| side.map(|parsed| &parsed.location));
        if let (Some(from), Some(to)) = (from, to)
            && from.id != to.id
        {
            self.note_rekeyed(resource, from);
            self.note_rekeyed(resource, to);
        }
        if from != to && self.granted.resources.contains(&resource) {
            let event = KeyEvent { outbox_id: row.id, resource, from: from.cloned(), to: to.cloned() };
            self.transaction.keys.add(event, |key| self.granted.contains(key));
        }
    }

    fn note_rekeyed(&mut self, resource: ResourceIndex, location: &Location) {
        if self.resources[resource].is_parent && !self.transaction.is_oversized {
            self.transaction.pinned_bytes += size_of::<Key>();
            self.effects().rekeyed_parents.insert((resource, location.id.clone()));
        }
    }

    fn add_change(&mut self, row: &OutboxRow<'_>, resource: ResourceIndex, old: Option<Parsed>, new: Option<Parsed>) {
        if self.resources[resource].resource.health != Health::Watched || self.batch.bulk_resources.contains(&resource)
        {
            return;
        }
        if !old.iter().chain(&new).all(|parsed| self.resources.can_judge(resource, &parsed.row)) {
            return self.note_drift(resource, Drift::Values, row.xid);
        }
        for (side, parsed) in [(Side::Old, old), (Side::New, new)] {
            let Some(parsed) = parsed else { continue };
            let placement = self.intern(parsed.location.placement.clone());
            if self.transaction.is_oversized {
                self.batch.bulk_placements.insert(placement);
            } else if !self.batch.bulk_placements.contains(&placement) {
                self.fold(row, resource, side, placement, parsed);
            }
        }
    }

    fn fold(
        &mut self,
        from: &OutboxRow<'_>,
        resource: ResourceIndex,
        side: Side,
        placement: PlacementId,
        parsed: Parsed,
    ) {
        let indexed = &self.resources[resource];
        // Other records' events need these at hand.
        let is_pinned = indexed.is_parent || (indexed.is_referred && from.operation == Operation::Delete);
        let bytes = Image::OVERHEAD + parsed.row.content().len();
        let is_held = is_pinned || self.held_bytes + bytes <= self.tuning.held_bytes;
        let key = self.granted.hasher.hash_one((resource, &parsed.location.id));
        let content = self.granted.hasher.hash_one((resource, &parsed.row));
        let spilled = &mut self.batch.spilled;
        let version = || {
            if is_held {
                return (
                    resource,
                    Version::Held { placement, image: Box::new(Image::new(parsed.location.id, parsed.row, from)) },
                );
            }
            if spilled.last().is_none_or(|last| last.outbox_id != from.id) {
                let average_image_bytes =
                    from.images.iter().map(|image| image.len()).sum::<usize>() / from.images.len();
                spilled.push(Spilled { xid: from.xid, outbox_id: from.id, average_image_bytes });
            }
            (resource, Version::Spilled { placement, row: spilled.len() as u32 - 1, image: parsed.index as u16 })
        };
        let counts = self.transaction.counts.entry(placement).or_default();
        match self.transaction.fold.add(key, content, side, version) {
            Some((_, cancelled)) => {
                counts[usize::from(side == Side::Old)] -= 1;
                if cancelled.held().is_some() {
                    self.held_bytes -= bytes;
                    self.transaction.pinned_bytes = self.transaction.pinned_bytes.saturating_sub(bytes);
                }
            }
            None => {
                counts[usize::from(side == Side::New)] += 1;
                self.held_bytes += if is_held { bytes } else { 0 };
                self.transaction.pinned_bytes += if is_pinned { bytes } else { 0 };
            }
        }
        // Whatever else the tenant has, this alone is a bulk change, so the rest of it need not be kept.
        if counts[0].max(counts[1]) > self.bulk_rows {
            self.batch.bulk_placements.insert(placement);
        }
    }

    fn check_limits(&mut self) {
        let has_too_many_parents = self.batch.placements.len() > self.tuning.transaction_parents;
        if has_too_many_parents {
            self.batch.bulk_resources.extend(&self.transaction.resources);
        }
        let is_oversized = self.transaction.pinned_bytes > self.tuning.transaction_bytes
            || self.transaction.fold.size() > self.tuning.transaction_versions;
        if is_oversized && !self.transaction.is_oversized {
            tracing::warn!(
                xid = self.xids.last(),
                "a transaction is too large to hold; the tenants that it touches are reset"
            );
            self.transaction.is_oversized = true;
            self.transaction.fold = Fold::default();
            self.batch.bulk_placements.extend(std::mem::take(&mut self.transaction.counts).into_keys());
            for write in std::mem::take(&mut self.effects().access) {
                self.mark_bulk(Placement::Tenant(write.tenant));
            }
        }
    }

    fn end_transaction(&mut self) {
        let position = self.position();
        let Transaction { fold, keys, counts, resources, .. } = &mut self.transaction;
        let mut with_both_sides = Set::default();
        let Batch { changes, bulk_placements, .. } = &mut self.batch;
        for net in fold.finish(|(_, version)| !bulk_placements.contains(&version.placement())) {
            if !keys.is_empty() && net.old.is_some() && net.new.is_some() {
                with_both_sides.insert(net.key);
            }
            let (old_resource, old) = net.old.unzip();
            let (new_resource, new) = net.new.unzip();
            if let Some(resource) = old_resource.or(new_resource) {
                changes.push(NetChange { position, resource, old, new });
            }
        }
        counts.clear();
        counts.shrink_to(16);
        resources.clear();
        let keys = keys.end_transaction();
        if !keys.is_empty() {
            self.effects().keys = keys.finish(|key| with_both_sides.contains(&self.granted.hasher.hash_one(key)));
        }
        self.transaction.pinned_bytes = 0;
        self.transaction.is_oversized = false;
    }
}
