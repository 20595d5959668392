//! Turns a surveyed batch into log entries, each with the ancestors and grants of its own moment.

use tokio_postgres::Client;

use super::bulk;
use super::fold::{Net, ResourceIndex, Version};
use super::history::{History, Loaded};
use super::ledger::Ledger;
use super::log::Writer;
use super::lookup::{self, Lookup};
use super::named;
use super::notices::Mentions;
use super::order::Place;
use super::survey::{HELD_BYTES, Survey, Terms};
use super::walk::{Chunk, Current, Placed, Walk};
use crate::db::DbError;
use crate::metrics::METRICS;
use crate::model::entry::{Body, Reset};
use crate::model::grant::{Delta, Grant};
use crate::model::interned::Interned;
use crate::model::{Map, RecordId, ResourceName, Set, Text};

pub struct Composer<'a> {
    pub client: &'a Client,
    pub lookup: &'a Lookup,
    pub terms: &'a Terms<'a>,
    pub writer: &'a mut Writer,
    /// Every tenant, if the batch has news for all.
    pub tenants: &'a [Text],
    pub batch: i64,
}

pub struct Composed {
    pub bulk: Set<Text>,
    pub ledger: Ledger,
    /// Some entries were written along the way, and are no longer in memory.
    pub has_flushed: bool,
}

