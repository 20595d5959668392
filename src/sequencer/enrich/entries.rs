//! Building a change's entries from what has been loaded. Nothing here asks the database.

use std::sync::Arc;

use super::access_changes::AccessChanges;
use super::chunk::{ChunkLookups, PlacedChange};
use super::side_effects::{Delete, deleted_referents};
use super::thin_events::thin_events;
use crate::log::Writer;
use crate::metrics::METRICS;
use crate::model::entry::{Body, Chain, Change, Link, View};
use crate::model::interned::Interned;
use crate::model::order::{CommitOrder, Moment};
use crate::model::row::Row;
use crate::model::{Map, Set, TenantId, Text};
use crate::sequencer::ancestors::{Ancestors, Lineage};
use crate::sequencer::batch::Batch;
use crate::sequencer::context::Context;
use crate::sequencer::grants::{GrantTimeline, Target};
use crate::sequencer::resets::Resets;
use crate::sequencer::resources::Key;

pub struct EntryBuilder<'a> {
    context: &'a Context<'a>,
    batch: &'a Batch,
    ancestors: &'a Ancestors<'a>,
    timeline: &'a GrantTimeline,
    lookups: &'a ChunkLookups,
    circular_deletes: &'a Set<Delete>,
    /// Each ancestor's last link, which later events share for as long as nothing about it changes.
    links: Map<Key, CachedLink>,
}

struct CachedLink {
    tenant: TenantId,
    moment: Moment,
    link: Interned<Link>,
}

/// The sides of a change that one event shows.
#[derive(Clone, Copy)]
struct Sides<'a> {
    tenant: &'a TenantId,
    old: Option<&'a Lineage>,
    new: Option<&'a Lineage>,
}

impl<'a> EntryBuilder<'a> {
    pub fn new(
        context: &'a Context<'a>,
        batch: &'a Batch,
        ancestors: &'a Ancestors<'a>,
        timeline: &'a GrantTimeline,
        lookups: &'a ChunkLookups,
        circular_deletes: &'a Set<Delete>,
    ) -> Self {
        Self { context, batch, ancestors, timeline, lookups, circular_deletes, links: Map::default() }
    }

    pub fn push(&mut self, placed: PlacedChange, access: &mut AccessChanges, resets: &mut Resets, writer: &mut Writer) {
        let indexed = &self.context.resources[placed.key.0];
        let (old, new) = (placed.old.as_ref(), placed.new.as_ref());
        // A record that changes its path or its tenant is deleted there and created here.
        let has_new_path = old.zip(new).is_some_and(|(old, new)| !old.has_same_path(new));
        let events = if has_new_path { [(old, None), (None, new)] } else { [(old, new), (None, None)] };
        let has_moved = has_new_path || (indexed.is_parent && self.has_changed_key(&placed));
        let bears_on_descendants = indexed.is_parent && (has_moved || self.changes_who_reads_descendants(&placed));
        // A move within a tenant is two events, but one piece of news about the descendants.
        let is_move_within_tenant = has_new_path && old.zip(new).is_some_and(|(old, new)| old.tenant == new.tenant);

        for (old, new) in events {
            let Some(tenant) = old.or(new).map(|lineage| &lineage.tenant) else { continue };
            if resets.covers_tenant(tenant, placed.position, &self.batch.order) {
                continue;
            }
            if old.into_iter().chain(new).any(|lineage| self.lacks_needed_value(lineage)) {
                resets.add_refetch(tenant, placed.key.0);
            }
            let change = Interned::new(self.change(&placed, Sides { tenant, old, new }, access));
            for thin_event in thin_events(&self.context.resources.rules, &indexed.resource, &change) {
                writer.push(tenant, Body::Change(change.clone(), thin_event));
            }
            METRICS.changes.inc();
            if bears_on_descendants && !is_move_within_tenant {
                writer.push(tenant, Body::Descendants { parent: change, moved: has_moved });
            } else if bears_on_descendants && new.is_some() {
                let whole = self.change(&placed, Sides { tenant, old: placed.old.as_ref(), new }, access);
                writer.push(tenant, Body::Descendants { parent: Interned::new(whole), moved: true });
            }
        }
    }

    /// Whether a record left this key for another, or came to it from one. Its children's paths then change too.
    fn has_changed_key(&self, placed: &PlacedChange) -> bool {
        self.batch.effects.get(&placed.position).is_some_and(|effects| effects.rekeyed_parents.contains(&placed.key))
    }

    fn changes_who_reads_descendants(&self, placed: &PlacedChange) -> bool {
        let (Some(old), Some(new)) = (&placed.old, &placed.new) else {
            return self.lookups.has_orphans.get(&(placed.position, placed.key.clone())) == Some(&true);
        };
        let resource = &self.context.resources[placed.key.0].resource;
        let is_filtered = |name: &Text| {
            let mut targets =
                self.lookups.field_mentions.get(&(new.tenant.clone(), name.clone())).into_iter().flatten();
            targets.any(|target| target.as_ref().is_none_or(|name| *name == resource.name))
        };
        let mut changed = new.row().changes_since(old.row()).filter_map(|(field, _)| resource.column(field));
        changed.any(|column| {
            resource.owner.as_ref() == Some(&column.field) || is_filtered(&column.field) || is_filtered(&column.name)
        })
    }

