//! From what a JWT or the application says, to a user of a tenant.

use anyhow::{Context, ensure};
use tokio_postgres::types::Type;

use super::error::AuthError;
use crate::access::{Identity, Resolver};
use crate::db::Database;
use crate::filter::{Filter, Vocabulary};
use crate::model::row::{Row, member, plain_text};
use crate::model::{TenantId, Text, UserId, config};

pub struct ClaimMapping {
    database: Database,
    subject: String,
    /// `None` takes it from the user's one membership.
    tenant: Option<String>,
    require: Option<Filter>,
}

impl ClaimMapping {
    pub fn for_jwts(settings: &config::Auth, database: Database) -> anyhow::Result<Self> {
        ensure!(
            !settings.tenant_from_membership || settings.require.is_some(),
            "auth.tenant_from_membership needs auth.require, or any token that the application signs with this key \
             could pass for a user's; if it signs no other kind, set require = \"true\""
        );
        let tenant = if settings.tenant_from_membership { None } else { Some(&settings.tenant_claim) };
        Self::new(database, &settings.subject_claim, tenant, settings.require.as_deref()).context("auth.require")
    }

    pub fn for_replies(settings: &config::Forward, database: Database) -> anyhow::Result<Self> {
        let tenant = if settings.tenant_from_membership { None } else { Some(&settings.tenant_claim) };
        Self::new(database, &settings.subject_claim, tenant, settings.require.as_deref())
            .context("auth.forward.require")
    }

    fn new(database: Database, subject: &str, tenant: Option<&String>, require: Option<&str>) -> anyhow::Result<Self> {
        let require = require.map(|source| Filter::compile(source, Vocabulary::Claims)).transpose()?;
        ensure!(!require.as_ref().is_some_and(Filter::uses_subject), "it is asked before there is a `subject`");
        Ok(Self { database, subject: subject.into(), tenant: tenant.cloned(), require })
    }

    pub async fn identity(&self, claims: &Row) -> Result<Identity, AuthError> {
        if self.require.as_ref().is_some_and(|filter| filter.matches(claims, &Row::default()) != Some(true)) {
            return Err(AuthError::invalid("the token is not of the kind that `require` asks for"));
        }
        let user = UserId::from(claim_as_id(claims, &self.subject)?);
        let tenant = match &self.tenant {
            Some(name) => claim_as_id(claims, name)?.into(),
            None => self.only_tenant(&user).await?,
        };
        Ok(Identity { tenant, user, token: None })
    }

    async fn only_tenant(&self, user: &UserId) -> Result<TenantId, AuthError> {
        Resolver::await_directory(&self.database).await?;
        let sql = "select tenant from rowcast.users where id = $1 limit 2";
        match self.database.query(sql, &[(&user, Type::TEXT)]).await?.as_slice() {
            [only] => Ok(only.get("tenant")),
            [] => Err(AuthError::invalid("the token's user is in no tenant")),
            _ => Err(AuthError::invalid("the token's user is in several tenants, and the token does not say which")),
        }
    }
}

/// `name` is a claim's own, or else a path such as `user.id`.
fn claim_as_id(claims: &Row, name: &str) -> Result<Text, AuthError> {
    let mut path = name.split('.');
    let json = claims.get(name).or_else(|| path.next().and_then(|first| path.try_fold(claims.get(first)?, member)));
    let json =
        json.filter(|json| json.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit()));
    let text = json.and_then(plain_text).filter(|text| !text.is_empty() && !text.contains('\0'));
    text.map(Text::from)
        .ok_or_else(|| AuthError::Invalid(format!("the token has no `{name}` claim that is a string or a number")))
}
