//! Grants as they stood at each moment of a batch.

use crate::model::grant::Grant;
use crate::model::order::{CommitOrder, Moment, Position};
use crate::model::{GrantId, Map, RecordId, Set, Subject, TenantId};
use crate::sequencer::batch::Batch;
use crate::sequencer::resources::{Key, Resources};

/// What grants are looked up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Record(Key),
    /// A tenant's grants to one subject on whole resources.
    Subject(TenantId, Subject),
}

/// One end of a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boundary {
    pub moment: Moment,
    /// A grant or a revocation counts early for the transactions that it races. Following a record does not.
    pub can_race: bool,
}

/// The time for which a grant stood, unchanged, on one target.
#[derive(Clone, Debug)]
pub struct Span {
    pub tenant: TenantId,
    pub grant: Grant,
    pub from: Boundary,
    pub until: Boundary,
    /// Orders it among the outbox rows of the transaction that made it.
    pub made_id: i64,
    /// Its record was in its tenant when it was made, or has arrived there since.
    pub record_existed: bool,
    pub is_suspended: bool,
}

/// What the sequencer has made of a grant: a row of `rowcast.grant_updates`.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantUpdate {
    /// `None` removes it.
    pub record: Option<RecordId>,
    pub record_existed: bool,
    pub is_suspended: bool,
}

#[derive(Default)]
pub struct GrantTimeline {
    spans: Map<Target, Vec<Span>>,
    /// The directory's changes in this batch, until their target is loaded. The tables show only their outcome.
    listed: Map<Target, Vec<Span>>,
    /// The targets whose grants differ from one moment to another.
    varying: Set<Target>,
    pub updates: Map<GrantId, GrantUpdate>,
}

impl Target {
    /// `None` for a record of a resource that is not served.
    pub fn of(resources: &Resources, tenant: &TenantId, grant: &Grant) -> Option<Self> {
        match (&grant.resource, &grant.record) {
            (Some(resource), Some(id)) => Some(Self::Record((resources.index_of(resource)?, id.clone()))),
            _ => Some(Self::Subject(tenant.clone(), grant.subject.clone())),
        }
    }
}

impl Boundary {
    pub const START: Self = Self { moment: Moment::START, can_race: false };
    pub const NEVER: Self = Self { moment: Moment::NEVER, can_race: false };

    pub fn written_at(position: Position) -> Self {
        Self { moment: Moment::after(position), can_race: true }
    }

    /// Where a grant followed its record.
    pub fn followed_at(position: Position) -> Self {
        Self { moment: Moment::after(position), can_race: false }
    }

    fn is_passed(self, moment: Moment, racing: Option<&CommitOrder>) -> bool {
        self.moment <= moment
            || (self.can_race && racing.is_some_and(|order| order.races(moment.position(), self.moment.position())))
    }
}

impl Span {
    pub fn throughout(tenant: TenantId, grant: Grant) -> Self {
        Self {
            tenant,
            grant,
            from: Boundary::START,
            until: Boundary::NEVER,
            made_id: 0,
            record_existed: false,
            is_suspended: false,
        }
    }

    pub fn stands_at(&self, moment: Moment) -> bool {
        self.from.moment <= moment && moment < self.until.moment
    }
}

impl GrantTimeline {
    /// A timeline that knows of the directory's changes in the batch, and has loaded nothing yet.
    pub fn with_listed(resources: &Resources, batch: &Batch) -> Self {
        let mut timeline = Self::default();
        for (position, effects) in &batch.effects {
            for write in &effects.access {
                for grant in write.grants().filter(|grant| grant.is_listed()) {
                    if let Some(target) = Target::of(resources, &write.tenant, grant) {
                        timeline.note_listed(target, &write.tenant, grant, *position, write.new.is_some());
                    }
                }
            }
        }
        timeline
    }

    fn note_listed(&mut self, target: Target, tenant: &TenantId, grant: &Grant, position: Position, is_added: bool) {
        let spans = self.listed.entry(target).or_default();
        let span = Span::throughout(tenant.clone(), grant.clone());
        let boundary = Boundary::written_at(position);
        if is_added {
            spans.push(Span { from: boundary, ..span });
        } else if let Some(added) = spans.iter_mut().rfind(|added| added.grant.id == grant.id) {
            added.until = boundary;
        } else {
            spans.push(Span { until: boundary, ..span });
        }
    }

