//! Changing the installation in one transaction, one command at a time.

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use tokio_postgres::Client;

use crate::db::{DbError, ErrorKind, Lock};

pub async fn exclusively<T>(client: &Client, change: impl AsyncFn() -> Result<T>) -> Result<T> {
    // Writers queue behind a waiting `create trigger`, so it waits only briefly, and tries again.
    // Compiling the queries of the catalogs would take seconds, with those locks held.
    let begin = format!(
        "begin isolation level read committed; select pg_advisory_xact_lock({});
         set local lock_timeout = '300ms'; set local jit = off",
        Lock::Migrate
    );
    let is_contended = |error: &anyhow::Error| {
        let kind = error.downcast_ref::<DbError>().map(DbError::kind);
        matches!(kind, Some(ErrorKind::LockTimeout | ErrorKind::Conflict))
    };
    let attempt = || async {
        client.batch_execute(&begin).await?;
        let outcome = change().await;
        client.batch_execute(if outcome.is_ok() { "commit" } else { "rollback" }).await?;
        outcome
    };
    let retries = attempt.retry(ConstantBuilder::new().with_max_times(45)).when(is_contended);
    retries.notify(|_, _| tracing::warn!("waiting for a transaction that holds one of the tables")).await
}
