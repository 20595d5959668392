//! The triggers on the application's tables. None names a column, so none blocks a migration.

use anyhow::Result;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::shape::{ROW_TRIGGER, Shape, TRUNCATE_TRIGGER, WATCH_TRIGGER};
use crate::db::literal;

/// Why a table has triggers. It may have both sets.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Resource,
    Directory,
}

/// Statements that add what the table lacks.
pub fn mend(shape: &Shape, role: Role) -> Vec<String> {
    let (on_row, on_truncate, capture) = match role {
        Role::Resource => (ROW_TRIGGER, TRUNCATE_TRIGGER, "capture"),
        Role::Directory => (WATCH_TRIGGER, "rowcast_watch_truncate", "capture_watched"),
    };
    let mut wanted = Vec::new();
    // Partitions inherit row triggers, but not statement triggers.
    if !shape.parts.iter().all(|part| part.has(on_row)) {
        wanted.push((&shape.parts[0], on_row, "after insert or update or delete", "row", capture));
    }
    for part in &shape.parts {
        let mut own = vec![(on_truncate, "after truncate", capture)];
        if part.kind == 'p' && role == Role::Resource {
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

/// Statements that drop Rowcast's triggers from every table but the resources' and the directory's.
pub async fn strays(client: &Client, resources: &[Shape], watched: &[Shape]) -> Result<Vec<String>> {
    let parts =
        |shapes: &[Shape]| -> Vec<u32> { shapes.iter().flat_map(|shape| &shape.parts).map(|part| part.oid).collect() };
    let sql = "select format('drop trigger %I on %s;', tgname, tgrelid::regclass)
               from pg_trigger join pg_proc p on p.oid = tgfoid
               where p.pronamespace = to_regnamespace('rowcast') and starts_with(tgname, 'rowcast_') and tgparentid = 0
                   and tgrelid <> all (case when proname = 'capture_watched' then $2 else $1 end)";
    let rows =
        client.query_typed(sql, &[(&parts(resources), Type::OID_ARRAY), (&parts(watched), Type::OID_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
