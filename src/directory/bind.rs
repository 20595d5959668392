//! Binding `[directory]` to the database. Every table that its queries read is watched, listed or not.

use anyhow::{Context, Result, anyhow, ensure};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::sql::stand_ins;
use crate::db::{DbError, identifier};
use crate::model::Text;
use crate::model::directory::{Directory, Query, Watch};
use crate::model::spec::DirectorySpec;
use crate::model::spelling::nearest;
use crate::schema::shape::{self, Attribute, ForeignKey, Index, Shape, find_table};

struct QueryKind {
    name: &'static str,
    needed_columns: &'static [&'static str],
    /// `None` is any.
    other_columns: Option<&'static [&'static str]>,
}

const KINDS: [QueryKind; 3] = [
    QueryKind { name: "users", needed_columns: &["tenant", "id"], other_columns: None },
    QueryKind { name: "members", needed_columns: &["tenant", "group_id", "user_id"], other_columns: Some(&[]) },
    QueryKind {
        name: "grants",
        needed_columns: &["tenant", "subject", "target"],
        other_columns: Some(&["capability", "effect", "filter"]),
    },
];

/// What a query reads.
struct Dependency {
    /// `None` for a view or a function.
    table: Option<String>,
    /// `None` for whole rows.
    columns: Option<Vec<i16>>,
}

/// All that the queries read together.
#[derive(Default)]
struct Reads {
    /// Each with the name of the query.
    dependencies: Vec<(&'static str, Dependency)>,
    /// The table and the column that the users' `id` comes from, if it is a plain column.
    id_origin: Option<(u32, i16)>,
    /// The same for their `tenant`.
    tenant_origin: Option<(u32, i16)>,
}

/// It needs a transaction. Returns the watched tables' shapes too.
pub async fn bind(
    client: &Client,
    spec: &DirectorySpec,
    missing_indexes: &mut Vec<String>,
) -> Result<(Directory, Vec<Shape>)> {
    let mut directory = Directory::default();
    let mut reads = Reads::default();
    for ((kind, sql), bound) in KINDS.iter().zip([&spec.users, &spec.members, &spec.grants]).zip(&mut directory.queries)
    {
        if let Some(sql) = sql {
            *bound = Some(reads.add(client, kind, sql).await.with_context(|| format!("directory.{}", kind.name))?);
            directory.is_volatile |= reads_clock(sql);
        }
    }
    directory.is_volatile |= reads.is_opaque();

    let listed = spec
        .watch
        .iter()
        .enumerate()
        .map(|(index, watch)| (format!("directory.watch[{index}]"), watch.table.as_str(), watch.tenant.as_deref()));
    let found = reads.dependencies.iter().filter_map(|(query, dependency)| {
        let table = dependency.table.as_deref()?;
        Some((format!("directory.{query} reads {table}"), table, None))
    });
    let tables: Vec<(String, &str, Option<&str>)> = listed.chain(found).collect();
    let mut shapes: Vec<Shape> = Vec::new();
    for (place, table, tenant) in tables {
        let shape = find_table(client, table).await.context(place.clone())?;
        if shapes.iter().all(|known| known.oid != shape.oid) {
            directory.watch.push(reads.watch(client, &shape, tenant, missing_indexes).await.context(place)?);
            shapes.push(shape);
        }
    }
    directory.can_rewind = can_rewind(client, &directory).await;
    Ok((directory, shapes))
}

impl Reads {
    async fn add(&mut self, client: &Client, kind: &QueryKind, sql: &str) -> Result<Query> {
        let sql = sql.trim().trim_end_matches(';').to_owned();
        let statement = client.prepare(&format!("select * from (\n{sql}\n) listed")).await.map_err(DbError::from)?;
        ensure!(statement.params().is_empty(), "the query cannot take parameters");
        let needed = check_columns(kind, statement.columns())?;
        if kind.name == "users" {
            self.tenant_origin = needed[0].table_oid().zip(needed[0].column_id());
            self.id_origin = needed[1].table_oid().zip(needed[1].column_id());
        }
        let tenant_type = needed[0].type_().oid();
        let spelt = client.query_typed_one("select format_type($1, -1) as name", &[(&tenant_type, Type::OID)]).await?;
        self.dependencies.extend(dependencies(client, "", &sql).await?.into_iter().map(|read| (kind.name, read)));
        Ok(Query { sql, tenant_type: spelt.get("name") })
    }

    /// A view or a function may come to read anything.
    fn is_opaque(&self) -> bool {
        self.dependencies.iter().any(|(_, dependency)| dependency.table.is_none())
    }

