//! What is known at each step through a batch, and how one change is described from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::Spans;
use super::fold::ResourceIndex;
use super::history::{History, Key, Lineage, Loaded};
use super::ledger::{Ledger, Shelf};
use super::notices::{Mentions, Notices, shelf_of};
use super::order::{Moment, Order, Place};
use super::sources::Sources;
use super::survey::Facts;
use crate::model::entry::{AccessContext, Chain, Change, Link, View};
use crate::model::grant::{AccessChange, Grant};
use crate::model::interned::Interned;
use crate::model::row::Row;
use crate::model::{Map, Set, Text, UserId};

/// A net change, placed in its tenants.
pub struct Placed {
    pub net: Loaded,
    pub old: Option<Lineage>,
    pub new: Option<Lineage>,
}

/// The state of the walk through the batch.
pub struct Walk<'a> {
    pub sources: &'a Sources,
    pub order: &'a Order,
    pub facts: &'a BTreeMap<Place, Facts>,
    pub history: History<'a>,
    pub ledger: Ledger,
    pub circular: Set<(Place, Key)>,
    /// Each tenant's changes to callers' rights, in order.
    pub rights: Map<Text, Vec<(Place, Interned<AccessChange>)>>,
    pub attribute_mentions: Mentions,
    pub truncated_at: Map<ResourceIndex, Place>,
    pub doubt: Spans,
    pub bulk: Set<Text>,
    pub current: Option<Current>,
    pub chunk: Chunk,
}

/// About the transaction under way.
#[derive(Default)]
pub struct Current {
    pub place: Place,
    pub counts: Map<Text, usize>,
    pub contexts: Map<Text, Option<Interned<AccessContext>>>,
    pub moved: Set<Key>,
    pub deleted: Set<Shelf>,
    /// Tenants whose grants went or moved with their records.
    pub regranted: Set<Text>,
    /// By tenant, the grants whose record gave its key up to another. No event need show that.
    pub unseated: Vec<(Text, Grant)>,
}

/// What was looked up for the changes in memory.
#[derive(Default)]
pub struct Chunk {
    pub names: Map<(Text, Text), Text>,
    pub field_mentions: Mentions,
    /// For parents that came or went: their children in the snapshot, and the batch's additions.
    pub children: Map<Key, (i64, Vec<(Place, i64)>)>,
    pub is_whole_batch: bool,
    pub links: Map<Key, (Text, Moment, Interned<Link>)>,
}

