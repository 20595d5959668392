//! A batch's writes to the access tables, as notices for the subjects that they concern.

use std::collections::{BTreeMap, VecDeque};

use indexmap::IndexMap;

use super::load::filtered_grants_outside_tables;
use crate::access::stored::StoredUser;
use crate::access::{AccessRow, AccessWrite};
use crate::db::DbError;
use crate::log::Writer;
use crate::model::entry::{AccessContext, Body};
use crate::model::grant::{AccessChange, Delta, Grant};
use crate::model::interned::Interned;
use crate::model::order::{CommitOrder, Moment, Position};
use crate::model::row::Row;
use crate::model::{Map, ResourceName, Set, Subject, TenantId, Text};
use crate::sequencer::batch::{Batch, Effects};
use crate::sequencer::context::Context;
use crate::sequencer::grants::{self, GrantTimeline, Notification, Target};
use crate::sequencer::lookups::Mentions;
use crate::sequencer::resets::Resets;
use crate::sequencer::resources::Resources;

pub struct AccessChanges {
    /// The entries that have yet to be pushed, in order. Each follows its transaction's changes.
    entries: VecDeque<(Position, TenantId, AccessChange)>,
    /// Each tenant's changes to callers' own rights, in order. A record's grants travel with the record instead.
    rights: Map<TenantId, Vec<(Position, Interned<AccessChange>)>>,
    /// The last that was made for each tenant, which the transaction's other events share.
    contexts: Map<TenantId, (Position, Option<Interned<AccessContext>>)>,
}

impl AccessChanges {
    pub async fn load(
        context: &Context<'_>,
        batch: &Batch,
        timeline: &mut GrantTimeline,
        notifications: Vec<Notification>,
    ) -> Result<Self, DbError> {
        let mut groups = Set::default();
        let mut words = Set::default();
        for write in batch.access_writes() {
            match (&write.old, &write.new) {
                (_, Some(AccessRow::Member { group, .. })) => {
                    groups.insert(Target::Subject(write.tenant.clone(), group.clone()));
                }
                (Some(AccessRow::User(old)), Some(AccessRow::User(new))) => {
                    words.extend(changed_attributes(old, new).into_iter().map(|name| (write.tenant.clone(), name)));
                }
                _ => {}
            }
        }
        let other_grants = if words.is_empty() { Vec::new() } else { filtered_grants_outside_tables(context, batch) };
        let ((), mentions) = tokio::try_join!(
            grants::load_targets(context, &batch.order, timeline, groups),
            context.lookups.mentions(context.client, &words, &other_grants)
        )?;

        let mut changes: BTreeMap<(Position, TenantId), AccessChange> = BTreeMap::new();
        for (position, effects) in &batch.effects {
            let notices =
                Notices { resources: context.resources, timeline, mentions: &mentions, position: *position, effects };
            for ((tenant, _), (old, new)) in net_writes(&effects.access) {
                notices.add(changes.entry((*position, tenant.clone())).or_default(), tenant, old, new);
            }
        }
        for Notification { position, tenant, grant, is_hidden_from_events } in notifications {
            // Even with no notice, the entry tells caches that the tenant's access has moved.
            let change = changes.entry((position, tenant)).or_default();
            if is_hidden_from_events {
                notify(
                    change,
                    grant.subject,
                    None,
                    context.resources.rules.catalog.covered_by(grant.resource.as_deref()),
                );
            }
        }
        Ok(Self::new(changes))
    }

    fn new(changes: BTreeMap<(Position, TenantId), AccessChange>) -> Self {
        let mut rights: Map<TenantId, Vec<_>> = Map::default();
        for ((position, tenant), change) in &changes {
            let mut of_rights = change.clone();
            of_rights.retain(|_, notice| {
                notice.refetch.clear();
                notice.deltas.retain(|delta| !matches!(delta, Delta::RecordGranted { .. }));
                !notice.deltas.is_empty()
            });
            if !of_rights.is_empty() {
                rights.entry(tenant.clone()).or_default().push((*position, Interned::new(of_rights)));
            }
        }
        let entries = changes.into_iter().map(|((position, tenant), change)| (position, tenant, change)).collect();
        Self { entries, rights, contexts: Map::default() }
    }

    /// Pushes the entries of the transactions before this position.
    pub fn push_before(&mut self, position: Position, resets: &Resets, writer: &mut Writer) {
        while let Some((_, tenant, change)) = self.entries.pop_front_if(|(at, ..)| *at < position) {
            if !resets.has_tenant(&tenant) {
                writer.push(&tenant, Body::Access(Interned::new(change)));
            }
        }
    }

    /// What a transaction's events must take into account ahead of its own entry and of those that race it.
    pub fn context(
        &mut self,
        tenant: &TenantId,
        position: Position,
        order: &CommitOrder,
    ) -> Option<Interned<AccessContext>> {
        let changes = self.rights.get(tenant)?;
        if let Some((made_for, context)) = self.contexts.get(tenant)
            && *made_for == position
        {
            return context.clone();
        }
        let from_here = &changes[changes.partition_point(|(at, _)| *at < position)..];
        let own = from_here.first().filter(|(at, _)| *at == position).map(|(_, change)| change.clone());
        let near = from_here.iter().take_while(|(at, _)| *at <= order.horizon(position));
        let racing: Vec<_> =
            near.filter(|(at, _)| order.races(position, *at)).map(|(_, change)| change.clone()).collect();
        let context =
            if own.is_none() && racing.is_empty() { None } else { Some(Interned::new(AccessContext { own, racing })) };
        self.contexts.insert(tenant.clone(), (position, context.clone()));
        context
    }
}

