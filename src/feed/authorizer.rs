//! What one subscriber is sent for each entry. Live delivery and replay both come through here.

use std::sync::Arc;

use super::subscription::Subscription;
use crate::access::{self, Credential, Inheritance, Principal, Revocation, Rules};
use crate::model::ResourceName;
use crate::model::catalog::Resource;
use crate::model::cursor::Feed;
use crate::model::entry::{AccessContext, Body, Chain, Change, Reset, ThinEvent, Verb, View};
use crate::model::grant::{AccessChange, Capability};
use crate::model::interned::Interned;

pub enum Action {
    Skip,
    SendChange,
    /// The record still exists, but the subscriber can no longer see it.
    SendHidden,
    SendRefetch(Vec<ResourceName>),
    Reset(Reset),
    Close(Revocation),
}

/// Follows one caller's rights through the log.
pub struct Authorizer {
    pub rules: Arc<Rules>,
    pub principal: Arc<Principal>,
    pub credential: Credential,
    pub subscription: Subscription,
    /// Worked out once for all the entries of a transaction.
    transaction: Option<Box<TransactionRights>>,
}

/// The caller's rights around a transaction that changes them, or that races one which does.
/// Each is `None` where nothing changed them.
struct TransactionRights {
    context: Interned<AccessContext>,
    after: Option<Principal>,
    raced_before: Option<Principal>,
    raced_after: Option<Principal>,
}

/// The caller on one side of a transaction. The commit order of racing transactions is unknown, so a record
/// is sent only if both of these may read it.
#[derive(Clone, Copy)]
struct Rights<'a> {
    in_log_order: &'a Principal,
    /// As if the racing transactions had committed first.
    raced: Option<&'a Principal>,
}

/// How much of a descendant resource a subscriber could see under one state of its ancestor.
#[derive(PartialEq)]
enum DescendantAccess {
    None,
    /// The decision goes by the user's rights, and by a token's grants further down.
    Possible,
    /// The same, and the token has a grant on the ancestor or above it.
    PossibleWithTokenGrant,
}

impl Authorizer {
    pub fn new(
        rules: Arc<Rules>,
        principal: Arc<Principal>,
        credential: Credential,
        subscription: Subscription,
    ) -> Self {
        Self { rules, principal, credential, subscription, transaction: None }
    }

    /// Entries must come in order. `latest` is the gateway's newest catalog.
    pub fn process(&mut self, body: &Body, latest: &Arc<Rules>) -> Action {
        match body {
            Body::Change(change, thin_event) => {
                self.enter_transaction(change);
                self.on_change(change, thin_event)
            }
            Body::Descendants { parent, moved } => {
                self.enter_transaction(parent);
                self.on_parent_change(parent, *moved)
            }
            Body::Access(change) => self.on_access_change(change),
            Body::Catalog { version, refetch } => self.on_catalog_change(*version, refetch, latest),
            Body::Reset { reason, resources } => {
                if resources.is_empty() || resources.iter().any(|name| self.subscription.includes(name)) {
                    Action::Reset(*reason)
                } else {
                    Action::Skip
                }
            }
        }
    }

    /// Whether a change that this subscriber has yet to reach will end its stream.
    pub fn revocation_in(&self, change: &AccessChange) -> Option<Revocation> {
        self.principal.after(&self.rules, change)?.revocation(self.credential)
    }

    /// Seconds until the token expires, or `None` if it never does.
    pub fn time_left(&self) -> Option<f64> {
        self.principal.time_left(self.credential)
    }

    fn on_access_change(&mut self, change: &AccessChange) -> Action {
        self.transaction = None;
        if let Some(next) = self.principal.after(&self.rules, change) {
            self.principal = Arc::new(next);
        }
        if let Some(revocation) = self.principal.revocation(self.credential) {
            return Action::Close(revocation);
        }
        let notices = self.principal.subjects.iter().filter_map(|subject| change.get(subject));
        self.refetch(notices.flat_map(|notice| &notice.refetch))
    }

