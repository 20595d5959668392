//! The pool that serves requests. It keeps no session state, so it works behind PgBouncer.

use std::time::Duration;

use anyhow::Context;
use deadpool_postgres::{Manager, Object, Pool, Runtime};
use secrecy::ExposeSecret;
use tokio_postgres::Client;

use super::error::DbError;
use super::target::Target;
use crate::model::config;

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    /// For sessions that listen or hold locks.
    pub direct: Target,
}

impl Database {
    pub fn new(settings: &config::Database) -> anyhow::Result<Self> {
        let url =
            settings.url.as_ref().context("no database: set database.url in the file, or ROWCAST_DATABASE_URL")?;
        let pooled = Target::parse(url.expose_secret())?;
        let direct = match &settings.direct_url {
            Some(url) => Target::parse(url.expose_secret()).context("in database.direct_url")?,
            None => pooled.clone(),
        };
        let pool = Pool::builder(Manager::new(pooled.config, pooled.tls))
            .max_size(settings.pool_size.get() as usize)
            .wait_timeout(Some(Duration::from_secs(10)))
            .create_timeout(Some(Duration::from_secs(5)))
            .runtime(Runtime::Tokio1)
            .build()?;
        Ok(Self { pool, direct })
    }

    /// A connection for one job, which ends with [`Lease::release`].
    pub async fn lease(&self) -> Result<Lease, DbError> {
        Ok(Lease(Some(self.pool.get().await?)))
    }

    /// One statement on its own.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[(&(dyn tokio_postgres::types::ToSql + Sync), tokio_postgres::types::Type)],
    ) -> Result<Vec<tokio_postgres::Row>, DbError> {
        let lease = self.lease().await?;
        let rows = lease.query_typed(sql, parameters).await;
        lease.release();
        Ok(rows?)
    }

    pub fn pool_status(&self) -> deadpool_postgres::Status {
        self.pool.status()
    }

    /// After a lost connection, the idle ones may be dead too without knowing it.
    pub fn drop_idle_connections(&self) {
        self.pool.retain(|_, _| false);
    }
}

/// A pooled connection whose holder sends `begin` and `commit` itself, pipelined with its work.
/// Dropped unreleased, it is rolled back before anyone else gets it.
pub struct Lease(Option<Object>);

impl Lease {
    /// Hands back a connection that is known to be outside a transaction.
    pub fn release(mut self) {
        self.0.take();
    }

    pub async fn commit(self) -> Result<(), DbError> {
        self.batch_execute("commit").await?;
        self.release();
        Ok(())
    }
}

impl std::ops::Deref for Lease {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.0.as_ref().expect("held until released")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(connection), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) else { return };
        runtime.spawn(async move {
            // A connection that cannot roll back is closed, and not returned to the pool.
            let rollback = tokio::time::timeout(Duration::from_secs(2), connection.batch_execute("rollback")).await;
            if !matches!(rollback, Ok(Ok(()))) {
                drop(Object::take(connection));
            }
        });
    }
}
