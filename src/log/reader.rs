//! Reading one tenant's log from a cursor, for a stream that is behind.

use std::sync::Arc;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::codec;
use crate::db::{Database, DbError};
use crate::model::TenantId;
use crate::model::entry::Entry;

/// About as much as a stream takes at once: consecutive entries, which begin at or before `after + 1`.
/// `None` if the log no longer holds that entry.
pub async fn read(
    database: &Database,
    epoch: Uuid,
    tenant: &TenantId,
    after: i64,
) -> Result<Option<Vec<Arc<Entry>>>, DbError> {
    let sql = "select page, first_sequence, last_sequence from (
                   select *, sum(octet_length(page)) over (order by last_sequence) - octet_length(page) as bytes_before
                   from rowcast.log where tenant = $1 and last_sequence > $2 order by last_sequence limit 512) pages
               where bytes_before < 256000 and exists (select from rowcast.epoch where id = $3) order by last_sequence";
    let rows =
        database.query(sql, &[(tenant, Type::TEXT), (&after, Type::INT8), (&epoch.to_string(), Type::TEXT)]).await?;
    let mut entries: Vec<Arc<Entry>> = Vec::new();
    for page in rows.iter().map(codec::decode_row) {
        let next = entries.last().map_or(after, |last| last.sequence) + 1;
        if page.first().is_none_or(|first| first.sequence > next) {
            break;
        }
        entries.extend(page);
    }
    Ok(if entries.is_empty() { None } else { Some(entries) })
}