impl Walk<'_> {
    pub fn shelve(&mut self, grants: impl Iterator<Item = (Text, Grant)>) {
        for (tenant, grant) in grants {
            if let Some(shelf) = shelf_of(self.sources, &tenant, &grant) {
                self.ledger.found(shelf, tenant, grant);
            }
        }
    }

    pub fn notices(&self, facts: &Facts, place: Place, deleted: &Set<Shelf>) -> Map<Text, AccessChange> {
        Notices { sources: self.sources, ledger: &self.ledger, mentions: &self.attribute_mentions, deleted }
            .of(&facts.access, place)
    }

    pub fn place(&self, net: Loaded) -> Placed {
        let old = net
            .old
            .as_ref()
            .and_then(|image| self.history.lineage(net.key(), &image.row, Moment::before(net.place), None));
        let new = net
            .new
            .as_ref()
            .and_then(|image| self.history.lineage(net.key(), &image.row, Moment::after(net.place), None));
        Placed { net, old, new }
    }

    /// The actor and the origin.
    pub fn actor<'n>(&'n self, net: &'n Loaded) -> (&'n Option<Text>, &'n Option<Text>) {
        let image = net.latest();
        match self.facts.get(&net.place).and_then(|facts| facts.late_actor.as_ref()) {
            Some((actor, origin)) if image.actor.is_none() && image.origin.is_none() => (actor, origin),
            _ => (&image.actor, &image.origin),
        }
    }

    /// Every name by which a filter could know a changed column.
    pub fn changed_names<'n>(&'n self, old: &'n Lineage, new: &'n Lineage) -> impl Iterator<Item = Text> {
        let ((index, _), row) = &new.rows[0];
        let columns =
            row.changes_since(&old.rows[0].1).filter_map(|(field, _)| self.sources[*index].resource.column(field));
        columns.flat_map(|column| [column.field.clone(), column.name.clone()])
    }

    pub fn bears_on_descendants(&self, net: &Loaded, old: Option<&Lineage>, new: Option<&Lineage>) -> bool {
        let resource = &self.sources[net.resource].resource;
        if let Some((old, new)) = old.zip(new) {
            let is_filtered = |name: Text| {
                self.chunk
                    .field_mentions
                    .get(&(new.tenant.clone(), name))
                    .into_iter()
                    .flatten()
                    .any(|target| target.as_ref().is_none_or(|name| *name == resource.name))
            };
            return self
                .changed_names(old, new)
                .any(|name| resource.owner.as_ref() == Some(&name) || is_filtered(name));
        }
        // Children that outlive their parent, or precede it, change hands with no event of their own.
        self.chunk.children.get(&net.key()).is_some_and(|(in_snapshot, steps)| {
            let later = steps.iter().filter(|(place, _)| *place > net.place || (*place == net.place && new.is_some()));
            !self.chunk.is_whole_batch || in_snapshot - later.map(|(_, step)| step).sum::<i64>() > 0
        })
    }

    pub fn settle_grants(&mut self, current: &mut Current, net: &Loaded, old: Option<&Lineage>, new: Option<&Lineage>) {
        if self.ledger.is_empty() {
            return;
        }
        let (key, truncated_at) = (net.key(), self.truncated_at.get(&net.resource).copied());
        let affected = match (old, new) {
            _ if net.new.is_none() => self.ledger.retire(&key, net.place, None),
            _ if net.old.is_none() => self.ledger.reuse(&key, net.place, truncated_at),
            (Some(old), Some(new)) if old.tenant != new.tenant => {
                self.ledger.retire(&key, net.place, Some(&old.tenant))
            }
            _ => Vec::new(),
        };
        current.regranted.extend(affected);
        let shelf = Shelf::Record(key);
        if new.is_none() && self.ledger.is_restless(&shelf) {
            current.deleted.insert(shelf);
        }
    }

    pub fn change(
        &mut self,
        current: &mut Current,
        tenant: &Text,
        net: &Loaded,
        old: Option<Lineage>,
        new: Option<Lineage>,
    ) -> Change {
        let changed: Vec<(&str, bool)> =
            old.iter().zip(&new).flat_map(|(old, new)| new.rows[0].1.changes_since(&old.rows[0].1)).collect();
        let changed_fields =
            changed.iter().filter(|(_, is_exposed)| *is_exposed).map(|(field, _)| Text::from(*field)).collect();
        let causes = self.causes(tenant, net, old.is_some(), new.is_some().then_some(&changed));
        let causes = causes.into_iter().map(|cause| self.view(cause, Moment::before(net.place))).collect();
        let old = old.map(|lineage| self.view(lineage, Moment::before(net.place)));
        let new = new.map(|lineage| self.view(lineage, Moment::after(net.place)));
        let (actor, origin) = self.actor(net);
        let has_rights = self.rights.contains_key(tenant);
        Change {
            path: new
                .as_ref()
                .or(old.as_ref())
                .map(|view| Link::path(&view.chain, &self.sources.rules.catalog))
                .unwrap_or_default(),
            old,
            new,
            changed_fields,
            causes,
            actor_name: actor
                .as_ref()
                .and_then(|actor| self.chunk.names.get(&(tenant.clone(), actor.clone())).cloned()),
            actor: actor.clone().map(UserId::from),
            origin: origin.clone(),
            captured_at: net.latest().captured_at,
            access: has_rights
                .then(|| {
                    current.contexts.entry(tenant.clone()).or_insert_with(|| self.context(tenant, net.place)).clone()
                })
                .flatten(),
        }
    }

    /// The deletes of which this delete, or this clearing of references, is a side effect.
    fn causes(&self, tenant: &Text, net: &Loaded, existed: bool, changed: Option<&Vec<(&str, bool)>>) -> Vec<Lineage> {
        let Some(old) = net.old.as_ref().filter(|_| existed) else { return Vec::new() };
        let mut referents: Vec<_> = self.history.deleted_referents(net.resource, &old.row, net.place).collect();
        let is_side_effect = match changed {
            Some(changed) => {
                referents.retain(|(field, ..)| net.latest().row.get(field) == Some("null"));
                changed.iter().all(|(name, _)| referents.iter().any(|(field, ..)| *field == name))
            }
            None => {
                // A record that moved elsewhere was not deleted with what it referred to.
                let lives_on = net.new.as_ref().is_some_and(|new| {
                    self.history.lineage(net.key(), &new.row, Moment::after(net.place), None).is_some()
                });
                !lives_on && !self.circular.contains(&(net.place, net.key()))
            }
        };
        let lineages = referents
            .into_iter()
            .filter(|_| is_side_effect)
            .filter_map(|(_, key, row)| self.history.lineage(key, row, Moment::before(net.place), None));
        lineages.filter(|lineage| lineage.tenant == tenant).collect()
    }

    fn context(&self, tenant: &Text, place: Place) -> Option<Interned<AccessContext>> {
        let changes = self.rights.get(tenant)?;
        let from_here = &changes[changes.partition_point(|(at, _)| *at < place)..];
        let own = from_here.first().filter(|(at, _)| *at == place).map(|(_, change)| change.clone());
        let near = from_here.iter().take_while(|(at, _)| *at <= self.order.horizon(place));
        let racing: Vec<_> =
            near.filter(|(at, _)| self.order.races(place, *at)).map(|(_, change)| change.clone()).collect();
        (own.is_some() || !racing.is_empty()).then(|| Interned::new(AccessContext { own, racing }))
    }

    fn view(&mut self, lineage: Lineage, moment: Moment) -> View {
        let chain = self.chain(&lineage, moment);
        let raced = self.order.is_raced(moment.place()).then(|| {
            let (key, row) = &lineage.rows[0];
            let raced = self
                .history
                .lineage(key.clone(), row, moment, Some(self.order))
                .filter(|raced| raced.tenant == lineage.tenant);
            raced
                .iter()
                .flat_map(|raced| &raced.rows)
                .map(|(key, row)| self.link(&lineage.tenant, key, row, moment, Some(self.order)))
                .collect::<Chain>()
        });
        let differs = |raced: &Chain| {
            raced.len() != chain.len()
                || raced.iter().zip(&chain).any(|(a, b)| !Arc::ptr_eq(&a.row, &b.row) || a.grants != b.grants)
        };
        View { raced: raced.filter(differs).map(Box::new), chain }
    }

    /// Ancestors' links are shared between events for as long as nothing about them changes.
    fn chain(&mut self, lineage: &Lineage, moment: Moment) -> Chain {
        let mut chain = Chain::new();
        for (depth, (key, row)) in lineage.rows.iter().enumerate() {
            let is_current = |(tenant, made_at, link): &&(Text, Moment, Interned<Link>)| {
                *tenant == lineage.tenant
                    && Arc::ptr_eq(&link.row, row)
                    && (*made_at == moment || !self.ledger.is_restless(&Shelf::Record(key.clone())))
            };
            let known = (depth > 0)
                .then(|| self.chunk.links.get(key).filter(is_current))
                .flatten()
                .map(|(.., link)| link.clone());
            chain.push(known.unwrap_or_else(|| {
                let link = self.link(&lineage.tenant, key, row, moment, None);
                if depth > 0 {
                    self.chunk.links.insert(key.clone(), (lineage.tenant.clone(), moment, link.clone()));
                }
                link
            }));
        }
        chain
    }

    fn link(&self, tenant: &str, key: &Key, row: &Arc<Row>, moment: Moment, racing: Option<&Order>) -> Interned<Link> {
        let grants = if self.ledger.is_empty() {
            Vec::new()
        } else {
            self.ledger.grants(&Shelf::Record(key.clone()), tenant, moment, racing)
        };
        Interned::new(Link {
            resource: self.sources[key.0].resource.name.clone(),
            id: key.1.clone(),
            row: row.clone(),
            grants,
        })
    }
}
