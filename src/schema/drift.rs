//! What has happened to a table that its triggers could not report, found by comparing two of its shapes.

use std::collections::BTreeMap;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::fit::Fitted;
use super::shape::{Attribute, Part, Shape};
use super::triggers::{Watched, is_directory_trigger, is_truncate_trigger};
use crate::db::{DbError, literal};
use crate::model::catalog::Catalog;

pub const BASELINES: &str = "select source, shape from rowcast.shapes";

/// From the least to the most that is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    None,
    /// Rows may have changed or come. Streams are reset.
    Values,
    /// Some may have gone, too. The allows on records that are no longer there are suspended.
    Rows,
    /// Any id may now be another record's. Every allow on a record is suspended.
    Identity,
}

impl Drift {
    pub fn suspends_every_allow(self) -> bool {
        self == Self::Identity
    }

    /// The statement that records it, and whether the table is watched, if that is known. A table that begins or
    /// ceases to be watched always drifts in identity.
    pub fn sql(self, resource: &str, is_watched: Option<bool>) -> String {
        let word = match self {
            Self::None => "none",
            Self::Values => "values",
            Self::Rows => "rows",
            Self::Identity => "identity",
        };
        let is_watched = is_watched.map_or("null".into(), |is_watched| is_watched.to_string());
        format!("select rowcast.note_drift({}, '{word}', {is_watched});", literal(resource))
    }
}

/// The statement that records that any id in the directory's table of users may now be another person's.
pub fn replaced_users_sql(table: &str) -> String {
    format!("select rowcast.note_replaced_users({});", literal(table))
}

/// The shapes as they were last seen, by resource or by the directory's table.
pub async fn load_baselines(client: &Client, sql: &str) -> Result<BTreeMap<String, Shape>, DbError> {
    let rows = client.query_typed(sql, &[]).await?;
    rows.iter().map(|row| Ok((row.get("source"), serde_json::from_str(row.get("shape"))?))).collect()
}

/// Records how each table has drifted from its baseline, and makes its present shape the baseline.
pub async fn record(client: &Client, defined: &Catalog, fitted: &Fitted) -> Result<(), DbError> {
    let baselines = load_baselines(client, BASELINES).await?;
    let mut statements = String::new();
    for watched in Watched::with_baselines(defined) {
        let name = watched.name();
        let (baseline, shape) = (baselines.get(name), fitted.shapes.get(name));
        let drift = match baseline.zip(shape) {
            Some((baseline, shape)) => between(client, watched, baseline, shape).await?,
            None => Drift::None,
        };
        match watched {
            Watched::Resource(_) => statements += &drift.sql(name, Some(fitted.watched.contains(name))),
            Watched::Directory(_) if drift == Drift::Identity => statements += &replaced_users_sql(name),
            Watched::Directory(_) => {}
        }
        if let Some(shape) = shape.filter(|shape| baseline != Some(shape)) {
            statements += &format!(
                "insert into rowcast.shapes values ({}, {}) on conflict (source) do update set shape = excluded.shape;",
                literal(name),
                literal(&serde_json::to_string(shape)?)
            );
        }
    }
    Ok(client.batch_execute(&statements).await?)
}

pub async fn between(client: &Client, watched: Watched<'_>, old: &Shape, new: &Shape) -> Result<Drift, DbError> {
    let of_kept_parts = compare(watched, old, new);
    if of_kept_parts == Drift::Identity {
        return Ok(Drift::Identity);
    }
    let mut has_lost_rows = of_kept_parts == Drift::Rows;
    for part in old.parts.iter().filter(|part| same_part(new, part).is_none()) {
        has_lost_rows |= may_hold_rows(client, part, None).await?;
    }
    let mut has_gained_rows = false;
    for part in new.parts.iter().filter(|part| same_part(old, part).is_none()) {
        // A table's first file has the table's own OID, so another may be from a truncate.
        has_lost_rows |= part.kind == 'r' && part.file != part.oid && !reports_truncates(part);
        // One made as a partition has had the trigger all along, but for the transaction that made it.
        let creator = part.attached_by.as_deref().filter(|transaction| *transaction == part.created_by);
        has_gained_rows |= may_hold_rows(client, part, creator).await?;
    }
    Ok(match (has_lost_rows, has_gained_rows) {
        (true, true) => Drift::Identity,
        (true, false) => Drift::Rows,
        (false, true) => Drift::Values,
        (false, false) => of_kept_parts,
    })
}

