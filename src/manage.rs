//! Users, groups, grants, tokens and service keys, for the command line and the management API.
//! Every change is a call to the SQL function that an application would call.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};
use utoipa::ToSchema;

use crate::access::Rules;
use crate::db::{DbError, ErrorKind};
use crate::model::grant::{self, Capability, Effect};
use crate::model::{GrantId, Subject, TenantId, TokenId, UserId};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct User {
    pub id: String,
    pub display_name: Option<String>,
    pub email: Option<String>,
    pub superuser: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserSettings {
    pub display_name: Option<String>,
    pub email: Option<String>,
    #[serde(default)]
    pub superuser: bool,
}

/// A group, or one of its members.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Named {
    pub id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub id: String,
    pub subject: String,
    pub target: String,
    pub effect: Effect,
    pub capability: Capability,
    pub filter: Option<String>,
    /// It allows nothing until `rowcast grant resume`, because its record or its user may have been replaced unseen.
    pub suspended: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    /// `*`, a resource, or `RESOURCE/ID`.
    pub target: String,
    #[serde(default)]
    pub effect: Effect,
    #[serde(default)]
    pub capability: Capability,
    pub filter: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub user: String,
    pub name: String,
    pub created_at: String,
    pub expires_at: Option<String>,
    pub last_used_at: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ServiceKey {
    pub id: String,
    pub name: String,
    pub created_at: String,
}

/// Shown once: only its digest is stored.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub id: String,
    pub secret: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ManageError {
    /// In words meant for the caller.
    #[error("{0}")]
    Misuse(String),
    #[error("{0}")]
    Missing(String),
    #[error(transparent)]
    Database(DbError),
}

impl From<DbError> for ManageError {
    fn from(error: DbError) -> Self {
        match (error.kind(), error.message_for_caller()) {
            (ErrorKind::NotFound, Some(message)) => Self::Missing(message),
            (ErrorKind::InvalidValue, Some(message)) => Self::Misuse(message),
            (ErrorKind::InvalidValue, None) => Self::Misuse("a value holds a NUL character or is out of range".into()),
            _ => Self::Database(error),
        }
    }
}

type Managed<T> = Result<T, ManageError>;

/// Which part of a list: the items after an id.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub after: &'a str,
    pub size: usize,
}

impl Window<'_> {
    pub const ALL: Self = Self { after: "", size: i32::MAX as usize };
}

pub struct Manager<'a> {
    pub client: &'a Client,
    pub tenant: TenantId,
}

