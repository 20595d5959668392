//! What PostgreSQL's catalogs say of a table. Reading it takes no lock on the table.

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::types::{self, PgType};
use crate::db::DbError;
use crate::model::Text;
use crate::model::catalog::{Column, Kind};
use crate::model::spelling::nearest;

const SHAPES: &str = include_str!("../../sql/queries/shapes.sql");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub oid: u32,
    /// Qualified and quoted.
    pub name: String,
    pub row_security: bool,
    /// It is itself a partition, or inherits from a table, so it can be written under another name.
    pub has_parent: bool,
    pub columns: Vec<Attribute>,
    /// The table itself, then its partitions at any depth.
    pub parts: Vec<Part>,
    pub types: Vec<PgType>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub name: Text,
    pub number: i16,
    /// `xmin`: it changes with any alteration, even one that was undone.
    pub stamp: String,
    pub kind: Kind,
    pub is_array: bool,
    pub base_type: String,
    pub declared_type: String,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    /// Changes with its default, its privileges and the like, none of which bears on its values.
    pub settings: String,
    pub type_oid: u32,
    pub is_fixed_width: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub oid: u32,
    pub name: String,
    /// `relkind`.
    pub kind: char,
    pub is_partition: bool,
    pub file: u32,
    /// The transaction that attached it, and the one that created it.
    pub attached_by: Option<String>,
    pub created_by: String,
    /// Those that call a function of Rowcast's.
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    pub name: String,
    /// `xmin`: it changes when the trigger is disabled, even if it is enabled again.
    pub stamp: String,
    /// `tgenabled`.
    pub mode: char,
    pub function: String,
    pub has_argument: bool,
}

impl Shape {
    pub fn column(&self, attribute: &Attribute, field: Text, exposed: bool) -> Column {
        Column {
            name: attribute.name.clone(),
            field,
            number: attribute.number,
            exposed,
            kind: attribute.kind,
            is_array: attribute.is_array,
            base_type: attribute.base_type.clone(),
            declared_type: attribute.declared_type.clone(),
            nullable: attribute.nullable,
            has_default: attribute.has_default,
            generated: attribute.generated,
            encoding: types::encoding(&self.types, attribute.type_oid),
            is_fixed_width: attribute.is_fixed_width,
        }
    }

    pub fn attribute(&self, number: i16) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.number == number)
    }

    /// What `rowcast.fingerprint` must look at: the table, its partitions and its composite and enum types.
    pub fn relations(&self) -> Vec<u32> {
        self.parts.iter().map(|part| part.oid).chain(self.types.iter().filter_map(PgType::definition)).collect()
    }
}

impl Part {
    pub fn trigger(&self, name: &str) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.name == name)
    }
}

/// The shape of each table, or `None` where there is no such table.
pub async fn shapes(client: &Client, tables: &[u32]) -> Result<Vec<Option<Shape>>, DbError> {
    // The planner thinks this query dear enough to compile, which takes far longer than running it.
    client.batch_execute("set jit = off").await?;
    let rows = client.query_typed(SHAPES, &[(&tables, Type::OID_ARRAY)]).await?;
    rows.iter().map(|row| Ok(row.get::<_, Option<&str>>("shape").map(serde_json::from_str).transpose()?)).collect()
}

/// SQL for the rows that [`shapes`] reads, given SQL for an `oid[]`.
pub fn shapes_sql(tables: &str) -> String {
    SHAPES.replace("$1::oid[]", tables)
}

/// The OID of each named table, or 0 where there is none.
pub async fn resolve(client: &Client, names: &[&str]) -> Result<Vec<u32>, DbError> {
    let sql = "select array(select coalesce(to_regclass(name)::oid, 0) from unnest($1) name) as oids";
    Ok(client.query_typed_one(sql, &[(&names, Type::TEXT_ARRAY)]).await?.get("oids"))
}

/// The shape of a table that Rowcast can watch, or why it cannot.
pub async fn find_table(client: &Client, name: &str) -> anyhow::Result<Shape> {
    let oid =
        resolve(client, &[name]).await.with_context(|| format!("`{name}` is not a table name as SQL spells it"))?;
    let Some(shape) = shapes(client, &oid).await?.into_iter().flatten().next() else {
        let sql = "select oid::regclass::text as name from pg_class where relkind in ('r', 'p')
                   and relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema', 'rowcast')";
        let tables = client.query_typed(sql, &[]).await?;
        let names = tables.iter().map(|row| row.get::<_, &str>("name"));
        bail!("there is no table `{name}`{}", nearest(name.trim_start_matches("public."), names));
    };
    ensure!(
        shape.parts.iter().all(|part| matches!(part.kind, 'r' | 'p')),
        "`{name}` is not an ordinary or partitioned table"
    );
    ensure!(!shape.name.starts_with("rowcast."), "`{name}` is one of Rowcast's own tables");
    ensure!(
        shape.parts.iter().skip(1).all(|part| part.is_partition),
        "other tables inherit from `{name}`, and its triggers would miss their rows"
    );
    ensure!(
        !shape.row_security,
        "row security on `{name}` applies to this role, so a GET and a stream would disagree; run Rowcast as the table's owner, without `force row level security`"
    );
    Ok(shape)
}

/// Fails unless a repeatable-read transaction's reads of these relations were true.
///
/// PostgreSQL shows a table that was rewritten or truncated after the snapshot as empty, with no error, and leaves
/// out a partition that has been detached since. Call this after reading, when the locks keep them as they are.
pub async fn check_snapshot(client: &Client, relations: &[u32]) -> Result<(), DbError> {
    // `pg_class` is read in the snapshot, while these functions give the present.
    let sql = "select bool_and(
                   coalesce(pg_relation_filenode(oid), 0) = relfilenode
                   and to_regclass(format('%s.%I', relnamespace::regnamespace, relname)) is not distinct from oid
                   and (not relispartition or coalesce(pg_partition_root(oid) <> oid, false))) as is_true
               from pg_class where oid = any ($1)";
    let row = client.query_typed_one(sql, &[(&relations, Type::OID_ARRAY)]).await?;
    if row.get::<_, Option<bool>>("is_true") == Some(false) { Err(DbError::StaleSnapshot) } else { Ok(()) }
}

#[derive(Debug, Deserialize)]
pub struct Index {
    pub columns: Vec<Option<Text>>,
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_deferrable: bool,
}

#[derive(Debug, Deserialize)]
pub struct ForeignKey {
    pub column: Text,
    pub table: u32,
    pub to: Text,
    pub is_valid: bool,
}

/// A table's whole, valid indexes and its single-column foreign keys.
pub async fn constraints(client: &Client, table: u32) -> Result<(Vec<Index>, Vec<ForeignKey>), DbError> {
    let row = client.query_typed_one(include_str!("../../sql/queries/constraints.sql"), &[(&table, Type::OID)]).await?;
    Ok((serde_json::from_str(row.get("indexes"))?, serde_json::from_str(row.get("foreign_keys"))?))
}
