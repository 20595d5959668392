//! Binding `[directory]` to the database. Every table that its queries read is watched, listed or not.

use anyhow::{Context, Result, anyhow, ensure};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::bind::find_table;
use super::shape::{self, Shape};
use crate::db::{DbError, identifier};
use crate::model::directory::{Directory, Query, Watch};
use crate::model::spec::DirectorySpec;
use crate::model::spelling::nearest;

type Names = &'static [&'static str];

/// Each query's name, the columns that it needs, and the others that it may have (`None` is any).
const COLUMNS: [(&str, Names, Option<Names>); 3] = [
    ("users", &["tenant", "id"], None),
    ("members", &["tenant", "group_id", "user_id"], Some(&[])),
    ("grants", &["tenant", "subject", "target"], Some(&["capability", "effect", "filter"])),
];

/// It needs a transaction. Returns the watched tables' shapes too.
pub async fn bind(
    client: &Client,
    spec: &DirectorySpec,
    missing_indexes: &mut Vec<String>,
) -> Result<(Directory, Vec<Shape>)> {
    let (mut directory, mut shapes) = (Directory { can_rewind: true, ..Directory::default() }, Vec::new());
    let mut tables: Vec<(String, &str, Option<&str>)> = Vec::new();
    for (place, watch) in spec.watch.iter().enumerate() {
        tables.push((format!("directory.watch[{place}]"), &watch.table, watch.tenant.as_deref()));
    }
    let mut reads = Vec::new();
    for (index, sql) in [&spec.users, &spec.members, &spec.grants].into_iter().enumerate() {
        let Some(sql) = sql else { continue };
        let place = format!("directory.{}", COLUMNS[index].0);
        let query = describe(client, sql, index).await.context(place.clone())?;
        let used = dependencies(client, "", &query).await.context(place.clone())?;
        directory.is_volatile |= used.contains(&None) || reads_clock(sql);
        reads.extend(used.into_iter().flatten().map(|table| (format!("{place} reads {table}"), table)));
        directory.queries[index] = Some(query);
    }
    tables.extend(reads.iter().map(|(place, table)| (place.clone(), table.as_str(), None)));

    for (place, table, tenant) in tables {
        let shape = find_table(client, table).await.context(place.clone())?;
        if shapes.iter().all(|known: &Shape| known.oid != shape.oid) {
            directory.watch.push(watch(client, &shape, tenant, missing_indexes).await.context(place)?);
            shapes.push(shape);
        }
    }
    let empty = directory.shadows(|index, _| {
        let nulls = shapes[index]
            .columns
            .iter()
            .map(|column| format!("null::{} as {}", column.declared_type, identifier(&column.name)));
        Some(format!("select {}", nulls.collect::<Vec<_>>().join(", ")))
    });
    for query in directory.queries.iter().flatten() {
        directory.can_rewind &= dependencies(client, &empty, query).await.is_ok_and(|used| used.is_empty());
    }
    Ok((directory, shapes))
}

fn reads_clock(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
    let clocks = "now age current_date current_time current_timestamp localtime localtimestamp \
                  clock_timestamp statement_timestamp transaction_timestamp";
    words.any(|word| clocks.split(' ').any(|clock| clock == word))
}

async fn describe(client: &Client, sql: &str, index: usize) -> Result<Query> {
    let (_, needed, others) = COLUMNS[index];
    let sql = sql.trim().trim_end_matches(';').to_owned();
    let statement = client.prepare(&format!("select * from (\n{sql}\n) listed")).await.map_err(DbError::from)?;
    ensure!(statement.params().is_empty(), "the query cannot take parameters");
    let columns = statement.columns();
    for (place, column) in columns.iter().enumerate() {
        let name = column.name();
        ensure!(columns[..place].iter().all(|other| other.name() != name), "two columns are named `{name}`");
        ensure!(name != "superuser" || *column.type_() == Type::BOOL, "`superuser` must be a boolean");
        let known = needed.iter().chain(others.unwrap_or_default());
        ensure!(
            others.is_none() || known.clone().any(|known| *known == name),
            "the column `{name}` means nothing here{}",
            nearest(name, known)
        );
    }
    let types = needed.iter().map(|name| {
        let found = columns.iter().find(|column| column.name() == *name).map(|column| column.type_().oid());
        found.ok_or_else(|| anyhow!("the query has no column `{name}`; name one with `as {name}`"))
    });
    let tenant_type = types.collect::<Result<Vec<_>>>()?[0];
    let spelt = client.query_typed_one("select format_type($1, -1)", &[(&tenant_type, Type::OID)]).await?;
    Ok(Query { sql, tenant_type: spelt.get(0) })
}

/// The tables that a query reads, and `None` for each view or function.
async fn dependencies(client: &Client, shadows: &str, query: &Query) -> Result<Vec<Option<String>>, DbError> {
    let probe =
        format!("savepoint probe; create temp view rowcast_probe as {shadows}select from (\n{}\n) listed", query.sql);
    let read = async {
        client.batch_execute(&probe).await?;
        client.query_typed(include_str!("../../sql/queries/dependencies.sql"), &[]).await
    };
    let rows = read.await;
    client.batch_execute("rollback to probe; release probe").await?;
    Ok(rows?.iter().map(|row| row.get(0)).collect())
}

async fn watch(
    client: &Client,
    shape: &Shape,
    tenant: Option<&str>,
    missing_indexes: &mut Vec<String>,
) -> Result<Watch> {
    let (indexes, _) = shape::constraints(client, shape.oid).await?;
    let names = shape.columns.iter().map(|column| &column.name);
    if let Some(tenant) = tenant {
        ensure!(
            names.clone().any(|name| name == tenant),
            "{} has no column `{tenant}`{}",
            shape.name,
            nearest(tenant, names)
        );
        if indexes.iter().all(|index| index.columns[0].as_deref() != Some(tenant)) {
            missing_indexes.push(format!("create index on {} ({});", shape.name, identifier(tenant)));
        }
    }
    let sql = "select case when pg_table_is_visible(oid) then quote_ident(relname) end from pg_class where oid = $1";
    Ok(Watch {
        table: shape.name.clone(),
        bare_name: client.query_typed_one(sql, &[(&shape.oid, Type::OID)]).await?.get(0),
        tenant: tenant.map(Into::into),
        is_keyed: indexes.iter().any(|index| index.is_primary),
    })
}
