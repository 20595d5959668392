//! What becomes of a record's grants when the record goes or moves.
//!
//! A grant is removed or moved only on evidence that its own record, in its own tenant, went or moved. Where that
//! cannot be told, a deny stays as it is and an allow is suspended.

use super::timeline::{Boundary, GrantTimeline, GrantUpdate, Span, Target};
use crate::model::grant::{Effect, Grant};
use crate::model::order::{Moment, Position};
use crate::model::{RecordId, TenantId};
use crate::sequencer::batch::key_changes::{Arrival, KeyChanges, Stay};
use crate::sequencer::resources::{Key, Placement, ResourceIndex};

/// A grant that changed with its record.
pub struct Notification {
    pub position: Position,
    pub tenant: TenantId,
    pub grant: Grant,
    /// No event need show its subject the change, so they must be told to refetch.
    pub is_hidden_from_events: bool,
}

/// One transaction's evidence.
pub struct Evidence<'a> {
    pub position: Position,
    pub keys: &'a KeyChanges,
    pub tenant_at: &'a dyn Fn(&Placement, Moment) -> Option<TenantId>,
    /// False if the batch lacks some changes to parents, so that `tenant_at` may be wrong about a child.
    pub are_parents_known: bool,
    /// The outbox id since which a resource's table has been watched without a break.
    pub trusted_since: &'a dyn Fn(ResourceIndex) -> i64,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Unchanged,
    /// It was made ahead of its record, which has now arrived.
    Bound,
    Moved(RecordId),
    Suspended,
    Removed,
}

