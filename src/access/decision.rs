//! The decision: one pure function for streams, requests and `explain`. docs/access.md lists its rules.
//!
//! Whoever builds a chain has already placed it in the caller's tenant.

use super::principal::Principal;
use super::rules::{CompiledFilter, Rules};
use crate::model::catalog::{Health, Resource};
use crate::model::entry::Link;
use crate::model::grant::{Capability, Effect, Grant};
use crate::model::interned::Interned;

#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    NotAUser,
    /// The chain is incomplete, or its resource is unknown or withheld.
    NoRecord,
    Superuser,
    Denied(&'a Grant),
    Owner,
    Allowed(&'a Grant),
    NoGrant,
    /// The token's owner may, but the token was granted nothing that matches.
    TokenLacksGrant,
}

impl Decision<'_> {
    pub fn permits(self) -> bool {
        matches!(self, Self::Superuser | Self::Owner | Self::Allowed(_))
    }
}

/// `chain` is the record, then its parent, and so on to the root.
pub fn decide<'a>(
    rules: &'a Rules,
    caller: &'a Principal,
    chain: &'a [Interned<Link>],
    wanted: Capability,
) -> Decision<'a> {
    let check = Check { rules, caller, wanted };
    let decision = check.for_user(chain);
    if caller.identity.token.is_none() || !decision.permits() {
        return decision;
    }
    if let Some(deny) = check.find_grant(chain, Effect::Deny, Grantee::Token) {
        return Decision::Denied(deny);
    }
    match check.find_grant(chain, Effect::Allow, Grantee::Token) {
        Some(_) => decision,
        None => Decision::TokenLacksGrant,
    }
}

/// All that a record passes down to the decisions about reading its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Inheritance {
    /// The user may read the record, and so its inheriting descendants too.
    pub is_readable: bool,
    /// No deny on the record or above it shuts out a descendant that has grants of its own.
    pub is_undenied: bool,
    /// The caller's token has an allow on the record or above it.
    pub has_token_grant: bool,
}

pub fn inheritance(rules: &Rules, caller: &Principal, chain: &[Interned<Link>]) -> Inheritance {
    let check = Check { rules, caller, wanted: Capability::Read };
    let decision = check.for_user(chain);
    if matches!(decision, Decision::NotAUser | Decision::NoRecord | Decision::Denied(_))
        || check.find_grant(chain, Effect::Deny, Grantee::Token).is_some()
    {
        return Inheritance::default();
    }
    let has_token_grant = check.find_grant(chain, Effect::Allow, Grantee::Token).is_some();
    Inheritance { is_readable: decision.permits(), is_undenied: true, has_token_grant }
}

#[derive(Clone, Copy, PartialEq)]
enum Grantee {
    /// By name, through a group, or as one of everyone.
    User,
    Token,
}

struct Check<'a> {
    rules: &'a Rules,
    caller: &'a Principal,
    wanted: Capability,
}

impl<'a> Check<'a> {
    fn for_user(&self, chain: &'a [Interned<Link>]) -> Decision<'a> {
        if !self.caller.is_user {
            return Decision::NotAUser;
        }
        let Some((decider, resource)) = self.decider(chain) else { return Decision::NoRecord };
        if self.caller.is_superuser {
            return Decision::Superuser;
        }
        if let Some(deny) = self.find_grant(chain, Effect::Deny, Grantee::User) {
            return Decision::Denied(deny);
        }
        let owner = resource.owner.as_ref().and_then(|field| decider.row.text(field));
        if owner.is_some_and(|owner| self.caller.identity.user == *owner) {
            return Decision::Owner;
        }
        match self.find_grant(std::slice::from_ref(decider), Effect::Allow, Grantee::User) {
            Some(allow) => Decision::Allowed(allow),
            None => Decision::NoGrant,
        }
    }

    /// The link whose owner and allows count: the nearest that does not inherit.
    fn decider(&self, chain: &'a [Interned<Link>]) -> Option<(&'a Interned<Link>, &'a Resource)> {
        let mut links = chain.iter().map_while(|link| Some((link, self.rules.resource(&link.resource)?)));
        links.find(|(_, resource)| !resource.inherits()).filter(|(_, resource)| resource.health != Health::Withheld)
    }

    /// The first grant with this effect that matches any of the links.
    fn find_grant(&self, links: &'a [Interned<Link>], effect: Effect, grantee: Grantee) -> Option<&'a Grant> {
        let is_relevant = |grant: &Grant| {
            grant.effect == effect
                && grant.bears_on(self.wanted)
                && grant.subject.is_token() == (grantee == Grantee::Token)
        };
        links.iter().find_map(|link| {
            self.find_in_callers_grants(link, is_relevant).or_else(|| self.find_in_records_grants(link, is_relevant))
        })
    }

    fn find_in_callers_grants(&self, link: &Link, is_relevant: impl Fn(&Grant) -> bool) -> Option<&'a Grant> {
        let found = self.caller.rules(self.rules).find(|rule| {
            let grant = &rule.grant;
            is_relevant(grant)
                && grant.covers(&link.resource)
                && grant.record.as_ref().is_none_or(|id| *id == link.id)
                && rule.filter(&link.resource).is_none_or(|filter| self.matches(filter, link, grant.effect))
        });
        found.map(|rule| &rule.grant)
    }

    fn find_in_records_grants(&self, link: &'a Link, is_relevant: impl Fn(&Grant) -> bool) -> Option<&'a Grant> {
        let mut grants =
            link.grants.iter().filter(|grant| is_relevant(grant) && self.caller.has_subject(&grant.subject));
        grants.find(|grant| match (&grant.filter, self.rules.resource(&link.resource)) {
            (Some(source), Some(resource)) => self.matches(&self.rules.filter(resource, source), link, grant.effect),
            _ => true,
        })
    }

    /// A filter with no answer never allows and always denies.
    fn matches(&self, filter: &CompiledFilter, link: &Link, effect: Effect) -> bool {
        let answer = filter.as_ref().ok().and_then(|filter| filter.matches(&link.row, &self.caller.attributes));
        answer.unwrap_or(effect == Effect::Deny)
    }
}
