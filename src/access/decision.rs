//! The decision: one pure function for streams, requests and `explain`.
//!
//! Whoever builds a chain has already placed it in the caller's tenant.

use super::rules::Compiled;
use super::{Principal, Rules};
use crate::model::catalog::Health;
use crate::model::entry::Link;
use crate::model::grant::{Capability, Effect, Grant};
use crate::model::interned::Interned;

#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    NotAUser,
    /// The chain is empty, or its resource is withheld.
    Nobodys,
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

pub fn decide<'a>(
    rules: &'a Rules,
    caller: &'a Principal,
    chain: &'a [Interned<Link>],
    wanted: Capability,
) -> Decision<'a> {
    let question = Question { rules, caller, wanted };
    let decision = question.for_user(chain);
    if caller.identity.token.is_none() || !decision.permits() {
        return decision;
    }
    match question.find(chain, Effect::Deny, Addressee::Token) {
        Some(deny) => Decision::Denied(deny),
        None if question.find(chain, Effect::Allow, Addressee::Token).is_some() => decision,
        None => Decision::TokenLacksGrant,
    }
}

/// All that a record passes down to its descendants' decisions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    /// The user may read the record, so its inheriting descendants too.
    pub is_inherited: bool,
    /// Nothing on the record or above it denies a descendant with grants of its own.
    pub is_open: bool,
    pub is_token_allowed: bool,
}

pub fn standing(rules: &Rules, caller: &Principal, chain: &[Interned<Link>]) -> Standing {
    let question = Question { rules, caller, wanted: Capability::Read };
    let decision = question.for_user(chain);
    if matches!(decision, Decision::NotAUser | Decision::Nobodys | Decision::Denied(_))
        || question.find(chain, Effect::Deny, Addressee::Token).is_some()
    {
        return Standing::default();
    }
    let is_token_allowed = question.find(chain, Effect::Allow, Addressee::Token).is_some();
    Standing { is_inherited: decision.permits(), is_open: true, is_token_allowed }
}

#[derive(Clone, Copy, PartialEq)]
enum Addressee {
    User,
    Token,
}

struct Question<'a> {
    rules: &'a Rules,
    caller: &'a Principal,
    wanted: Capability,
}

impl<'a> Question<'a> {
    fn for_user(&self, chain: &'a [Interned<Link>]) -> Decision<'a> {
        if !self.caller.is_user {
            return Decision::NotAUser;
        }
        let mut resolved = chain.iter().map_while(|link| Some((link, self.rules.resource(&link.resource)?)));
        let Some((decider, resource)) = resolved
            .find(|(_, resource)| !resource.inherits())
            .filter(|(_, resource)| resource.health != Health::Withheld)
        else {
            return Decision::Nobodys;
        };
        if self.caller.is_superuser {
            return Decision::Superuser;
        }
        if let Some(deny) = self.find(chain, Effect::Deny, Addressee::User) {
            return Decision::Denied(deny);
        }
        if resource
            .owner
            .as_ref()
            .and_then(|field| decider.row.text(field))
            .is_some_and(|owner| self.caller.identity.user == *owner)
        {
            return Decision::Owner;
        }
        self.find(std::slice::from_ref(decider), Effect::Allow, Addressee::User)
            .map_or(Decision::NoGrant, Decision::Allowed)
    }

    /// The first grant with this effect that matches any of the links.
    fn find(&self, links: &'a [Interned<Link>], effect: Effect, addressee: Addressee) -> Option<&'a Grant> {
        let counts = |grant: &Grant| {
            grant.effect == effect
                && grant.bears_on(self.wanted)
                && grant.subject.is_token() == (addressee == Addressee::Token)
        };
        links.iter().find_map(|link| {
            // A filter with no answer never allows and always denies.
            let passes = |filter: &Compiled| {
                filter
                    .as_ref()
                    .ok()
                    .and_then(|filter| filter.matches(&link.row, &self.caller.attributes))
                    .unwrap_or(effect == Effect::Deny)
            };
            let on_resource = self.caller.rules(self.rules).find(|rule| {
                let grant = &rule.grant;
                counts(grant)
                    && grant.covers(&link.resource)
                    && grant.record.as_ref().is_none_or(|id| *id == link.id)
                    && rule.filter(&link.resource).is_none_or(passes)
            });
            on_resource.map(|rule| &rule.grant).or_else(|| {
                link.grants.iter().filter(|grant| counts(grant) && self.caller.answers_to(&grant.subject)).find(
                    |grant| {
                        let filter = grant.filter.as_ref().zip(self.rules.resource(&link.resource));
                        filter.is_none_or(|(source, resource)| passes(&self.rules.filter(resource, source)))
                    },
                )
            })
        })
    }
}
