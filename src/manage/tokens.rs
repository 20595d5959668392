//! Personal access tokens and service keys.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Result;
use super::grants::Permission;
use super::manager::{Manager, Named, PageRange};
use crate::access::Rules;
use crate::db::DbError;
use crate::model::{Subject, TokenId, UserId};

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

fn utc(column: &str) -> String {
    format!("to_char({column} at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"')")
}

impl Manager<'_> {
    pub async fn tokens(&self, user: Option<&UserId>, range: PageRange<'_>) -> Result<Vec<Token>> {
        let sql = format!(
            "select id, user_id as \"user\", name, {} as created_at, {} as expires_at, {} as last_used_at
             from rowcast.tokens left join rowcast.token_uses on token_id = id where tenant = $1 and ($2 is null or user_id = $2)",
            utc("created_at"),
            utc("expires_at"),
            utc("used_at")
        );
        self.page(&sql, user.map(UserId::as_str), range).await
    }

    pub async fn owns_token(&self, user: &UserId, token: &TokenId) -> Result<bool> {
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
    ) -> Result<Secret> {
        self.client.batch_execute("begin").await.map_err(DbError::from)?;
        let expires_at = expires_at.map(|time| time.to_string());
        let created: Secret = self
            .one(
                "token",
                "select * from rowcast.create_token($1, $2, $3, $4::timestamptz)",
                &[Some(user), Some(name), expires_at.as_deref()],
            )
            .await?;
        for permission in permissions {
            self.add_grant(rules, &Subject::token(&created.id.as_str().into()), permission).await?;
        }
        self.client.batch_execute("commit").await.map_err(DbError::from)?;
        Ok(created)
    }

    /// As in [`Self::revoke_grant`], an empty tenant stands for any.
    pub async fn revoke_token(&self, user: Option<&UserId>, id: &TokenId) -> Result<()> {
        let call = "select rowcast.revoke_token(id) from rowcast.tokens where id = $3 and $1 in (tenant, '') and ($2 is null or user_id = $2)";
        self.remove("token", call, &[user.map(UserId::as_str), Some(id)]).await
    }

    pub async fn create_service_key(&self, name: &str) -> Result<Secret> {
        self.one("key", "select * from rowcast.create_service_key($2)", &[Some(name)]).await
    }

    pub async fn service_keys(&self) -> Result<Vec<ServiceKey>> {
        self.select(
            &format!(
                "select id, name, {} as created_at from rowcast.service_keys order by created_at",
                utc("created_at")
            ),
            &[],
        )
        .await
    }

    pub async fn revoke_service_key(&self, id: &str) -> Result<()> {
        self.remove("service key", "select rowcast.revoke_service_key($2)", &[Some(id)]).await
    }
}