impl Evidence<'_> {
    pub fn apply(&self, timeline: &mut GrantTimeline, notifications: &mut Vec<Notification>) {
        // All are decided before any is changed, since two records may swap keys.
        let mut decided = Vec::new();
        for (key, stays) in self.keys {
            for (index, span) in timeline.spans(&Target::Record(key.clone())).iter().enumerate() {
                // The directory alone says when a listed grant goes.
                if span.stands_at(Moment::after(self.position)) && !span.grant.is_listed() {
                    decided.push((key, index, span.clone(), self.fate(key, stays, span)));
                }
            }
        }
        for (key, index, span, fate) in decided {
            let moved_to = if let Fate::Moved(id) = &fate { Some((key.0, id.clone())) } else { None };
            if !matches!(fate, Fate::Unchanged | Fate::Bound) {
                // A key that passes from one record to another may show no change in its row.
                let changes_hands = |key: &Key| {
                    self.keys.get(key).is_some_and(|stays| stays.len() > 1 && stays[0].arrival == Arrival::Original)
                };
                let is_hidden_from_events =
                    fate == Fate::Suspended || changes_hands(key) || moved_to.as_ref().is_some_and(changes_hands);
                let (tenant, grant) = (span.tenant.clone(), span.grant.clone());
                notifications.push(Notification { position: self.position, tenant, grant, is_hidden_from_events });
            }
            self.change(timeline, key, index, span, fate);
        }
    }

    fn fate(&self, key: &Key, stays: &[Stay], span: &Span) -> Fate {
        let is_older = span.from.moment < Moment::after(self.position);
        let is_its_stay = |stay: &&Stay| is_older || stay.left_at.is_none_or(|left_at| left_at > span.made_id);
        let Some(stay) = stays.iter().find(is_its_stay) else { return Fate::Unchanged };
        let in_doubt =
            || if span.grant.effect == Effect::Allow && !span.is_suspended { Fate::Suspended } else { Fate::Unchanged };

        let before = (self.tenant_at)(&stay.first_placement, Moment::before(self.position));
        let after =
            stay.outcome.as_ref().and_then(|last| (self.tenant_at)(&last.placement, Moment::after(self.position)));
        let is_own = span.record_existed || [&before, &after].contains(&&Some(span.tenant.clone()));
        let is_of_known_tenant = before.is_some() || after.is_some();
        if !is_own && is_of_known_tenant {
            return Fate::Unchanged;
        }
        // The key was free, so the record that the grant was made on went unseen. Or the grant was made ahead of a
        // record, and another has taken the key.
        let is_for_another =
            is_older && stay.arrival != Arrival::Original && (span.record_existed || stay.arrival == Arrival::Moved);
        if is_for_another && span.grant.effect == Effect::Allow {
            return in_doubt();
        }
        if !is_own {
            return if stay.left_at.is_some() { in_doubt() } else { Fate::Unchanged };
        }
        let is_certain = |placement: &Placement| self.are_parents_known || matches!(placement, Placement::Tenant(_));
        match &stay.outcome {
            // A table may be emptied after a copy has taken its place, and the copy's records must stay denied.
            None if span.grant.effect == Effect::Deny && stay.left_at < Some((self.trusted_since)(key.0)) => {
                Fate::Unchanged
            }
            None => Fate::Removed,
            Some(last) if is_certain(&last.placement) && after.is_some_and(|tenant| tenant != span.tenant) => {
                Fate::Removed
            }
            Some(last) if last.id != key.1 => Fate::Moved(last.id.clone()),
            Some(_) if span.record_existed => Fate::Unchanged,
            Some(_) => Fate::Bound,
        }
    }

    /// Ends the span, and begins the one that follows it.
    fn change(&self, timeline: &mut GrantTimeline, key: &Key, index: usize, span: Span, fate: Fate) {
        let update = match fate {
            Fate::Unchanged => return,
            Fate::Bound => {
                GrantUpdate { record: Some(key.1.clone()), record_existed: true, is_suspended: span.is_suspended }
            }
            Fate::Moved(id) => GrantUpdate { record: Some(id), record_existed: true, is_suspended: span.is_suspended },
            Fate::Suspended => {
                GrantUpdate { record: Some(key.1.clone()), record_existed: span.record_existed, is_suspended: true }
            }
            Fate::Removed => GrantUpdate { record: None, record_existed: false, is_suspended: false },
        };
        timeline.end(&Target::Record(key.clone()), index, self.position);
        timeline.updates.insert(span.grant.id.clone(), update.clone());
        if let Some(id) = update.record {
            let next = Span {
                from: Boundary::followed_at(self.position),
                grant: Grant { record: Some(id.clone()), ..span.grant },
                record_existed: update.record_existed,
                is_suspended: update.is_suspended,
                ..span
            };
            timeline.add(Target::Record((key.0, id)), next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::timeline::tests::{record, span};
    use super::*;
    use crate::sequencer::batch::key_changes::tests::key_changes;

    /// What a transaction makes of one grant on the record 1: `gone`, or its record and whether it is suspended.
    fn after(writes: &str, span: Span, trusted_since: i64) -> String {
        let mut timeline = GrantTimeline::default();
        timeline.load(record("1"), vec![span]);
        let tenant_at = |placement: &Placement, _| {
            if let Placement::Tenant(tenant) = placement { Some(tenant.clone()) } else { None }
        };
        let evidence = Evidence {
            position: 0,
            keys: &key_changes(writes, false),
            tenant_at: &tenant_at,
            are_parents_known: true,
            trusted_since: &|_| trusted_since,
        };
        evidence.apply(&mut timeline, &mut Vec::new());
        match timeline.updates.values().next() {
            None => "untouched".into(),
            Some(GrantUpdate { record: None, .. }) => "gone".into(),
            Some(GrantUpdate { is_suspended: true, .. }) => "suspended".into(),
            Some(GrantUpdate { record: Some(id), .. }) => format!("on {id}"),
        }
    }

    /// For an allow and for a deny.
    fn fates(writes: &str, adjust: impl Fn(Span) -> Span) -> [String; 2] {
        [Effect::Allow, Effect::Deny].map(|effect| after(writes, adjust(span("g", effect, "1")), 0))
    }

    fn made_ahead(span: Span) -> Span {
        Span { record_existed: false, ..span }
    }

    #[test]
    fn grants_go_and_move_with_their_record() {
        assert_eq!(fates("1> >1", |span| span), ["gone"; 2]);
        assert_eq!(fates("1>2 >1 2>3", |span| span), ["on 3"; 2]);
        assert_eq!(fates("1>1@other", |span| span), ["gone"; 2]);
        assert_eq!(fates("1>1@other 1@other>1", |span| span), ["untouched"; 2]);
    }

    #[test]
    fn another_tenants_record_is_no_evidence() {
        for writes in ["1@other>2@other", "1@other>", ">1@other", "5@other>1@other"] {
            assert_eq!(fates(writes, made_ahead), ["untouched"; 2], "{writes}");
        }
    }

    #[test]
    fn where_it_cannot_be_told_an_allow_is_suspended_and_a_deny_stays() {
        assert_eq!(fates(">1", |span| span), ["suspended", "untouched"]);
        assert_eq!(fates("1@?>", made_ahead), ["suspended", "untouched"]);
        assert_eq!(fates("5>1", made_ahead), ["suspended", "on 1"]);
    }

    #[test]
    fn a_grant_made_ahead_waits_for_its_record_and_then_follows_it() {
        assert_eq!(fates(">1", made_ahead), ["on 1"; 2]);
        assert_eq!(fates(">1 1>2", made_ahead), ["on 2"; 2]);
    }

    #[test]
    fn a_grant_made_within_the_transaction_is_for_the_record_that_had_the_key_then() {
        let made_at = |made_id| move |span| Span { from: Boundary::written_at(0), made_id, ..span };
        assert_eq!(fates("1> >1", made_at(5)), ["gone"; 2]);
        assert_eq!(fates("1> >1", made_at(25)), ["untouched"; 2]);
    }

    #[test]
    fn a_delete_from_before_the_table_was_last_trusted_removes_no_deny() {
        assert_eq!(after("1>", span("g", Effect::Deny, "1"), 99), "untouched");
        assert_eq!(after("1>2", span("g", Effect::Deny, "1"), 99), "on 2");
    }
}