    /// A filter that reads an unknown value denies, where a GET, which has the value, may not.
    fn lacks_needed_value(&self, lineage: &Lineage) -> bool {
        lineage.records.iter().any(|((index, _), row)| {
            row.unknown_fields()
                .any(|field| self.context.needed.contains(&self.context.resources[*index].resource.name, field))
        })
    }

    fn change(&mut self, placed: &PlacedChange, sides: Sides<'_>, access: &mut AccessChanges) -> Change {
        let (before, after) = (Moment::before(placed.position), Moment::after(placed.position));
        let changed: Vec<(&str, bool)> = match (sides.old, sides.new) {
            (Some(old), Some(new)) => new.row().changes_since(old.row()).collect(),
            _ => Vec::new(),
        };
        let causes = self.causes(placed, sides, &changed);
        let old = sides.old.map(|lineage| self.view(lineage, before));
        let new = sides.new.map(|lineage| self.view(lineage, after));
        let path =
            new.as_ref().or(old.as_ref()).map(|view| Link::path(&view.chain, &self.context.resources.rules.catalog));
        let (actor, origin) = placed.author(self.batch);
        let actor_name =
            actor.as_ref().and_then(|actor| self.lookups.display_names.get(&(sides.tenant.clone(), actor.clone())));
        Change {
            path: path.unwrap_or_default(),
            old,
            new,
            changed_fields: changed
                .iter()
                .filter(|(_, is_exposed)| *is_exposed)
                .map(|(field, _)| Text::from(*field))
                .collect(),
            causes: causes.iter().map(|cause| self.view(cause, before)).collect(),
            actor: actor.clone(),
            actor_name: actor_name.cloned(),
            origin: origin.clone(),
            captured_at: placed.latest_image().captured_at,
            access: access.context(sides.tenant, placed.position, &self.batch.order),
        }
    }

    /// The deletes of which this delete, or this clearing of references, is a side effect.
    fn causes(&self, placed: &PlacedChange, sides: Sides<'_>, changed: &[(&str, bool)]) -> Vec<Lineage> {
        let Some(old) = sides.old else { return Vec::new() };
        let mut referents: Vec<_> =
            deleted_referents(self.context.resources, self.ancestors, placed.key.0, old.row(), placed.position)
                .collect();
        if referents.is_empty() {
            return Vec::new();
        }
        let is_side_effect = match sides.new {
            Some(new) => {
                referents.retain(|referent| new.row().get(referent.field) == Some("null"));
                changed.iter().all(|(name, _)| referents.iter().any(|referent| referent.field == name))
            }
            // A record that moved elsewhere was not deleted with what it referred to.
            None => placed.new.is_none() && !self.circular_deletes.contains(&(placed.position, placed.key.clone())),
        };
        if !is_side_effect {
            return Vec::new();
        }
        let moment = Moment::before(placed.position);
        let lineages = referents
            .into_iter()
            .filter_map(|referent| self.ancestors.lineage(referent.key, referent.row, moment, None));
        lineages.filter(|lineage| lineage.tenant == *sides.tenant).collect()
    }

    fn view(&mut self, lineage: &Lineage, moment: Moment) -> View {
        let (key, row) = &lineage.records[0];
        let mut chain = Chain::new();
        chain.push(self.link(&lineage.tenant, key, row, moment, None));
        for (key, row) in &lineage.records[1..] {
            chain.push(self.ancestor_link(&lineage.tenant, key, row, moment));
        }
        let raced = self.raced_chain(lineage, moment).filter(|raced| {
            raced.len() != chain.len()
                || raced.iter().zip(&chain).any(|(a, b)| !Arc::ptr_eq(&a.row, &b.row) || a.grants != b.grants)
        });
        View { chain, raced: raced.map(Box::new) }
    }

    /// The chain as the transactions that race this one left it. It is empty if they took it out of the tenant.
    fn raced_chain(&self, lineage: &Lineage, moment: Moment) -> Option<Chain> {
        let order = &self.batch.order;
        if !order.may_be_raced(moment.position()) {
            return None;
        }
        let (key, row) = &lineage.records[0];
        let raced = self
            .ancestors
            .lineage(key.clone(), row, moment, Some(order))
            .filter(|raced| raced.tenant == lineage.tenant);
        let records = raced.iter().flat_map(|raced| &raced.records);
        Some(records.map(|(key, row)| self.link(&lineage.tenant, key, row, moment, Some(order))).collect())
    }

    fn ancestor_link(&mut self, tenant: &TenantId, key: &Key, row: &Arc<Row>, moment: Moment) -> Interned<Link> {
        if let Some(cached) = self.links.get(key)
            && cached.tenant == *tenant
            && Arc::ptr_eq(&cached.link.row, row)
            && (cached.moment == moment || !self.timeline.varies(&Target::Record(key.clone())))
        {
            return cached.link.clone();
        }
        let link = self.link(tenant, key, row, moment, None);
        self.links.insert(key.clone(), CachedLink { tenant: tenant.clone(), moment, link: link.clone() });
        link
    }

    fn link(
        &self,
        tenant: &TenantId,
        key: &Key,
        row: &Arc<Row>,
        moment: Moment,
        racing: Option<&CommitOrder>,
    ) -> Interned<Link> {
        let grants = if self.timeline.is_empty() {
            Vec::new()
        } else {
            self.timeline.grants(&Target::Record(key.clone()), tenant, moment, racing)
        };
        Interned::new(Link {
            resource: self.context.resources[key.0].resource.name.clone(),
            id: key.1.clone(),
            row: row.clone(),
            grants,
        })
    }
}