impl Composer<'_> {
    pub async fn compose(&mut self, survey: Survey) -> Result<Composed, DbError> {
        let Survey { order, mut nets, facts, mut bulk, parents, doubt, .. } = survey;
        let mut history = History::new(self.terms.sources, &nets);
        if nets.len() > self.terms.bulk_rows {
            bulk::prune(self.client, self.terms, &mut history, parents, &mut nets, &mut bulk).await?;
        }
        let mut walk = Walk {
            sources: self.terms.sources,
            order: &order,
            facts: &facts,
            circular: history.circular_deletes(),
            history,
            ledger: Ledger::default(),
            rights: Map::default(),
            attribute_mentions: Mentions::default(),
            truncated_at: Map::default(),
            doubt,
            bulk,
            current: None,
            chunk: Chunk::default(),
        };
        self.prepare_access(&mut walk).await?;
        let (mut nets, mut has_flushed) = (nets.into_iter().peekable(), false);
        while nets.peek().is_some() {
            let mut bytes = 0;
            let fits = |net: &Net, bytes: &mut usize| {
                std::mem::replace(bytes, *bytes + net.old.iter().chain(&net.new).map(Version::bytes).sum::<usize>())
                    < HELD_BYTES
            };
            let chunk: Vec<Net> = std::iter::from_fn(|| nets.next_if(|net| fits(net, &mut bytes))).collect();
            let loaded = self.lookup.load(self.client, walk.sources, &order, chunk).await?;
            for placed in self.prepare_chunk(&mut walk, loaded, !has_flushed && nets.peek().is_none()).await? {
                self.advance(&mut walk, Some(placed.net.place));
                self.emit(&mut walk, placed);
            }
            if nets.peek().is_some() {
                let sealed = self.writer.seal(self.client).await?;
                self.writer.write(self.client, self.batch, &sealed).await?;
                has_flushed = true;
            }
        }
        self.advance(&mut walk, None);
        Ok(Composed { bulk: walk.bulk, ledger: walk.ledger, has_flushed })
    }

    /// Grants whose filters the `grants` table does not show.
    fn unlisted<'w>(walk: &Walk<'w>) -> Vec<(Option<&'w Text>, &'w Grant)> {
        let of_batch = walk
            .facts
            .values()
            .flat_map(|facts| &facts.access)
            .filter_map(|row| Some((Some(&row.tenant), row.grant()?)));
        walk.sources
            .rules
            .catalog
            .grants
            .iter()
            .map(|grant| (None, grant))
            .chain(of_batch)
            .filter(|(_, grant)| grant.filter.is_some())
            .collect()
    }

    /// Access changes are worked out first, because earlier transactions may race them.
    async fn prepare_access(&self, walk: &mut Walk<'_>) -> Result<(), DbError> {
        let (mut groups, mut words, mut moved) = (Set::default(), Set::default(), Set::default());
        for (&place, facts) in walk.facts {
            for row in &facts.access {
                row.enter(&mut walk.ledger, walk.sources, place);
                groups.extend(row.joined_group().map(|group| (row.tenant.clone(), group.clone())));
                words.extend(row.attribute_names().into_iter().map(|name| (row.tenant.clone(), name)));
            }
            moved.extend(facts.rekeying.keys());
        }
        moved.retain(|(resource, _)| self.terms.shared.contains(resource));
        let unlisted = Self::unlisted(walk);
        let (of_groups, of_moved, mentions) = tokio::try_join!(
            self.lookup.subject_grants(self.client, &groups),
            self.lookup.record_grants(self.client, walk.sources, &moved),
            self.lookup.mentions(self.client, &words, &unlisted),
        )?;
        walk.shelve(of_groups.into_iter().chain(of_moved));
        walk.attribute_mentions = mentions;
        for (&place, facts) in walk.facts {
            for (tenant, mut change) in walk.notices(facts, place, &Set::default()) {
                change.retain(|_, notice| {
                    notice.refetch.clear();
                    notice.deltas.retain(|delta| !matches!(delta, Delta::RecordGranted { .. }));
                    !notice.deltas.is_empty()
                });
                if !change.is_empty() {
                    walk.rights.entry(tenant).or_default().push((place, Interned::new(change)));
                }
            }
        }
        Ok(())
    }

    async fn prepare_chunk(
        &self,
        walk: &mut Walk<'_>,
        loaded: Vec<Loaded>,
        is_whole_batch: bool,
    ) -> Result<Vec<Placed>, DbError> {
        let sources = walk.sources;
        let (mut keys, mut parents) = (Set::default(), Vec::new());
        for net in &loaded {
            keys.extend(self.terms.shared.contains(&net.resource).then(|| net.key()));
            parents
                .extend(net.old.iter().chain(&net.new).filter_map(|image| sources.parent_id(net.resource, &image.row)));
            for (_, key, row) in
                net.old.iter().flat_map(|old| walk.history.deleted_referents(net.resource, &old.row, net.place))
            {
                parents.extend(sources.parent_id(key.0, row));
                keys.insert(key);
            }
        }
        keys.extend(walk.history.load(self.client, parents).await?);
        keys.retain(|(resource, _)| self.terms.shared.contains(resource));

        let (mut actors, mut words) = (Set::default(), Set::default());
        let mut chunk = Chunk { is_whole_batch, ..Chunk::default() };
        let mut to_count: Map<ResourceIndex, Vec<RecordId>> = Map::default();
        let placed: Vec<Placed> = loaded.into_iter().map(|net| walk.place(net)).collect();
        for Placed { net, old, new } in &placed {
            let tenants = old.iter().chain(new).map(|lineage| &lineage.tenant);
            actors.extend(
                walk.actor(net)
                    .0
                    .iter()
                    .flat_map(|actor| tenants.clone().map(|tenant| (tenant.clone(), actor.clone()))),
            );
            match (old, new) {
                _ if !sources[net.resource].is_parent => {}
                (Some(old), Some(new)) => {
                    words.extend(walk.changed_names(old, new).map(|name| (new.tenant.clone(), name)))
                }
                (None, None) => {}
                _ => {
                    let loose = sources
                        .rules
                        .catalog
                        .children(&sources[net.resource].resource.name)
                        .filter(|(_, parent)| parent.may_orphan);
                    for child in loose.filter_map(|(child, _)| sources.index_of(&child.name)) {
                        to_count.entry(child).or_default().push(net.key().1);
                        chunk.children.entry(net.key()).or_default();
                    }
                }
            }
        }
        for Placed { net, .. } in placed.iter().filter(|placed| to_count.contains_key(&placed.net.resource)) {
            for (image, step) in [(&net.old, -1), (&net.new, 1)] {
                let parent = image.as_ref().and_then(|image| walk.history.parent_of(net.resource, &image.row));
                parent
                    .and_then(|key| chunk.children.get_mut(&key))
                    .into_iter()
                    .for_each(|(_, steps)| steps.push((net.place, step)));
            }
        }
        let unlisted = if words.is_empty() { Vec::new() } else { Self::unlisted(walk) };
        let (grants, names, mentions, counts) = tokio::try_join!(
            self.lookup.record_grants(self.client, sources, &keys),
            self.lookup.names(self.client, &actors),
            self.lookup.mentions(self.client, &words, &unlisted),
            futures_util::future::try_join_all(to_count.iter().map(|(child, ids)| lookup::count_children(
                self.client,
                sources,
                *child,
                ids
            ))),
        )?;
        for (key, count) in counts.into_iter().flatten() {
            chunk.children.entry(key).or_default().0 += count;
        }
        walk.shelve(grants.into_iter());
        walk.chunk = Chunk { names, field_mentions: mentions, ..chunk };
        Ok(placed)
    }

    /// Ends the transaction under way, passes through those that changed no record, and begins `to`.
    fn advance(&mut self, walk: &mut Walk<'_>, to: Option<Place>) {
        let from = walk.current.as_ref().map(|current| current.place);
        if from == to && to.is_some() {
            return;
        }
        let between = walk
            .facts
            .range(from.map_or(0, |place| place + 1)..to.unwrap_or(Place::MAX))
            .map(|(place, _)| Some(*place));
        for next in between.chain([to]) {
            if let Some(current) = walk.current.take() {
                self.end(walk, current);
            }
            walk.current = next.map(|place| self.begin(walk, place));
        }
    }

    fn begin(&mut self, walk: &mut Walk<'_>, place: Place) -> Current {
        let mut current = Current { place, ..Current::default() };
        let Some(facts) = walk.facts.get(&place) else { return current };
        let unseated = facts.rekeying.reused.iter().flat_map(|key| walk.ledger.standing_before(key, place));
        current.unseated.extend(unseated.map(|(tenant, grant)| (tenant.clone(), grant.clone())));
        current.regranted.extend(walk.ledger.follow(&facts.rekeying, place));
        current.moved.extend(facts.rekeying.keys());
        walk.truncated_at.extend(facts.truncated.iter().map(|resource| (*resource, place)));
        let emptied: Vec<ResourceName> = facts
            .truncated
            .iter()
            .flat_map(|index| walk.sources.rules.catalog.covered_by(Some(&walk.sources[*index].resource.name)))
            .collect();
        for tenant in self.tenants.iter().filter(|_| !emptied.is_empty()) {
            self.writer.push(tenant, Body::Reset { reason: Reset::CollectionTruncated, resources: emptied.clone() });
        }
        current
    }

    fn end(&mut self, walk: &Walk<'_>, current: Current) {
        let mut changes = walk
            .facts
            .get(&current.place)
            .map(|facts| walk.notices(facts, current.place, &current.deleted))
            .unwrap_or_default();
        // An entry with no notice still tells caches that the tenant's access has moved.
        for tenant in current.regranted {
            changes.entry(tenant).or_default();
        }
        for (tenant, grant) in current.unseated {
            let notice = changes.entry(tenant).or_default().entry(grant.subject).or_default();
            notice.refetch.extend(walk.sources.rules.catalog.covered_by(grant.resource.as_deref()));
        }
        for (tenant, change) in changes {
            self.writer.push(&tenant, Body::Access(Interned::new(change)));
        }
    }

    fn emit(&mut self, walk: &mut Walk<'_>, Placed { net, old, new }: Placed) {
        let Some(mut current) = walk.current.take() else { return };
        walk.settle_grants(&mut current, &net, old.as_ref(), new.as_ref());
        let stays = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| {
            old.tenant == new.tenant && old.rows.iter().map(|row| &row.0).eq(new.rows.iter().map(|row| &row.0))
        });
        let has_moved = (old.is_some() && new.is_some() && !stays) || current.moved.contains(&net.key());
        let bears_on_descendants = walk.sources[net.resource].is_parent
            && (has_moved || walk.bears_on_descendants(&net, old.as_ref(), new.as_ref()));
        // A move within a tenant is two events, but one piece of news about the descendants.
        let whole_move = old
            .as_ref()
            .zip(new.as_ref())
            .filter(|(old, new)| bears_on_descendants && !stays && old.tenant == new.tenant);
        let whole_move = whole_move.map(|(old, new)| (old.clone(), new.clone()));
        let parts = if stays { [(old, new), (None, None)] } else { [(old, None), (None, new)] };
        for (old, new) in parts {
            let Some(tenant) = old.as_ref().or(new.as_ref()).map(|lineage| lineage.tenant.clone()) else { continue };
            let count = current.counts.entry(tenant.clone()).or_default();
            *count += 1;
            if *count > self.terms.bulk_rows || walk.doubt.cloud(&tenant, net.place, walk.order) {
                walk.bulk.insert(tenant.clone());
            }
            if walk.bulk.contains(&tenant) {
                continue;
            }
            let change = Interned::new(walk.change(&mut current, &tenant, &net, old, new));
            for thin_event in named::thin_events(&walk.sources.rules, &walk.sources[net.resource].resource, &change) {
                self.writer.push(&tenant, Body::Change(change.clone(), thin_event));
            }
            if bears_on_descendants && whole_move.is_none() {
                self.writer.push(&tenant, Body::Descendants { parent: change, moved: has_moved });
            }
            METRICS.changes.inc();
        }
        if let Some((old, new)) = whole_move.filter(|(old, _)| !walk.bulk.contains(&old.tenant)) {
            let tenant = old.tenant.clone();
            let parent = Interned::new(walk.change(&mut current, &tenant, &net, Some(old), Some(new)));
            self.writer.push(&tenant, Body::Descendants { parent, moved: true });
        }
        walk.current = Some(current);
    }
}
