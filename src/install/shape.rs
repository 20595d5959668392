//! What PostgreSQL's catalogs say of a table. Reading it takes no lock on the table.

use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::db::DbError;
use crate::model::Text;
use crate::model::catalog::{Column, Kind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub oid: u32,
    /// Qualified and quoted.
    pub name: String,
    pub row_security: bool,
    pub fingerprint: i64,
    pub columns: Vec<Attribute>,
    /// The table itself, then its partitions at any depth.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub stamp: String,
    /// Enabled always, and naming this table as its source.
    pub is_sound: bool,
}

impl Attribute {
    pub fn to_column(&self, field: Text, exposed: bool) -> Column {
        let Self { name, number, kind, is_array, base_type, declared_type, nullable, has_default, generated, .. } =
            self.clone();
        Column {
            name,
            field,
            number,
            exposed,
            kind,
            is_array,
            base_type,
            declared_type,
            nullable,
            has_default,
            generated,
        }
    }
}

impl Part {
    pub fn trigger(&self, name: &str) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.name == name)
    }

    pub fn has(&self, trigger: &str) -> bool {
        self.trigger(trigger).is_some_and(|trigger| trigger.is_sound)
    }
}

pub const ROW_TRIGGER: &str = "rowcast_capture";
pub const TRUNCATE_TRIGGER: &str = "rowcast_truncate";
/// The row trigger of a table that the directory watches.
pub const WATCH_TRIGGER: &str = "rowcast_watch";

/// The shape of each named table, or `None` where there is no such table.
pub async fn shapes(client: &Client, tables: &[&str]) -> Result<Vec<Option<Shape>>, DbError> {
    let rows = client.query_typed(include_str!("../../sql/queries/shapes.sql"), &[(&tables, Type::TEXT_ARRAY)]).await?;
    rows.iter().map(|row| Ok(row.get::<_, Option<&str>>(0).map(serde_json::from_str).transpose()?)).collect()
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
    Ok((serde_json::from_str(row.get(0))?, serde_json::from_str(row.get(1))?))
}