    /// False also for a target that was loaded and has no grants.
    pub fn has(&self, target: &Target) -> bool {
        self.spans.contains_key(target)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn load(&mut self, target: Target, stored: Vec<Span>) {
        let listed = self.listed.remove(&target).unwrap_or_default();
        let changed: Set<GrantId> = listed.iter().map(|span| span.grant.id.clone()).collect();
        for span in stored.into_iter().filter(|span| !changed.contains(&span.grant.id)).chain(listed) {
            self.add(target.clone(), span);
        }
    }

    pub fn add(&mut self, target: Target, span: Span) {
        if (span.from, span.until) != (Boundary::START, Boundary::NEVER) {
            self.varying.insert(target.clone());
        }
        self.spans.entry(target).or_default().push(span);
    }

    pub fn spans(&self, target: &Target) -> &[Span] {
        self.spans.get(target).map_or(&[], Vec::as_slice)
    }

    /// Ends one of [`Self::spans`] because of what a transaction did to its record.
    pub fn end(&mut self, target: &Target, index: usize, position: Position) {
        if let Some(spans) = self.spans.get_mut(target) {
            spans[index].until = Boundary::followed_at(position);
            self.varying.insert(target.clone());
        }
    }

    pub fn varies(&self, target: &Target) -> bool {
        self.varying.contains(target)
    }

    /// With `racing`, they are as the transactions that race this moment's left them.
    pub fn grants(
        &self,
        target: &Target,
        tenant: &TenantId,
        moment: Moment,
        racing: Option<&CommitOrder>,
    ) -> Vec<Grant> {
        let stands = |span: &&Span| {
            span.tenant == *tenant
                && !span.is_suspended
                && span.from.is_passed(moment, racing)
                && !span.until.is_passed(moment, racing)
        };
        self.spans(target).iter().filter(stands).map(|span| span.grant.clone()).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::grant::{Capability, Effect};
    use crate::model::order::Snapshot;

    pub fn span(id: &str, effect: Effect, record: &str) -> Span {
        let grant = Grant {
            id: id.into(),
            subject: Subject::everyone(),
            resource: Some("note".into()),
            record: Some(record.into()),
            effect,
            capability: Capability::Read,
            filter: None,
        };
        Span { record_existed: true, ..Span::throughout("t".into(), grant) }
    }

    pub fn record(id: &str) -> Target {
        Target::Record((0, id.into()))
    }

    fn ids(timeline: &GrantTimeline, moment: Moment, racing: Option<&CommitOrder>) -> Vec<String> {
        timeline.grants(&record("1"), &"t".into(), moment, racing).iter().map(|grant| grant.id.to_string()).collect()
    }

    #[test]
    fn a_grant_stands_from_after_its_transaction_until_after_its_revocation() {
        let mut timeline = GrantTimeline::default();
        let made =
            Span { from: Boundary::written_at(1), until: Boundary::written_at(2), ..span("a", Effect::Allow, "1") };
        let suspended = Span { is_suspended: true, ..span("suspended", Effect::Allow, "1") };
        let foreign = Span { tenant: "other".into(), ..span("foreign", Effect::Allow, "1") };
        timeline.load(record("1"), vec![made, suspended, foreign]);
        let moments = [Moment::before(1), Moment::after(1), Moment::before(2), Moment::after(2)];
        assert_eq!(moments.map(|moment| ids(&timeline, moment, None).len()), [0, 1, 1, 0]);
    }

    #[test]
    fn a_revocation_counts_early_for_a_write_that_it_races_and_a_delete_does_not() {
        let mut timeline = GrantTimeline::default();
        let revoked = Span { until: Boundary::written_at(1), ..span("revoked", Effect::Allow, "1") };
        timeline.load(record("1"), vec![revoked, span("deleted", Effect::Allow, "1")]);
        timeline.end(&record("1"), 1, 1);
        let order = CommitOrder::new(vec![5, 6], [(1, Snapshot::parse("5:5:"))].into());
        assert_eq!(ids(&timeline, Moment::after(0), None), ["revoked", "deleted"]);
        assert_eq!(ids(&timeline, Moment::after(0), Some(&order)), ["deleted"]);
    }

    #[test]
    fn a_listed_grant_that_went_and_came_back_is_missing_in_between() {
        let mut timeline = GrantTimeline::default();
        let listed = span("listed-a", Effect::Allow, "1");
        timeline.note_listed(record("1"), &listed.tenant, &listed.grant, 0, false);
        timeline.note_listed(record("1"), &listed.tenant, &listed.grant, 2, true);
        timeline.load(record("1"), vec![listed]);
        let moments = [Moment::before(0), Moment::after(1), Moment::after(2)];
        assert_eq!(moments.map(|moment| ids(&timeline, moment, None).len()), [1, 0, 1]);
    }
}
