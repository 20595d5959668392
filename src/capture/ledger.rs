//! Grants as they stood at each moment of a batch, and their fate when their record goes or moves.

use super::history::Key;
use super::keys::Rekeying;
use super::order::{Moment, Order, Place};
use crate::model::grant::{Effect, Grant};
use crate::model::{GrantId, Map, RecordId, Set, Text};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shelf {
    Record(Key),
    /// A tenant's grants to one subject on whole resources.
    Subject(Text, crate::model::Subject),
}

#[derive(Clone)]
struct Span {
    tenant: Text,
    grant: Grant,
    from: Moment,
    until: Moment,
    /// Made in this batch, for a record that its maker could see.
    expects_record: bool,
}

#[derive(Default)]
pub struct Ledger {
    shelves: Map<Shelf, Vec<Span>>,
    /// Where each grant's latest span is.
    whereabouts: Map<GrantId, (Shelf, usize)>,
    /// Shelves that differ from one moment to another.
    restless: Set<Shelf>,
    /// Grants that went with their record (`None`) or followed it to another id.
    pub displaced: Map<GrantId, Option<RecordId>>,
}

impl Ledger {
    fn shelve(&mut self, shelf: Shelf, span: Span) {
        if (span.from, span.until) != (Moment::START, Moment::NEVER) {
            self.restless.insert(shelf.clone());
        }
        let spans = self.shelves.entry(shelf.clone()).or_default();
        self.whereabouts.insert(span.grant.id.clone(), (shelf, spans.len()));
        spans.push(span);
    }

    /// The batch's own grants and revocations are entered first, in order.
    pub fn made(&mut self, shelf: Shelf, tenant: &Text, grant: &Grant, place: Place, expects_record: bool) {
        self.shelve(
            shelf,
            Span {
                tenant: tenant.clone(),
                grant: grant.clone(),
                from: Moment::after(place),
                until: Moment::NEVER,
                expects_record,
            },
        );
    }

    pub fn revoked(&mut self, shelf: Shelf, tenant: &Text, grant: &Grant, place: Place) {
        self.found(shelf, tenant.clone(), grant.clone());
        if let Some((shelf, index)) = self.whereabouts.get(&grant.id) {
            self.shelves.entry(shelf.clone()).or_default()[*index].until = Moment::after(place);
            self.restless.insert(shelf.clone());
        }
    }

    /// A grant that the snapshot shows. If the batch did not make it, it stood from the start.
    pub fn found(&mut self, shelf: Shelf, tenant: Text, grant: Grant) {
        if !self.whereabouts.contains_key(&grant.id) {
            self.shelve(
                shelf,
                Span { tenant, grant, from: Moment::START, until: Moment::NEVER, expects_record: false },
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shelves.is_empty()
    }

    pub fn is_restless(&self, shelf: &Shelf) -> bool {
        self.restless.contains(shelf)
    }

    /// With `racing`, as the transactions that race this moment's left them.
    pub fn grants(&self, shelf: &Shelf, tenant: &str, moment: Moment, racing: Option<&Order>) -> Vec<Grant> {
        let has_passed =
            |turn: Moment| turn <= moment || racing.is_some_and(|order| order.races(moment.place(), turn.place()));
        let spans = self.shelves.get(shelf).into_iter().flatten();
        spans
            .filter(|span| span.tenant == tenant && has_passed(span.from) && !has_passed(span.until))
            .map(|span| span.grant.clone())
            .collect()
    }

    /// Ends the chosen grants of a record at this transaction, and returns them as they were.
    fn take(&mut self, key: &Key, place: Place, chosen: impl Fn(&Span) -> bool) -> Vec<Span> {
        let (shelf, moment) = (Shelf::Record(key.clone()), Moment::after(place));
        let mut taken = Vec::new();
        for span in self
            .shelves
            .get_mut(&shelf)
            .into_iter()
            .flatten()
            .filter(|span| (span.from..span.until).contains(&moment) && !span.grant.is_listed() && chosen(span))
        {
            taken.push(span.clone());
            span.until = moment;
            self.displaced.insert(span.grant.id.clone(), None);
            self.restless.insert(shelf.clone());
        }
        taken
    }

    /// The record is gone from this tenant, or (`None`) altogether. Returns the tenants that lost grants.
    pub fn retire(&mut self, key: &Key, place: Place, tenant: Option<&Text>) -> Vec<Text> {
        tenants(self.take(key, place, |span| tenant.is_none_or(|tenant| span.tenant == tenant)))
    }

    /// A new record inherits nothing from one that had its id: one that a grant raced the delete
    /// of, or one that went in a truncate.
    pub fn reuse(&mut self, key: &Key, place: Place, truncated_at: Option<Place>) -> Vec<Text> {
        let is_stale = |span: &Span| {
            (span.expects_record && span.from.place() < place)
                || truncated_at.is_some_and(|at| span.from <= Moment::before(at))
        };
        tenants(self.take(key, place, is_stale))
    }

    /// The grants that stood on a record just before a transaction, each with its tenant.
    pub fn standing_before(&self, key: &Key, place: Place) -> impl Iterator<Item = (&Text, &Grant)> {
        let spans = self.shelves.get(&Shelf::Record(key.clone())).into_iter().flatten();
        spans
            .filter(move |span| (span.from..span.until).contains(&Moment::before(place)))
            .map(|span| (&span.tenant, &span.grant))
    }

    /// All of a transaction's key changes at once, since two records may swap keys.
    pub fn follow(&mut self, rekeying: &Rekeying, place: Place) -> Vec<Text> {
        let is_older = |span: &Span| span.from < Moment::after(place);
        let (mut movers, mut affected) = (Vec::new(), Vec::new());
        for moved in &rekeying.moves {
            let spans = self.take(&(moved.resource, moved.from.clone()), place, is_older);
            movers.push(((moved.resource, moved.to.clone()), spans));
        }
        for fate in &rekeying.fates {
            let spans = self.take(&fate.made_on, place, |span| span.grant.id == fate.grant);
            movers.extend(fate.to.clone().map(|to| ((fate.made_on.0, to), spans)));
        }
        for key in &rekeying.reused {
            affected.extend(tenants(self.take(key, place, is_older)));
        }
        for (key, spans) in movers {
            affected
                .extend(tenants(self.take(&key, place, |span| is_older(span) && span.grant.effect == Effect::Allow)));
            for mut span in spans {
                (span.from, span.grant.record) = (Moment::after(place), Some(key.1.clone()));
                self.displaced.insert(span.grant.id.clone(), Some(key.1.clone()));
                affected.push(span.tenant.clone());
                self.shelve(Shelf::Record(key.clone()), span);
            }
        }
        affected
    }

    /// Grants of this batch that still stand, and whose record should therefore exist.
    pub fn expectations(&self) -> impl Iterator<Item = (&Key, &GrantId)> {
        let on_records = self
            .shelves
            .iter()
            .filter_map(|(shelf, spans)| if let Shelf::Record(key) = shelf { Some((key, spans)) } else { None });
        on_records.flat_map(|(key, spans)| {
            spans
                .iter()
                .filter(|span| span.expects_record && span.until == Moment::NEVER)
                .map(move |span| (key, &span.grant.id))
        })
    }
}

fn tenants(spans: Vec<Span>) -> Vec<Text> {
    spans.into_iter().map(|span| span.tenant).collect()
}