    fn on_catalog_change(&mut self, version: i64, refetch: &[ResourceName], latest: &Arc<Rules>) -> Action {
        // The gateway keeps no older catalog by which to judge the entries that follow.
        if version != latest.version {
            return Action::Reset(Reset::ObserverFailed);
        }
        self.principal = Arc::new(self.principal.recompiled(latest));
        self.rules = latest.clone();
        self.transaction = None;
        if !self.subscription.recompile(&latest.catalog) {
            return Action::Reset(Reset::ObserverFailed);
        }
        self.refetch(refetch.iter())
    }

    fn refetch<'a>(&self, names: impl Iterator<Item = &'a ResourceName>) -> Action {
        let mut names: Vec<ResourceName> = names.filter(|name| self.subscription.includes(name)).cloned().collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() { Action::Skip } else { Action::SendRefetch(names) }
    }

    /// A transaction's access changes follow its record changes in the log, yet already count for them.
    fn enter_transaction(&mut self, change: &Change) {
        let Some(context) = &change.access else {
            self.transaction = None;
            return;
        };
        if self.transaction.as_ref().is_some_and(|current| Arc::ptr_eq(&current.context.0, &context.0)) {
            return;
        }
        let after = context.own.as_ref().and_then(|own| self.principal.after(&self.rules, own));
        let raced_before = self.after_races(&self.principal, context);
        let raced_after = self.after_races(after.as_ref().unwrap_or(&self.principal), context);
        let rights = TransactionRights { context: context.clone(), after, raced_before, raced_after };
        self.transaction = Some(Box::new(rights));
    }

    /// `None` if no racing transaction changes these rights.
    fn after_races(&self, start: &Principal, context: &AccessContext) -> Option<Principal> {
        let mut raced: Option<Principal> = None;
        for change in &context.racing {
            if let Some(next) = raced.as_ref().unwrap_or(start).after(&self.rules, change) {
                raced = Some(next);
            }
        }
        raced
    }

    fn rights_before(&self) -> Rights<'_> {
        let raced = self.transaction.as_ref().and_then(|transaction| transaction.raced_before.as_ref());
        Rights { in_log_order: &self.principal, raced }
    }

    fn rights_after(&self) -> Rights<'_> {
        let Some(transaction) = &self.transaction else { return self.rights_before() };
        Rights {
            in_log_order: transaction.after.as_ref().unwrap_or(&self.principal),
            raced: transaction.raced_after.as_ref(),
        }
    }

    fn may_read(&self, caller: &Principal, chain: &Chain) -> bool {
        access::decide(&self.rules, caller, chain, Capability::Read).permits()
    }

    fn is_visible(&self, view: &View, rights: Rights<'_>) -> bool {
        // A client's filter only narrows, so one that reads a value too large to capture lets the event through.
        let row = &view.chain[0].row;
        if let Some(filter) = &self.subscription.filter
            && filter.compiled.matches(row, &rights.in_log_order.attributes) != Some(true)
            && !row.unknown_fields().any(|unknown| filter.compiled.fields().iter().any(|field| field == unknown))
        {
            return false;
        }
        if !self.may_read(rights.in_log_order, &view.chain) {
            return false;
        }
        if rights.raced.is_none() && view.raced.is_none() {
            return true;
        }
        let caller = rights.raced.unwrap_or(rights.in_log_order);
        let chain = view.raced.as_deref().unwrap_or(&view.chain);
        caller.revocation(self.credential).is_none() && self.may_read(caller, chain)
    }

    fn on_change(&self, change: &Change, thin_event: &ThinEvent) -> Action {
        let feed = self.subscription.feed;
        // A change with several named events has an entry for each. Only the thin feed wants more than the first.
        let is_repeat = matches!(thin_event, ThinEvent::Named { is_first: false, .. });
        if (is_repeat && feed == Feed::Record) || !self.subscription.includes(&change.record().resource) {
            return Action::Skip;
        }
        let after = self.rights_after();
        // A caller whom the transaction removes still hears of its deletes, and of nothing else.
        if self.transaction.is_some()
            && change.new.is_some()
            && after.in_log_order.revocation(self.credential).is_some()
        {
            return Action::Skip;
        }
        let was_visible = || change.old.as_ref().is_some_and(|view| self.is_visible(view, self.rights_before()));
        let is_wanted = match &change.new {
            None => was_visible() && !self.is_implied(change),
            Some(view) if self.is_visible(view, after) => {
                (!change.changed_fields.is_empty() && !self.is_implied(change)) || !was_visible()
            }
            Some(_) if !is_repeat && was_visible() => return Action::SendHidden,
            Some(_) => false,
        };
        let is_silent = feed == Feed::Thin && matches!(thin_event, ThinEvent::Silent);
        if is_wanted && !is_silent { Action::SendChange } else { Action::Skip }
    }

    /// Whether the change is a side effect of a delete that this subscriber is sent, and so need not be.
    fn is_implied(&self, change: &Change) -> bool {
        !self.subscription.side_effects
            && change.causes.iter().any(|cause| {
                self.is_sent_deletes_of(&cause.chain[0].resource) && self.is_visible(cause, self.rights_before())
            })
    }

    fn is_sent_deletes_of(&self, name: &ResourceName) -> bool {
        let has_event_for_every_delete = |resource: &Resource| {
            resource.events.is_empty()
                || resource.events.iter().any(|event| event.on.contains(&Verb::Deleted) && event.when.is_none())
        };
        self.subscription.includes(name)
            && (self.subscription.feed == Feed::Record
                || self.rules.resource(name).is_some_and(has_event_for_every_delete))
    }

    /// Descendants get no events of their own when a parent changes, so their resources must be refetched.
    fn on_parent_change(&self, parent: &Change, has_moved: bool) -> Action {
        let old = self.inheritance(parent.old.as_ref(), self.rights_before());
        let new = self.inheritance(parent.new.as_ref(), self.rights_after());
        let ancestor = &parent.record().resource;
        let affected = self.rules.catalog.family(ancestor).map(|resource| &resource.name).filter(|name| {
            if *name == ancestor {
                return false;
            }
            let before = self.descendant_access(name, ancestor, old);
            before != self.descendant_access(name, ancestor, new) || (has_moved && before != DescendantAccess::None)
        });
        self.refetch(affected)
    }

    fn inheritance(&self, view: Option<&View>, rights: Rights<'_>) -> Inheritance {
        view.map(|view| access::inheritance(&self.rules, rights.in_log_order, &view.chain)).unwrap_or_default()
    }

    fn descendant_access(
        &self,
        descendant: &ResourceName,
        ancestor: &ResourceName,
        from: Inheritance,
    ) -> DescendantAccess {
        let below_ancestor = || self.rules.catalog.lineage(descendant).take_while(|above| above.name != *ancestor);
        let inherits = below_ancestor().all(Resource::inherits);
        if !from.is_undenied || (inherits && !from.is_readable) {
            DescendantAccess::None
        } else if from.has_token_grant {
            DescendantAccess::PossibleWithTokenGrant
        } else if self.token_may_reach(below_ancestor()) {
            DescendantAccess::Possible
        } else {
            DescendantAccess::None
        }
    }

    /// True for a caller with no token, or whose token may have a grant on one of these resources.
    fn token_may_reach<'a>(&self, mut resources: impl Iterator<Item = &'a Resource>) -> bool {
        let Some(token) = self.principal.token_subject() else { return true };
        resources.any(|resource| {
            let mut rules = self.principal.rules(&self.rules);
            self.principal.granted_resources.contains(&resource.name)
                || rules.any(|rule| rule.grant.subject == token && rule.grant.covers(&resource.name))
        })
    }
}
