//! Writes to Rowcast's access tables, from their JSON images in the outbox or from the directory.

use serde::Deserialize;

use super::stored::{StoredToken, StoredUser};
use crate::db::DbError;
use crate::model::grant::Grant;
use crate::model::{Subject, TenantId, Text, TokenId, UserId};

/// An insert has no `old`, and a delete no `new`.
pub struct AccessWrite {
    pub tenant: TenantId,
    pub old: Option<AccessRow>,
    pub new: Option<AccessRow>,
}

pub enum AccessRow {
    User(StoredUser),
    SessionEnd { user: UserId, at: f64 },
    Member { user: UserId, group: Subject },
    Token { id: TokenId, expires_at: Option<f64> },
    Grant { grant: Grant, record_existed: bool },
}

/// The columns of several tables at once.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Columns {
    id: TokenId,
    user_id: UserId,
    group_id: Text,
    ended_at: f64,
    record_existed: bool,
    is_suspended: bool,
}

impl AccessWrite {
    pub fn read(tenant: TenantId, table: &str, old: Option<&str>, new: Option<&str>) -> Result<Self, DbError> {
        let read = |image: Option<&str>| image.map_or(Ok(None), |json| AccessRow::read(table, json));
        Ok(Self { tenant, old: read(old)?, new: read(new)? })
    }

    /// The grant before and after, if it is a write to one.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.old.iter().chain(&self.new).filter_map(AccessRow::grant)
    }
}

impl AccessRow {
    /// A suspended grant counts as none.
    fn read(table: &str, json: &str) -> Result<Option<Self>, DbError> {
        let columns: Columns = serde_json::from_str(json)?;
        Ok(Some(match table {
            "users" => Self::User(serde_json::from_str(json)?),
            "session_ends" => Self::SessionEnd { user: columns.user_id, at: columns.ended_at },
            "members" => Self::Member { user: columns.user_id, group: Subject::group(&columns.group_id) },
            "tokens" => {
                Self::Token { id: columns.id, expires_at: serde_json::from_str::<StoredToken>(json)?.expires_at() }
            }
            _ if columns.is_suspended => return Ok(None),
            _ => Self::Grant { grant: serde_json::from_str(json)?, record_existed: columns.record_existed },
        }))
    }

    pub fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Grant { grant, .. } => Some(grant),
            _ => None,
        }
    }

    /// Its table and its key there, within a tenant.
    pub fn key(&self) -> (&'static str, &str, &str) {
        match self {
            Self::User(user) => ("users", &user.id, ""),
            Self::SessionEnd { user, .. } => ("session_ends", user, ""),
            Self::Member { user, group } => ("members", user, group),
            Self::Token { id, .. } => ("tokens", id, ""),
            Self::Grant { grant, .. } => ("grants", &grant.id, ""),
        }
    }
}
