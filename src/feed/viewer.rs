//! What one stream makes of each entry. Live delivery and replay both come through here.

use std::sync::Arc;

use crate::access::{self, Credential, Principal, Revocation, Rules, Standing};
use crate::filter::{Filter, Vocabulary};
use crate::model::ResourceName;
use crate::model::catalog::Resource;
use crate::model::cursor::Feed;
use crate::model::entry::{AccessContext, Body, Change, Reset, ThinEvent, Verb, View};
use crate::model::grant::{AccessChange, Capability};
use crate::model::interned::Interned;

/// What the client asked for. It can only narrow.
pub struct Scope {
    pub feed: Feed,
    /// As the client spelt them, since a later `migrate` may add one. `None` is all.
    pub resources: Option<Vec<ResourceName>>,
    /// With its source. There is then exactly one resource.
    pub filter: Option<Box<(String, Filter)>>,
    pub side_effects: bool,
}

impl Scope {
    pub fn watches(&self, resource: &str) -> bool {
        self.resources.as_ref().is_none_or(|names| names.iter().any(|name| name.eq_ignore_ascii_case(resource)))
    }
}

pub enum Sight {
    Nothing,
    Change,
    /// The record left this stream's view.
    Hidden,
    Refetch(Vec<ResourceName>),
    Reset(Reset),
    Revoked(Revocation),
}

pub struct Viewer {
    pub rules: Arc<Rules>,
    pub principal: Arc<Principal>,
    pub credential: Credential,
    pub scope: Scope,
    /// Worked out once for all the events of a transaction.
    outlook: Option<Box<Outlook>>,
}

/// The caller around a transaction that changes or races their rights. `None` is "as now".
struct Outlook {
    context: Interned<AccessContext>,
    after: Option<Principal>,
    raced_before: Option<Principal>,
    raced_after: Option<Principal>,
}

#[derive(Clone, Copy)]
struct Rights<'a> {
    then: &'a Principal,
    raced: Option<&'a Principal>,
}

impl Viewer {
    pub fn new(rules: Arc<Rules>, principal: Arc<Principal>, credential: Credential, scope: Scope) -> Self {
        Self { rules, principal, credential, scope, outlook: None }
    }

    /// Entries must come in order. `latest` is the gateway's newest catalog.
    pub fn see(&mut self, body: &Body, latest: &Arc<Rules>) -> Sight {
        match body {
            Body::Change(change, thin_event) => {
                self.look_ahead(change);
                self.see_change(change, thin_event)
            }
            Body::Descendants { parent, moved } => {
                self.look_ahead(parent);
                self.see_descendants(parent, *moved)
            }
            Body::Access(change) => {
                self.outlook = None;
                if let Some(next) = self.principal.after(&self.rules, change) {
                    self.principal = Arc::new(next);
                }
                let notices = self.principal.subjects.iter().filter_map(|subject| change.get(subject));
                self.principal
                    .revocation(self.credential)
                    .map_or_else(|| self.refetch(notices.flat_map(|notice| &notice.refetch)), Sight::Revoked)
            }
            Body::Catalog { version, refetch } if *version == latest.version && self.adopt(latest) => {
                self.refetch(refetch.iter())
            }
            Body::Catalog { .. } => Sight::Reset(Reset::ObserverFailed),
            Body::Reset { reason, resources }
                if resources.is_empty() || resources.iter().any(|name| self.scope.watches(name)) =>
            {
                Sight::Reset(*reason)
            }
            Body::Reset { .. } => Sight::Nothing,
        }
    }

    /// Whether a change that this stream has yet to reach will end it.
    pub fn foresee(&self, change: &AccessChange) -> Option<Revocation> {
        self.principal.after(&self.rules, change)?.revocation(self.credential)
    }

    /// False if the client's filter names a column that it may no longer see.
    fn adopt(&mut self, rules: &Arc<Rules>) -> bool {
        self.principal = Arc::new(self.principal.under(rules));
        (self.rules, self.outlook) = (rules.clone(), None);
        let resource = rules.catalog.resources.values().find(|resource| self.scope.watches(&resource.name));
        self.scope.filter.as_deref_mut().is_none_or(|(source, filter)| {
            let compiled = resource.and_then(|resource| Filter::compile(source, Vocabulary::Exposed(resource)).ok());
            compiled.map(|compiled| *filter = compiled).is_some()
        })
    }

