//! The triggers on the application's tables. None names a column, so none blocks a migration.

use anyhow::Result;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::shape::Shape;
use crate::db::literal;

pub const ROW_TRIGGER: &str = "rowcast_capture";
pub const TRUNCATE_TRIGGER: &str = "rowcast_truncate";

/// Statements that add what the table lacks.
pub fn mend(shape: &Shape) -> Vec<String> {
    let root = &shape.parts[0];
    let mut wanted = Vec::new();
    // Partitions inherit row triggers, but not statement triggers.
    if !shape.parts.iter().all(|part| part.has(ROW_TRIGGER)) {
        wanted.push((root, ROW_TRIGGER, "after insert or update or delete", "row", "capture"));
    }
    for part in &shape.parts {
        let mut own = vec![(TRUNCATE_TRIGGER, "after truncate", "capture")];
        if part.kind == 'p' {
            own.extend([
                ("rowcast_update_begins", "before update", "mark_update"),
                ("rowcast_update_ends", "after update", "mark_update"),
            ]);
        }
        let lacking = own.into_iter().filter(|(name, ..)| !part.has(name));
        wanted.extend(lacking.map(|(name, events, function)| (part, name, events, "statement", function)));
    }
    let source = literal(&shape.name);
    let statements = wanted.into_iter().flat_map(|(part, name, events, level, function)| {
        let table = &part.name;
        [
            format!("create or replace trigger {name} {events} on {table} for each {level} execute function rowcast.{function}({source});"),
            // Otherwise `session_replication_role = replica` would skip it.
            format!("alter table {table} enable always trigger {name};"),
        ]
    });
    statements.collect()
}

/// Statements that drop Rowcast's triggers from every table but these.
pub async fn strays(client: &Client, shapes: &[Shape]) -> Result<Vec<String>> {
    let kept: Vec<u32> = shapes.iter().flat_map(|shape| &shape.parts).map(|part| part.oid).collect();
    let sql = "select format('drop trigger %I on %s;', tgname, tgrelid::regclass) from pg_trigger join pg_proc p on p.oid = tgfoid
               where p.pronamespace = to_regnamespace('rowcast') and starts_with(tgname, 'rowcast_') and tgparentid = 0 and tgrelid <> all ($1)";
    Ok(client.query_typed(sql, &[(&kept, Type::OID_ARRAY)]).await?.iter().map(|row| row.get(0)).collect())
}
