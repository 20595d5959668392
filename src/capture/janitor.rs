//! Cleans up outbox rows that have been sequenced, and log pages past their retention.

use std::convert::Infallible;
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::db::{Database, DbError};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(database: &Database, retention: Duration) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = clean(database, retention).await {
            tracing::warn!(%error, "could not clean up; will try again");
        }
    }
}

async fn clean(database: &Database, retention: Duration) -> Result<(), DbError> {
    let seconds = retention.as_secs_f64();
    while database.query("select rowcast.clean_up($1)", &[(&seconds, Type::FLOAT8)]).await?.iter().any(|row| row.get(0))
    {
    }
    Ok(())
}
