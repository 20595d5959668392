//! The SQL that runs the directory's queries, on the tables as they are or as they were.

use crate::db::{literal, text_array};
use crate::image::{Layout, split_record};
use crate::model::directory::{Directory, Query, Watch};
use crate::model::{Map, TenantId};

/// The call that lists these tenants, or all. The test on `tenant` keeps its type, so that indexes serve.
pub fn relist_sql(directory: &Directory, tenants: Option<&[TenantId]>) -> String {
    let tenants = tenants.map(text_array);
    let rows = directory.queries.each_ref().map(|query| {
        let Some(Query { sql, tenant_type }) = query else { return "'{}'".into() };
        let only = tenants.as_ref().map(|tenants| format!(" where listed.tenant = any ({tenants}::{tenant_type}[])"));
        format!("array(select to_jsonb(listed.*) from (\n{sql}\n) listed{})", only.unwrap_or_default())
    });
    format!("select * from rowcast.relist({}, {})", tenants.as_deref().unwrap_or("null"), rows.join(", "))
}

/// A `with` clause under which each watched table's bare name means what `stand_in` selects.
pub fn stand_ins(directory: &Directory, stand_in: impl Fn(usize, &Watch) -> Option<String>) -> String {
    let definitions = directory.watch.iter().enumerate().filter_map(|(index, watch)| {
        Some(format!("{} as not materialized ({})", watch.bare_name.as_ref()?, stand_in(index, watch)?))
    });
    let definitions = definitions.collect::<Vec<_>>().join(", ");
    if definitions.is_empty() { definitions } else { format!("with {definitions} ") }
}

/// The table as it was before some changes. `added` says how many rows of each image they added, or (below zero)
/// took away.
pub fn table_before(watch: &Watch, added: &Map<&str, i32>) -> String {
    let table = &watch.table;
    let layout = Layout::new(&watch.columns, |_| true);
    let newer: Vec<(&str, i32)> =
        added.iter().filter(|(_, count)| **count > 0).map(|(image, count)| (*image, *count)).collect();
    let mut is_older = format!("{} <> all ({})", layout.sql("t"), text_array(newer.iter().map(|(image, _)| image)));
    if !watch.is_keyed {
        // An equal row may have been there all along.
        for (image, count) in newer {
            let equal = format!("select ctid from {table} u where {} = {}", layout.sql("u"), literal(image));
            is_older += &format!(" or t.ctid = any (array({equal} offset {count}))");
        }
    }
    let columns: Vec<String> = watch.columns.iter().map(|column| format!("t.{}", column.quoted())).collect();
    let mut sql = format!("select {} from {table} t where {is_older}", columns.join(", "));

    let removed = added.iter().flat_map(|(image, count)| (*count..0).map(|_| values_of(watch, image)));
    let removed = removed.collect::<Vec<_>>().join(", ");
    if !removed.is_empty() {
        sql += &format!(" union all values {removed}");
    }
    sql
}

fn values_of(watch: &Watch, image: &str) -> String {
    let fields = split_record(image).unwrap_or_default();
    let values =
        watch.columns.iter().zip(fields).map(|(column, field)| {
            format!("{}::{}", field.map_or("null".into(), |text| literal(&text)), column.base_type)
        });
    format!("({})", values.collect::<Vec<_>>().join(", "))
}

/// SQL for the tenants that have users, or that the watched tables name.
pub fn known_tenants(directory: &Directory) -> String {
    let mut sql = "select tenant from rowcast.users".to_owned();
    for watch in &directory.watch {
        if let Some(column) = watch.columns.iter().find(|column| Some(&column.name) == watch.tenant.as_ref()) {
            sql += &format!(" union select {} from {} t", column.id_sql("t"), watch.table);
        }
    }
    format!("select distinct * from ({sql}) known where tenant is not null")
}