    fn refetch<'a>(&self, names: impl Iterator<Item = &'a ResourceName>) -> Sight {
        let mut names: Vec<ResourceName> = names.filter(|name| self.scope.watches(name)).cloned().collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() { Sight::Nothing } else { Sight::Refetch(names) }
    }

    fn look_ahead(&mut self, change: &Change) {
        let Some(context) = &change.access else {
            self.outlook = None;
            return;
        };
        if self.outlook.as_ref().is_some_and(|outlook| Arc::ptr_eq(&outlook.context.0, &context.0)) {
            return;
        }
        let raced = |start: &Principal| {
            context.racing.iter().fold(None, |so_far: Option<Principal>, change| {
                so_far.as_ref().unwrap_or(start).after(&self.rules, change).or(so_far)
            })
        };
        let after = context.own.as_ref().and_then(|own| self.principal.after(&self.rules, own));
        let (raced_before, raced_after) = (raced(&self.principal), raced(after.as_ref().unwrap_or(&self.principal)));
        self.outlook = Some(Box::new(Outlook { context: context.clone(), after, raced_before, raced_after }));
    }

    /// Before the transaction, and after it.
    fn rights(&self) -> (Rights<'_>, Rights<'_>) {
        let now = Rights { then: &self.principal, raced: None };
        self.outlook.as_ref().map_or((now, now), |outlook| {
            (
                Rights { raced: outlook.raced_before.as_ref(), ..now },
                Rights { then: outlook.after.as_ref().unwrap_or(now.then), raced: outlook.raced_after.as_ref() },
            )
        })
    }

    fn is_in_view(&self, view: &View, rights: Rights<'_>) -> bool {
        let reads =
            |caller: &Principal, chain: &[_]| access::decide(&self.rules, caller, chain, Capability::Read).permits();
        let survives_race = || {
            let caller = rights.raced.unwrap_or(rights.then);
            caller.revocation(self.credential).is_none() && reads(caller, view.raced.as_deref().unwrap_or(&view.chain))
        };
        self.scope
            .filter
            .as_deref()
            .is_none_or(|(_, filter)| filter.matches(&view.chain[0].row, &rights.then.attributes) == Some(true))
            && reads(rights.then, &view.chain)
            && ((rights.raced.is_none() && view.raced.is_none()) || survives_race())
    }

    fn see_change(&self, change: &Change, thin_event: &ThinEvent) -> Sight {
        let is_repeat = matches!(thin_event, ThinEvent::Named { is_first: false, .. });
        let (before, after) = self.rights();
        let is_cut_off =
            self.outlook.is_some() && change.new.is_some() && after.then.revocation(self.credential).is_some();
        if is_cut_off
            || !self.scope.watches(&change.record().resource)
            || (is_repeat && self.scope.feed == Feed::Record)
        {
            return Sight::Nothing;
        }
        let was_in_view = || change.old.as_ref().is_some_and(|view| self.is_in_view(view, before));
        let hears_cause = || {
            !self.scope.side_effects
                && change
                    .causes
                    .iter()
                    .any(|cause| self.hears_deletes(&cause.chain[0].resource) && self.is_in_view(cause, before))
        };
        let is_news = match &change.new {
            None => was_in_view() && !hears_cause(),
            Some(view) if self.is_in_view(view, after) => {
                (!change.changed_fields.is_empty() && !hears_cause()) || !was_in_view()
            }
            Some(_) if !is_repeat && was_in_view() => return Sight::Hidden,
            Some(_) => false,
        };
        if is_news && !(self.scope.feed == Feed::Thin && matches!(thin_event, ThinEvent::Silent)) {
            Sight::Change
        } else {
            Sight::Nothing
        }
    }

    fn hears_deletes(&self, name: &str) -> bool {
        let always_speaks = |resource: &Resource| {
            resource.events.is_empty()
                || resource.events.iter().any(|event| event.on.contains(&Verb::Deleted) && event.when.is_none())
        };
        self.scope.watches(name)
            && (self.scope.feed == Feed::Record || self.rules.resource(name).is_some_and(always_speaks))
    }

    fn see_descendants(&self, parent: &Change, has_moved: bool) -> Sight {
        let (before, after) = self.rights();
        let standing = |view: &Option<View>, rights: Rights<'_>| {
            view.as_ref().map_or_else(Standing::default, |view| access::standing(&self.rules, rights.then, &view.chain))
        };
        let (old, new) = (standing(&parent.old, before), standing(&parent.new, after));
        let (catalog, name) = (&self.rules.catalog, &parent.record().resource);
        let is_affected = |descendant: &&Resource| {
            let between = || catalog.lineage(&descendant.name).take_while(|above| above.name != *name);
            let inherits = between().all(Resource::inherits);
            let token_may_reach = self.principal.token_subject().is_none_or(|token| {
                between().any(|resource| {
                    self.principal.granted_resources.contains(&resource.name)
                        || self
                            .principal
                            .rules(&self.rules)
                            .any(|rule| rule.grant.subject == token && rule.grant.covers(&resource.name))
                })
            });
            // `None` if no descendant of this kind can be in view.
            let prospect = |standing: Standing| {
                (standing.is_open
                    && (standing.is_inherited || !inherits)
                    && (standing.is_token_allowed || token_may_reach))
                    .then_some(standing.is_token_allowed)
            };
            prospect(old) != prospect(new) || (has_moved && prospect(old).is_some())
        };
        self.refetch(
            catalog
                .family(name)
                .filter(|resource| resource.name != *name)
                .filter(is_affected)
                .map(|resource| &resource.name),
        )
    }
}