    async fn watch(
        &self,
        client: &Client,
        shape: &Shape,
        tenant: Option<&str>,
        missing_indexes: &mut Vec<String>,
    ) -> Result<Watch> {
        let (indexes, foreign_keys) = shape::constraints(client, shape.oid).await?;
        let (user_key, user_tenant) = self.user_identity(shape, &indexes, &foreign_keys).unzip();
        if let Some(tenant) = tenant {
            let names = || shape.columns.iter().map(|column| &column.name);
            ensure!(
                names().any(|name| name == tenant),
                "{} has no column `{tenant}`{}",
                shape.name,
                nearest(tenant, names())
            );
            if indexes.iter().all(|index| index.columns[0].as_deref() != Some(tenant)) {
                missing_indexes.push(format!("create index on {} ({});", shape.name, identifier(tenant)));
            }
        }
        let key: Vec<&Text> =
            indexes.iter().filter(|index| index.is_primary).flat_map(|index| index.columns.iter().flatten()).collect();
        let own =
            self.dependencies.iter().map(|(_, read)| read).filter(|read| read.table.as_ref() == Some(&shape.name));
        let numbers: Vec<i16> = own.clone().flat_map(|read| read.columns.iter().flatten().copied()).collect();
        let reads_all = self.is_opaque()
            || own.clone().next().is_none()
            || own.clone().any(|read| read.columns.is_none())
            || shape.columns.iter().all(|column| numbers.contains(&column.number));
        let is_captured = |column: &&Attribute| {
            reads_all || numbers.contains(&column.number) || key.contains(&&column.name) || tenant == Some(&column.name)
        };
        let sql = "select case when pg_table_is_visible(oid) then quote_ident(relname) end as name from pg_class where oid = $1";
        Ok(Watch {
            table: shape.name.clone(),
            bare_name: client.query_typed_one(sql, &[(&shape.oid, Type::OID)]).await?.get("name"),
            tenant: tenant.map(Text::from),
            is_keyed: !key.is_empty(),
            columns: shape
                .columns
                .iter()
                .filter(is_captured)
                .map(|column| shape.column(column, column.name.clone(), true))
                .collect(),
            reads_all,
            user_key,
            user_tenant: user_tenant.flatten(),
        })
    }

    /// If this table has one row for each user: the column of their id, and that of their tenant where an id is
    /// unique only within it. Where `id` is an expression, such as `id::text`, the key of the query's only table is
    /// taken for its source.
    fn user_identity(
        &self,
        shape: &Shape,
        indexes: &[Index],
        foreign_keys: &[ForeignKey],
    ) -> Option<(Text, Option<Text>)> {
        let own_column = |origin: Option<(u32, i16)>| {
            let (_, number) = origin.filter(|(table, _)| *table == shape.oid)?;
            Some(shape.attribute(number)?.name.clone())
        };
        let of_users = self.dependencies.iter().filter(|(query, _)| *query == "users");
        let is_only_table = of_users.filter_map(|(_, read)| read.table.as_ref()).eq([&shape.name]);
        let id = match indexes.iter().find(|index| index.is_primary).map(|index| index.columns.as_slice()) {
            Some([only]) if self.id_origin.is_none() && is_only_table => only.clone()?,
            _ => own_column(self.id_origin)?,
        };
        // A membership that is deleted and made again still names the same person.
        if foreign_keys.iter().any(|key| key.column == id) {
            return None;
        }
        let is_unique = |names: &[&Text]| {
            let is_named = |column: &Option<Text>| column.as_ref().is_some_and(|name| names.contains(&name));
            indexes.iter().any(|index| index.is_unique && index.columns.iter().all(is_named))
        };
        match own_column(self.tenant_origin) {
            _ if is_unique(&[&id]) => Some((id, None)),
            Some(tenant) if is_unique(&[&id, &tenant]) => Some((id, Some(tenant))),
            _ => None,
        }
    }
}

/// Returns the needed columns, in order.
fn check_columns<'a>(
    kind: &QueryKind,
    columns: &'a [tokio_postgres::Column],
) -> Result<Vec<&'a tokio_postgres::Column>> {
    for (index, column) in columns.iter().enumerate() {
        let name = column.name();
        ensure!(columns[..index].iter().all(|other| other.name() != name), "two columns are named `{name}`");
        ensure!(name != "superuser" || *column.type_() == Type::BOOL, "`superuser` must be a boolean");
        if let Some(others) = kind.other_columns {
            let known = [kind.needed_columns, others].concat();
            ensure!(known.contains(&name), "the column `{name}` means nothing here{}", nearest(name, &known));
        }
    }
    let find = |name: &&str| {
        let found = columns.iter().find(|column| column.name() == *name);
        found.ok_or_else(|| anyhow!("the query has no column `{name}`; name one with `as {name}`"))
    };
    kind.needed_columns.iter().map(find).collect()
}

fn reads_clock(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
    let clocks = "now age current_date current_time current_timestamp localtime localtimestamp \
                  clock_timestamp statement_timestamp transaction_timestamp";
    words.any(|word| clocks.split(' ').any(|clock| clock == word))
}

/// True if, with a stand-in for each watched table, the queries read nothing at all.
async fn can_rewind(client: &Client, directory: &Directory) -> bool {
    let empty = stand_ins(directory, |_, watch| {
        let nulls = watch.columns.iter().map(|column| format!("null::{} as {}", column.base_type, column.quoted()));
        Some(format!("select {}", nulls.collect::<Vec<_>>().join(", ")))
    });
    for query in directory.queries.iter().flatten() {
        if !dependencies(client, &empty, &query.sql).await.is_ok_and(|read| read.is_empty()) {
            return false;
        }
    }
    true
}

async fn dependencies(client: &Client, stand_ins: &str, sql: &str) -> Result<Vec<Dependency>, DbError> {
    let probe = format!("savepoint probe; create temp view rowcast_probe as {stand_ins}select from (\n{sql}\n) listed");
    let read = async {
        client.batch_execute(&probe).await?;
        client.query_typed(include_str!("../../sql/queries/dependencies.sql"), &[]).await
    };
    let rows = read.await;
    client.batch_execute("rollback to probe; release probe").await?;
    Ok(rows?.iter().map(|row| Dependency { table: row.get("table"), columns: row.get("columns") }).collect())
}
