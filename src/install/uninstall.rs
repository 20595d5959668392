//! Taking Rowcast out of a database, and nothing of the application's with it.

use anyhow::{Result, ensure};
use tokio_postgres::Client;

use super::definition::schema_version;
use super::lock::exclusively;
use crate::db::DbError;
use crate::schema::triggers;

/// False if there was nothing to remove.
pub async fn uninstall(client: &Client) -> Result<bool> {
    exclusively(client, async || {
        if schema_version(client).await? == 0 {
            return Ok(false);
        }
        client.batch_execute(&triggers::strays(client, &[]).await?.concat()).await.map_err(DbError::from)?;
        let rows = client.query_typed(include_str!("../../sql/queries/dependents.sql"), &[]).await?;
        let dependents: Vec<&str> = rows.iter().map(|row| row.get("dependent")).collect();
        ensure!(
            dependents.is_empty(),
            "these use the rowcast schema, so drop or change them first: {}",
            dependents.join("; ")
        );
        client.batch_execute("drop schema rowcast cascade").await.map_err(DbError::from)?;
        Ok(true)
    })
    .await
}