/// All that the shapes show by themselves, which leaves out partitions that came or went.
fn compare(watched: Watched<'_>, old: &Shape, new: &Shape) -> Drift {
    let key: Vec<i16> = match watched {
        Watched::Resource(resource) => resource.key_columns().map(|column| column.number).collect(),
        Watched::Directory(watch) => old
            .columns
            .iter()
            .filter(|column| Some(&column.name) == watch.user_key.as_ref())
            .map(|column| column.number)
            .collect(),
    };
    let is_dropped = |number: &i16| old.attribute(*number).is_some() && new.attribute(*number).is_none();
    if old.oid != new.oid || key.iter().any(is_dropped) {
        return Drift::Identity;
    }
    let altered: Vec<(&Attribute, &Attribute)> = old
        .columns
        .iter()
        .filter_map(|column| Some((column, new.attribute(column.number)?)))
        .filter(|(before, after)| before.stamp != after.stamp)
        .collect();

    let mut drift = if may_have_swapped_names(old, new, &altered) { Drift::Values } else { Drift::None };
    for (before, after) in old.parts.iter().filter_map(|part| Some((part, same_part(new, part)?))) {
        let is_own = |name: &str| is_directory_trigger(name) == matches!(watched, Watched::Directory(_));
        for trigger in before.triggers.iter().filter(|trigger| is_own(&trigger.name)) {
            if after.trigger(&trigger.name).is_none_or(|now| now.stamp != trigger.stamp) {
                return Drift::Identity;
            }
        }
        // A new file with no altered column is `vacuum full`, an added column, or a truncate.
        if before.file == after.file {
            continue;
        } else if altered.iter().any(|(column, _)| key.contains(&column.number)) {
            // `alter column ... using` may have given every record another id.
            return Drift::Identity;
        } else if !reports_truncates(before) {
            drift = drift.max(Drift::Rows);
        } else if !altered.is_empty() {
            drift = drift.max(Drift::Values);
        }
    }
    drift
}

/// Two columns may have swapped names and swapped back, with writes in between whose images have them mixed up.
fn may_have_swapped_names(old: &Shape, new: &Shape, altered: &[(&Attribute, &Attribute)]) -> bool {
    let looks_untouched = |(before, after): &(&Attribute, &Attribute)| {
        (&before.name, &before.declared_type, before.nullable, &before.settings)
            == (&after.name, &after.declared_type, after.nullable, &after.settings)
    };
    let only_in = |one: &Shape, other: &Shape| {
        one.columns.iter().filter(|column| other.attribute(column.number).is_none()).count()
    };
    altered.iter().any(looks_untouched) && altered.len() + only_in(old, new) + only_in(new, old) > 1
}

fn same_part<'a>(shape: &'a Shape, part: &Part) -> Option<&'a Part> {
    shape.parts.iter().find(|found| found.oid == part.oid && found.attached_by == part.attached_by)
}

fn reports_truncates(part: &Part) -> bool {
    part.triggers.iter().any(|trigger| is_truncate_trigger(&trigger.name) && trigger.mode != 'D')
}

async fn may_hold_rows(client: &Client, part: &Part, written_by: Option<&str>) -> Result<bool, DbError> {
    if part.kind == 'p' {
        return Ok(false);
    }
    let sql = "select pg_relation_size($1) as size";
    let size: Option<i64> = client.query_typed_one(sql, &[(&part.oid, Type::OID)]).await?.get("size");
    match (size, written_by) {
        (Some(1..), Some(transaction)) => {
            let sql = format!("select exists (select from {} where xmin::text = $1) as has_rows", part.name);
            Ok(client.query_typed_one(&sql, &[(&transaction, Type::TEXT)]).await?.get("has_rows"))
        }
        // The size of a table that has been dropped is null.
        _ => Ok(size != Some(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::shape::Trigger;
    use super::*;
    use crate::model::directory::Watch;

    fn drift_after(change: impl FnOnce(&mut Shape)) -> Drift {
        let column = |name: &str, number| Attribute { name: name.into(), number, ..Attribute::default() };
        let trigger = |name: &str| Trigger { name: name.into(), mode: 'A', ..Trigger::default() };
        let triggers = vec![trigger("rowcast_watch"), trigger("rowcast_watch_truncate"), trigger("rowcast_capture")];
        let old = Shape {
            columns: vec![column("id", 1), column("a", 2), column("b", 3)],
            parts: vec![Part { triggers, ..Part::default() }],
            ..Shape::default()
        };
        let mut new = old.clone();
        change(&mut new);
        compare(Watched::Directory(&Watch { user_key: Some("id".into()), ..Watch::default() }), &old, &new)
    }

    fn retype(shape: &mut Shape, column: usize) {
        shape.columns[column].stamp = "later".into();
        shape.columns[column].declared_type = "bigint".into();
        shape.parts[0].file += 1;
    }

    #[test]
    fn rewriting_other_columns_leaves_ids_alone() {
        assert_eq!(drift_after(|shape| shape.parts[0].file += 1), Drift::None);
        assert_eq!(drift_after(|shape| (1..3).for_each(|column| retype(shape, column))), Drift::Values);
    }

    #[test]
    fn a_rewritten_or_dropped_key_a_new_table_or_a_touched_trigger_puts_every_id_in_doubt() {
        assert_eq!(drift_after(|shape| retype(shape, 0)), Drift::Identity);
        assert_eq!(drift_after(|shape| drop(shape.columns.remove(0))), Drift::Identity);
        assert_eq!(drift_after(|shape| shape.oid += 1), Drift::Identity);
        assert_eq!(drift_after(|shape| shape.parts[0].triggers[0].stamp = "later".into()), Drift::Identity);
    }

    #[test]
    fn the_other_set_of_triggers_does_not_matter() {
        assert_eq!(drift_after(|shape| drop(shape.parts[0].triggers.pop())), Drift::None);
    }
}