fn utc(column: &str) -> String {
    format!("to_char({column} at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"')")
}

impl Manager<'_> {
    /// `$1` is the tenant, and the arguments follow.
    async fn select<T: DeserializeOwned>(&self, sql: &str, arguments: &[Option<&str>]) -> Managed<Vec<T>> {
        let texts: Vec<Option<&str>> =
            std::iter::once(Some(self.tenant.as_str())).chain(arguments.iter().copied()).collect();
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        let rows = self
            .client
            .query_typed(&format!("select to_json(found)::text from ({sql}) found"), &parameters)
            .await
            .map_err(DbError::from)?;
        Ok(rows.iter().map(|row| serde_json::from_str(row.get(0))).collect::<Result<_, _>>().map_err(DbError::from)?)
    }

    async fn one<T: DeserializeOwned>(&self, what: &str, sql: &str, arguments: &[Option<&str>]) -> Managed<T> {
        self.select(sql, arguments).await?.pop().ok_or_else(|| ManageError::Missing(format!("there is no such {what}")))
    }

    async fn page<T: DeserializeOwned>(
        &self,
        sql: &str,
        argument: Option<&str>,
        window: Window<'_>,
    ) -> Managed<Vec<T>> {
        self.select(
            &format!("select * from ({sql}) listed where id > $3 order by id limit {}", window.size),
            &[argument, Some(window.after)],
        )
        .await
    }

    /// For a call that returns whether it found anything.
    async fn remove(&self, what: &str, call: &str, arguments: &[Option<&str>]) -> Managed<()> {
        self.one::<serde::de::IgnoredAny>(
            what,
            &format!("select from ({call} offset 0) call (found) where found"),
            arguments,
        )
        .await
        .map(drop)
    }

    async fn call(&self, call: &str, arguments: &[Option<&str>]) -> Managed<()> {
        self.select::<serde::de::IgnoredAny>(&format!("select from {call}"), arguments).await.map(drop)
    }

    pub async fn users(&self, window: Window<'_>) -> Managed<Vec<User>> {
        self.page("select * from rowcast.users where tenant = $1", None, window).await
    }

    pub async fn user(&self, id: &UserId) -> Managed<User> {
        self.one("user", "select * from rowcast.users where tenant = $1 and id = $2", &[Some(id)]).await
    }

    pub async fn put_user(&self, id: &UserId, settings: &UserSettings) -> Managed<User> {
        let call = format!("rowcast.put_user($1, $2, $3, $4, {})", settings.superuser);
        self.call(&call, &[Some(id), settings.display_name.as_deref(), settings.email.as_deref()]).await?;
        self.user(id).await
    }

    pub async fn remove_user(&self, id: &UserId) -> Managed<()> {
        self.remove("user", "select rowcast.remove_user($1, $2)", &[Some(id)]).await
    }

    pub async fn end_sessions(&self, id: &UserId) -> Managed<()> {
        self.user(id).await?;
        self.call("rowcast.end_sessions($1, $2)", &[Some(id)]).await
    }

    pub async fn remove_tenant(&self) -> Managed<()> {
        self.remove("tenant", "select rowcast.remove_tenant($1)", &[]).await
    }

    pub async fn groups(&self, window: Window<'_>) -> Managed<Vec<Named>> {
        self.page("select distinct group_id as id from rowcast.members where tenant = $1", None, window).await
    }

    pub async fn members(&self, group: &str, window: Window<'_>) -> Managed<Vec<Named>> {
        self.page("select user_id as id from rowcast.members where tenant = $1 and group_id = $2", Some(group), window)
            .await
    }

    pub async fn add_member(&self, group: &str, user: &UserId) -> Managed<()> {
        self.call("rowcast.add_member($1, $2, $3)", &[Some(group), Some(user)]).await
    }

    pub async fn remove_member(&self, group: &str, user: &UserId) -> Managed<()> {
        self.remove("member", "select rowcast.remove_member($1, $2, $3)", &[Some(group), Some(user)]).await
    }

    const GRANTS: &'static str = "select *, is_suspended as suspended, coalesce(resource || coalesce('/' || record, ''), '*') as target from rowcast.live_grants where tenant = $1";

    pub async fn grants(&self, subject: Option<&Subject>, window: Window<'_>) -> Managed<Vec<Grant>> {
        self.page(&format!("{} and ($2 is null or subject = $2)", Self::GRANTS), subject.map(Subject::as_str), window)
            .await
    }

    pub async fn grant(&self, id: &GrantId) -> Managed<Grant> {
        self.one("grant", &format!("{} and id = $2", Self::GRANTS), &[Some(id)]).await
    }

    /// Unlike SQL, this can compile the filter, and so refuses one that is broken.
    pub async fn add_grant(&self, rules: &Rules, subject: &Subject, permission: &Permission) -> Managed<Grant> {
        let Permission { target, effect, capability, filter } = permission;
        let resource = target.split('/').next().filter(|name| *name != "*").map(Into::into);
        let draft = grant::Grant {
            id: GrantId::default(),
            subject: subject.clone(),
            resource,
            record: None,
            effect: *effect,
            capability: *capability,
            filter: filter.as_deref().map(Into::into),
        };
        if let Some(fault) = rules.filter_fault(&draft) {
            return Err(ManageError::Misuse(fault.to_string()));
        }
        let sql = format!("select rowcast.{}($1, $2, $3, $4, $5) as id", effect.as_str());
        let made: Named = self
            .one("grant", &sql, &[Some(subject), Some(target), Some(capability.as_str()), filter.as_deref()])
            .await?;
        self.grant(&made.id.into()).await
    }

    /// An empty tenant, which no real one can be, stands for any.
    pub async fn revoke_grant(&self, id: &GrantId) -> Managed<()> {
        self.remove(
            "grant",
            "select rowcast.revoke(id) from rowcast.grants where id = $2 and $1 in (tenant, '')",
            &[Some(id)],
        )
        .await
    }

    /// Lifts the suspension of these grants, or of all, and returns them. An empty tenant stands for any.
    pub async fn resume_grants(&self, ids: &[GrantId], resource: Option<&str>) -> Managed<Vec<Named>> {
        let sql = "select id from (
                       select id from rowcast.live_grants
                       where is_suspended and $1 in (tenant, '') and ($2 is null or resource = $2) and ($3 is null or $3::jsonb ? id)
                       order by id offset 0) suspended
                   where rowcast.resume(id)";
        let ids = if ids.is_empty() { None } else { Some(serde_json::json!(ids).to_string()) };
        self.select(sql, &[resource, ids.as_deref()]).await
    }

    pub async fn tokens(&self, user: Option<&UserId>, window: Window<'_>) -> Managed<Vec<Token>> {
        let sql = format!(
            "select id, user_id as \"user\", name, {} as created_at, {} as expires_at, {} as last_used_at
             from rowcast.tokens left join rowcast.token_uses on token_id = id where tenant = $1 and ($2 is null or user_id = $2)",
            utc("created_at"),
            utc("expires_at"),
            utc("used_at")
        );
        self.page(&sql, user.map(UserId::as_str), window).await
    }

    pub async fn owns_token(&self, user: &UserId, token: &TokenId) -> Managed<bool> {
        let sql = "select id from rowcast.tokens where tenant = $1 and user_id = $2 and id = $3";
        Ok(!self.select::<Named>(sql, &[Some(user), Some(token)]).await?.is_empty())
    }

    /// The token and its grants are made together or not at all.
    pub async fn create_token(
        &self,
        rules: &Rules,
        user: &UserId,
        name: &str,
        expires_at: Option<jiff::Timestamp>,
        permissions: &[Permission],
    ) -> Managed<Secret> {
        self.client.batch_execute("begin").await.map_err(DbError::from)?;
        let expires_at = expires_at.map(|time| time.to_string());
        let made: Secret = self
            .one(
                "token",
                "select * from rowcast.create_token($1, $2, $3, $4::timestamptz)",
                &[Some(user), Some(name), expires_at.as_deref()],
            )
            .await?;
        for permission in permissions {
            self.add_grant(rules, &Subject::token(&made.id.as_str().into()), permission).await?;
        }
        self.client.batch_execute("commit").await.map_err(DbError::from)?;
        Ok(made)
    }

    /// As in [`Self::revoke_grant`], an empty tenant stands for any.
    pub async fn revoke_token(&self, user: Option<&UserId>, id: &TokenId) -> Managed<()> {
        let call = "select rowcast.revoke_token(id) from rowcast.tokens where id = $3 and $1 in (tenant, '') and ($2 is null or user_id = $2)";
        self.remove("token", call, &[user.map(UserId::as_str), Some(id)]).await
    }

    pub async fn create_service_key(&self, name: &str) -> Managed<Secret> {
        self.one("key", "select * from rowcast.create_service_key($2)", &[Some(name)]).await
    }

    pub async fn service_keys(&self) -> Managed<Vec<ServiceKey>> {
        self.select(
            &format!("select id, name, {} as created_at from rowcast.service_keys order by 3", utc("created_at")),
            &[],
        )
        .await
    }

    pub async fn revoke_service_key(&self, id: &str) -> Managed<()> {
        self.remove("service key", "select rowcast.revoke_service_key($2)", &[Some(id)]).await
    }
}
