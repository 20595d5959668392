//! Users, grants, and the ways in which they change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GrantId, RecordId, ResourceName, Subject, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Capability {
    #[default]
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    #[default]
    Allow,
    Deny,
}

impl Capability {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub subject: Subject,
    /// `None` is every resource.
    pub resource: Option<ResourceName>,
    pub record: Option<RecordId>,
    pub effect: Effect,
    pub capability: Capability,
    pub filter: Option<Text>,
}

impl Grant {
    /// Allowing `write` allows both; denying `read` denies both.
    pub fn bears_on(&self, wanted: Capability) -> bool {
        matches!((self.effect, self.capability), (Effect::Allow, Capability::Write) | (Effect::Deny, Capability::Read))
            || self.capability == wanted
    }

    /// It comes from the directory, which alone says when it goes.
    pub fn is_listed(&self) -> bool {
        self.id.starts_with("listed-")
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.resource.as_ref().is_none_or(|name| name == resource)
    }
}

impl std::fmt::Display for Grant {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} {} on {}",
            self.effect.as_str(),
            self.capability.as_str(),
            self.resource.as_deref().unwrap_or("*")
        )?;
        if let Some(record) = &self.record {
            write!(out, "/{record}")?;
        }
        write!(out, " for {}", self.subject)?;
        if let Some(filter) = &self.filter {
            write!(out, " where {filter}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub superuser: bool,
    /// What filters see as `subject`: a JSON object.
    pub attributes: String,
}

/// One step from what a caller may do to what they may do next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Delta {
    User(Option<User>),
    /// JWTs need a later `iat` than this.
    SessionsEnded(f64),
    /// With the group's grants on whole resources, which the joiner has not seen.
    Joined {
        group: Subject,
        grants: Vec<Grant>,
    },
    Left {
        group: Subject,
    },
    Granted(Grant),
    Revoked {
        grant: GrantId,
    },
    /// A record of this resource was granted. Events carry such grants themselves.
    RecordGranted {
        resource: ResourceName,
    },
    TokenExpires(Option<f64>),
    TokenRevoked,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notice {
    pub deltas: Vec<Delta>,
    /// What the subject should refetch. If any, the subject's older cursors are void.
    pub refetch: Vec<ResourceName>,
}

/// What one transaction did to one tenant's access, by subject.
pub type AccessChange = BTreeMap<Subject, Notice>;
