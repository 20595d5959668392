//! From an identity to its rights, through a cache that the asker's own snapshot vouches for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Client;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::generation::Generation;
use super::principal::{Identity, Principal};
use super::rules::Rules;
use crate::db::{Database, DbError};
use crate::metrics::METRICS;
use crate::model::TenantId;

/// Longer than any takeover of the sequencer.
const LONGEST_WAIT: Duration = Duration::from_secs(16);

#[derive(Clone)]
pub struct Resolver {
    cache: moka::sync::Cache<Identity, CachedRights>,
}

/// Nothing invalidates an entry, so no load can race an invalidation: each use sends the version
/// along, and the database answers with fresh rights unless that version still holds.
#[derive(Clone)]
struct CachedRights {
    epoch: Uuid,
    catalog_version: i64,
    access_version: i64,
    principal: Arc<Principal>,
}

pub struct Resolution {
    pub principal: Arc<Principal>,
    /// The tenant's newest sequence.
    pub head: i64,
    pub access_version: i64,
    /// Transactions that changed the tenant's access and are not sequenced yet.
    pub pending: Vec<String>,
    /// The principal already shows one of them.
    pub is_ahead: bool,
    /// Unsequenced transactions that changed the directory's tables, and so perhaps these rights.
    pub pending_directory: Vec<String>,
    pub can_resume: bool,
}

impl Default for Resolver {
    fn default() -> Self {
        let cache = moka::sync::Cache::builder().max_capacity(500_000).time_to_idle(Duration::from_secs(600));
        Self { cache: cache.weigher(|_, cached: &CachedRights| 4 + cached.principal.grants.len() as u32).build() }
    }
}

impl Resolver {
    /// One statement. `None` if the database has moved on from `generation`.
    pub async fn resolve(
        &self,
        client: &Client,
        generation: &Generation,
        identity: &Identity,
        resume_after: Option<i64>,
    ) -> Result<Option<Resolution>, DbError> {
        let cached = self
            .cache
            .get(identity)
            .filter(|cached| cached.epoch == generation.epoch && cached.catalog_version == generation.rules.version);
        let epoch = generation.epoch.to_string();
        let row = client
            .query_typed_one(
                "select * from rowcast.resolve($1, $2, $3, $4, $5, $6)",
                &[
                    (&identity.tenant, Type::TEXT),
                    (&identity.user, Type::TEXT),
                    (&identity.token, Type::TEXT),
                    (&epoch, Type::TEXT),
                    (&cached.as_ref().map(|cached| cached.access_version), Type::INT8),
                    (&resume_after, Type::INT8),
                ],
            )
            .await?;
        if row.get::<_, Option<&str>>("epoch") != Some(&epoch)
            || row.get::<_, Option<i64>>("catalog_version") != Some(generation.rules.version)
        {
            return Ok(None);
        }
        let (access_version, pending): (i64, Vec<String>) = (row.get("version"), row.get("pending"));
        let principal = match (row.get::<_, Option<&str>>("rights"), cached) {
            (None, Some(cached)) => {
                METRICS.resolver_hits.inc();
                cached.principal
            }
            (rights, _) => {
                METRICS.resolver_misses.inc();
                let principal = Arc::new(Principal::new(
                    &generation.rules,
                    identity.clone(),
                    serde_json::from_str(rights.unwrap_or_default())?,
                ));
                if pending.is_empty() {
                    let cached = CachedRights {
                        epoch: generation.epoch,
                        catalog_version: generation.rules.version,
                        access_version,
                        principal: principal.clone(),
                    };
                    self.cache.insert(identity.clone(), cached);
                }
                principal
            }
        };
        Ok(Some(Resolution {
            principal,
            head: row.get("head"),
            access_version,
            pending,
            is_ahead: row.get("is_ahead"),
            pending_directory: row.get("pending_directory"),
            can_resume: row.get("can_resume"),
        }))
    }

    /// The rights in the tables, for those who have no generation: `explain` works with no gateway running.
    pub async fn load(client: &Client, rules: &Rules, identity: &Identity) -> Result<Principal, DbError> {
        let Identity { tenant, user, token } = identity;
        let sql = "select rights from rowcast.resolve($1, $2, $3, null, null, null)";
        let row =
            client.query_typed_one(sql, &[(&tenant, Type::TEXT), (&user, Type::TEXT), (&token, Type::TEXT)]).await?;
        Ok(Principal::new(rules, identity.clone(), serde_json::from_str(row.get("rights"))?))
    }

    /// The tenant's access version, if these transactions have been sequenced.
    pub async fn version_after(
        client: &Client,
        tenant: &TenantId,
        transactions: &[String],
    ) -> Result<Option<i64>, DbError> {
        let sql = "select (select * from rowcast.access_version($1)) as version from rowcast.latest_batch
                   where not exists (select from unnest($2) x where not pg_visible_in_snapshot(x::xid8, position))";
        Ok(client
            .query_typed_opt(sql, &[(&tenant, Type::TEXT), (&transactions, Type::TEXT_ARRAY)])
            .await?
            .map(|row| row.get("version")))
    }

    /// Waits until the directory shows all that has committed so far.
    pub async fn await_directory(database: &Database) -> Result<(), DbError> {
        for row in database.query("select rowcast.pending_directory(null) as pending", &[]).await? {
            let pending: Vec<String> = row.get("pending");
            if !pending.is_empty() {
                Self::await_sequenced(database, &TenantId::default(), &pending, &mut SequencerWait::default()).await?;
            }
        }
        Ok(())
    }

    /// Waits for [`Self::version_after`], holding no connection in between.
    pub async fn await_sequenced(
        database: &Database,
        tenant: &TenantId,
        transactions: &[String],
        wait: &mut SequencerWait,
    ) -> Result<i64, DbError> {
        loop {
            wait.pause().await?;
            let lease = database.lease().await?;
            let version = Self::version_after(&lease, tenant, transactions).await?;
            lease.release();
            if let Some(version) = version {
                return Ok(version);
            }
        }
    }
}

/// Growing pauses, while the sequencer catches up with something that a request has seen.
pub struct SequencerWait {
    started: Instant,
}

impl Default for SequencerWait {
    fn default() -> Self {
        Self { started: Instant::now() }
    }
}

impl SequencerWait {
    pub async fn pause(&mut self) -> Result<(), DbError> {
        let waited = self.started.elapsed();
        if waited > LONGEST_WAIT {
            return Err(DbError::Behind);
        }
        tokio::time::sleep((waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(250))).await;
        Ok(())
    }
}
