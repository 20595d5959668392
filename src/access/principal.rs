//! A caller's rights at one point of their tenant's history, and the step to the next point.

use std::sync::Arc;

use super::rules::{Rule, Rules};
use super::stored::StoredRights;
use crate::model::grant::{AccessChange, Delta, User};
use crate::model::row::Row;
use crate::model::{ResourceName, Subject, TenantId, TokenId, UserId};

/// Who a token says that the caller is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub tenant: TenantId,
    pub user: UserId,
    /// A personal access token's id.
    pub token: Option<TokenId>,
}

/// How the caller proved who they are, which says what can end that proof.
#[derive(Clone, Copy, Debug)]
pub enum Credential {
    Jwt {
        issued_at: Option<f64>,
        expires_at: f64,
    },
    /// Checked against the database or the application, not by a signature.
    Stored,
}

/// Why a caller who was let in no longer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    TokenExpired,
    TokenRevoked,
    UserRemoved,
}

#[derive(Clone)]
pub struct Principal {
    pub identity: Identity,
    pub is_user: bool,
    pub is_superuser: bool,
    pub attributes: Arc<Row>,
    /// `everyone`, the user, their groups and the token: every name by which a grant reaches them.
    pub subjects: Vec<Subject>,
    /// Their grants on whole resources. The file's are in [`Rules`], and a record's travel with it.
    pub grants: Vec<Arc<Rule>>,
    /// The resources of which some record may be granted or denied to them.
    pub granted_resources: Vec<ResourceName>,
    sessions_ended_at: Option<f64>,
    token_exists: bool,
    token_expires_at: Option<f64>,
}

fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

impl Principal {
    pub fn new(rules: &Rules, identity: Identity, stored: StoredRights) -> Self {
        let mut principal = Self {
            identity,
            is_user: false,
            is_superuser: false,
            attributes: Arc::default(),
            subjects: stored.subjects,
            grants: stored.grants.into_iter().map(|grant| rules.rule(grant)).collect(),
            granted_resources: stored.granted_resources,
            sessions_ended_at: stored.sessions_ended_at,
            token_exists: stored.token.is_some(),
            token_expires_at: stored.token.and_then(|token| token.expires_at()),
        };
        principal.set_user(stored.user.map(|user| user.to_user()).as_ref());
        principal
    }

    fn set_user(&mut self, user: Option<&User>) {
        self.is_user = user.is_some();
        self.is_superuser = user.is_some_and(|user| user.superuser);
        self.attributes = Arc::new(user.and_then(|user| Row::from_object(&user.attributes).ok()).unwrap_or_default());
    }

    pub fn has_subject(&self, subject: &Subject) -> bool {
        self.subjects.iter().any(|own| own == subject)
    }

    /// Their grants on whole resources, the file's included.
    pub fn rules<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a Rule> {
        let from_file = rules.file_grants.iter().filter(|rule| self.has_subject(&rule.grant.subject));
        from_file.chain(&self.grants).map(|rule| &**rule)
    }

    /// Whether the user or the token is gone. Expiry is left out, since it goes by the clock and not by the log.
    pub fn revocation(&self, credential: Credential) -> Option<Revocation> {
        if !self.is_user {
            return Some(Revocation::UserRemoved);
        }
        let is_revoked = match (credential, self.sessions_ended_at) {
            (Credential::Jwt { issued_at, .. }, Some(ended_at)) => {
                issued_at.is_none_or(|issued_at| issued_at <= ended_at)
            }
            _ => self.identity.token.is_some() && !self.token_exists,
        };
        is_revoked.then_some(Revocation::TokenRevoked)
    }

    /// Seconds since 1970.
    pub fn expires_at(&self, credential: Credential) -> Option<f64> {
        match credential {
            Credential::Jwt { expires_at, .. } => Some(expires_at),
            Credential::Stored => self.token_expires_at,
        }
    }

    /// Seconds until the token expires, or `None` if it never does.
    pub fn time_left(&self, credential: Credential) -> Option<f64> {
        self.expires_at(credential).map(|expires_at| expires_at - now())
    }

    pub fn revocation_or_expiry(&self, credential: Credential) -> Option<Revocation> {
        let is_expired = self.time_left(credential).is_some_and(|left| left <= 0.0);
        self.revocation(credential).or(is_expired.then_some(Revocation::TokenExpired))
    }

    /// The rights after a transaction, or `None` if it left them alone.
    pub fn after(&self, rules: &Rules, change: &AccessChange) -> Option<Self> {
        // The user's own deltas come first, because they settle which groups count.
        let own = Subject::user(&self.identity.user);
        let mut next = None;
        let apply = |next: &mut Option<Self>, subject: &Subject| {
            for delta in change.get(subject).iter().flat_map(|notice| &notice.deltas) {
                next.get_or_insert_with(|| self.clone()).apply(rules, delta);
            }
        };
        apply(&mut next, &own);
        let subjects = next.as_ref().map(|next| next.subjects.clone());
        for subject in subjects.as_ref().unwrap_or(&self.subjects).iter().filter(|subject| **subject != own) {
            apply(&mut next, subject);
        }
        next
    }

    fn apply(&mut self, rules: &Rules, delta: &Delta) {
        match delta {
            Delta::User(user) => self.set_user(user.as_ref()),
            Delta::SessionsEnded(at) => self.sessions_ended_at = Some(*at),
            Delta::Joined { group, grants } => {
                self.leave(group);
                self.subjects.push(group.clone());
                self.grants.extend(grants.iter().map(|grant| rules.rule(grant.clone())));
            }
            Delta::Left { group } => self.leave(group),
            Delta::Granted(grant) => self.grants.push(rules.rule(grant.clone())),
            Delta::Revoked { grant } => self.grants.retain(|rule| rule.grant.id != *grant),
            Delta::RecordGranted { resource } => {
                if !self.granted_resources.contains(resource) {
                    self.granted_resources.push(resource.clone());
                }
            }
            Delta::TokenExpires(at) => self.token_expires_at = *at,
            Delta::TokenRevoked => self.token_exists = false,
        }
    }

    fn leave(&mut self, group: &Subject) {
        self.subjects.retain(|subject| subject != group);
        self.grants.retain(|rule| rule.grant.subject != *group);
    }

    /// The same rights, with their filters compiled against another catalog.
    pub fn recompiled(&self, rules: &Rules) -> Self {
        Self { grants: self.grants.iter().map(|rule| rules.rule(rule.grant.clone())).collect(), ..self.clone() }
    }

    pub fn token_subject(&self) -> Option<Subject> {
        self.identity.token.as_ref().map(Subject::token)
    }
}

#[cfg(test)]
impl Principal {
    /// The user `sam` of the group `cooks`, with these grants in the form of [`crate::model::fixtures::grant`].
    pub fn sam(rules: &Rules, grants: &[&str]) -> Self {
        use crate::model::fixtures;

        Self {
            identity: Identity { tenant: "maple".into(), user: "sam".into(), token: None },
            is_user: true,
            is_superuser: false,
            attributes: Arc::new(fixtures::row(serde_json::json!({"id": "sam", "email": null}))),
            subjects: vec![Subject::everyone(), "users/sam".into(), "groups/cooks".into()],
            grants: grants.iter().map(|text| rules.rule(fixtures::grant(text))).collect(),
            granted_resources: Vec::new(),
            sessions_ended_at: None,
            token_exists: false,
            token_expires_at: None,
        }
    }

    /// The same user, through the personal access token `t`.
    pub fn with_token(mut self) -> Self {
        self.identity.token = Some("t".into());
        self.subjects.push("tokens/t".into());
        self.token_exists = true;
        self
    }
}