type RowKey<'a> = (&'a TenantId, (&'static str, &'a str, &'a str));

/// Each row's state before the transaction and after it.
fn net_writes(writes: &[AccessWrite]) -> IndexMap<RowKey<'_>, (Option<&AccessRow>, Option<&AccessRow>)> {
    let mut nets = IndexMap::new();
    for write in writes {
        // An update may have changed the key, so each side is filed under its own.
        if let Some(old) = &write.old {
            nets.entry((&write.tenant, old.key())).or_insert((Some(old), None)).1 = None;
        }
        if let Some(new) = &write.new {
            nets.entry((&write.tenant, new.key())).or_insert((None, None)).1 = Some(new);
        }
    }
    nets
}

fn changed_attributes(old: &StoredUser, new: &StoredUser) -> Vec<Text> {
    let [old, new] = [old, new].map(|user| Row::from_object(&user.to_user().attributes).unwrap_or_default());
    new.changes_since(&old).chain(old.changes_since(&new)).map(|(name, _)| name.into()).collect()
}

fn notify(change: &mut AccessChange, subject: Subject, delta: Option<Delta>, refetch: Vec<ResourceName>) {
    let notice = change.entry(subject).or_default();
    notice.deltas.extend(delta);
    notice.refetch.extend(refetch);
    notice.refetch.sort_unstable();
    notice.refetch.dedup();
}

/// Makes one transaction's notices.
struct Notices<'a> {
    resources: &'a Resources,
    timeline: &'a GrantTimeline,
    /// Of the users' changed attributes.
    mentions: &'a Mentions,
    position: Position,
    effects: &'a Effects,
}

impl Notices<'_> {
    fn add(&self, change: &mut AccessChange, tenant: &TenantId, old: Option<&AccessRow>, new: Option<&AccessRow>) {
        use AccessRow::{Member, SessionEnd, Token, User};
        let catalog = &self.resources.rules.catalog;
        let everything = || catalog.covered_by(None);
        let (subject, delta, refetch) = match (old, new) {
            (Some(User(old)), Some(User(new))) if old.superuser == new.superuser => {
                let targets = changed_attributes(old, new)
                    .into_iter()
                    .filter_map(|name| self.mentions.get(&(tenant.clone(), name)));
                let refetch = targets.flatten().flat_map(|target| catalog.covered_by(target.as_deref())).collect();
                (Subject::user(&new.id), Delta::User(Some(new.to_user())), refetch)
            }
            (_, Some(User(user))) => (Subject::user(&user.id), Delta::User(Some(user.to_user())), everything()),
            (Some(User(user)), None) => (Subject::user(&user.id), Delta::User(None), everything()),
            (_, Some(SessionEnd { user, at })) => (Subject::user(user), Delta::SessionsEnded(*at), Vec::new()),
            (None, Some(Member { user, group })) => {
                let target = Target::Subject(tenant.clone(), group.clone());
                let grants = self.timeline.grants(&target, tenant, Moment::before(self.position), None);
                (Subject::user(user), Delta::Joined { group: group.clone(), grants }, everything())
            }
            (Some(Member { user, group }), None) => {
                (Subject::user(user), Delta::Left { group: group.clone() }, everything())
            }
            (Some(_), Some(Token { id, expires_at })) => {
                (Subject::token(id), Delta::TokenExpires(*expires_at), Vec::new())
            }
            (Some(Token { id, .. }), None) => (Subject::token(id), Delta::TokenRevoked, Vec::new()),
            _ => return self.add_grants(change, old.and_then(AccessRow::grant), new.and_then(AccessRow::grant)),
        };
        notify(change, subject, Some(delta), refetch);
    }

    fn add_grants(&self, change: &mut AccessChange, old: Option<&Grant>, new: Option<&Grant>) {
        if let Some(grant) = old {
            let delta = grant.record.is_none().then(|| Delta::Revoked { grant: grant.id.clone() });
            notify(change, grant.subject.clone(), delta, self.to_refetch(grant));
        }
        if let Some(grant) = new {
            let delta = match (&grant.resource, &grant.record) {
                (Some(resource), Some(_)) => Delta::RecordGranted { resource: resource.clone() },
                _ => Delta::Granted(grant.clone()),
            };
            notify(change, grant.subject.clone(), Some(delta), self.to_refetch(grant));
        }
    }

    /// Nothing, if the transaction deleted the grant's record: its subject hears of that.
    fn to_refetch(&self, grant: &Grant) -> Vec<ResourceName> {
        let resource = grant.resource.as_ref().and_then(|name| self.resources.index_of(name));
        let last_stay = resource.zip(grant.record.clone()).and_then(|key| self.effects.keys.get(&key)?.last());
        if last_stay.is_some_and(|stay| stay.outcome.is_none()) {
            return Vec::new();
        }
        self.resources.rules.catalog.covered_by(grant.resource.as_deref())
    }
}
