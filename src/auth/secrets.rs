//! Personal access tokens and service keys, of which the database has only digests.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use moka::sync::Cache;
use tokio_postgres::types::Type;

use super::caller::{Caller, TokenKind};
use super::error::AuthError;
use crate::access::{Credential, Identity};
use crate::db::{Database, DbError};

pub const TOKEN_PREFIX: &str = "rcp_";
pub const SERVICE_KEY_PREFIX: &str = "rcs_";

/// A token is looked up, and its use recorded, this often. Its owner never changes, and revocation
/// and expiry are checked with its rights, on every request.
const LOOKUP_PERIOD: Duration = Duration::from_secs(60);

pub struct Secrets {
    database: Database,
    identities: Cache<Vec<u8>, Identity>,
}

fn digest_of(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

fn identity(row: &tokio_postgres::Row) -> Identity {
    Identity { tenant: row.get("tenant"), user: row.get("user_id"), token: Some(row.get("id")) }
}

/// Finds a token by its id or its secret, without counting that as a use.
pub async fn token_identity(database: &Database, id_or_secret: &str) -> Result<Option<Identity>, DbError> {
    // A secret goes to the database only as its digest.
    let id = if id_or_secret.starts_with(TOKEN_PREFIX) { None } else { Some(id_or_secret) };
    let sql = "select tenant, user_id, id from rowcast.tokens where id = $1 or digest = $2";
    Ok(database.query(sql, &[(&id, Type::TEXT), (&digest_of(id_or_secret), Type::BYTEA)]).await?.first().map(identity))
}

impl Secrets {
    pub fn new(database: Database) -> Self {
        Self { database, identities: Cache::builder().max_capacity(100_000).time_to_live(LOOKUP_PERIOD).build() }
    }

    pub async fn check_personal_token(&self, secret: &str) -> Result<Caller, AuthError> {
        let digest = digest_of(secret);
        let identity = match self.identities.get(&digest) {
            Some(identity) => identity,
            None => {
                let sql = "with token as (select * from rowcast.tokens where digest = $1),
                           used as (insert into rowcast.token_uses select id, now() from token where (expires_at <= now()) is not true
                                    on conflict (token_id) do update set used_at = excluded.used_at)
                           select tenant, user_id, id from token";
                let found = self.database.query(sql, &[(&digest, Type::BYTEA)]).await?.first().map(identity);
                let identity =
                    found.ok_or_else(|| AuthError::invalid("the personal access token is unknown or was revoked"))?;
                self.identities.insert(digest, identity.clone());
                identity
            }
        };
        Ok(Caller { identity, credential: Credential::Stored, kind: TokenKind::Personal })
    }

    pub async fn check_service_key(&self, secret: &str) -> Result<(), AuthError> {
        let rows = self
            .database
            .query("select from rowcast.service_keys where digest = $1", &[(&digest_of(secret), Type::BYTEA)])
            .await?;
        if rows.is_empty() {
            return Err(AuthError::invalid("the service key is unknown or was revoked"));
        }
        Ok(())
    }
}
