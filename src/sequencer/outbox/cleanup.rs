//! Deletes outbox rows that have been sequenced, and log pages past their retention.

use std::convert::Infallible;
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::db::{Database, DbError};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(database: &Database, retention: Duration, rows_at_once: usize) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = clean(database, retention, rows_at_once).await {
            tracing::warn!(%error, "could not clean up; will try again");
        }
    }
}

async fn clean(database: &Database, retention: Duration, rows_at_once: usize) -> Result<(), DbError> {
    let (seconds, most) = (retention.as_secs_f64(), rows_at_once as i32);
    loop {
        let sql = "select rowcast.clean_up($1, $2) as has_more";
        let rows = database.query(sql, &[(&seconds, Type::FLOAT8), (&most, Type::INT4)]).await?;
        if !rows.iter().any(|row| row.get("has_more")) {
            return Ok(());
        }
    }
}
