//! The tables that `init` can work with, and why it cannot with the rest.

use anyhow::Result;
use tokio_postgres::Client;

use super::names;
use crate::model::Text;
use crate::model::catalog::Kind;
use crate::schema::shape::find_table;
use crate::schema::shape::{self, Attribute, ForeignKey, Index, Shape};

pub struct Table {
    /// As SQL on the search path spells it.
    pub sql_name: String,
    pub name: String,
    pub shape: Shape,
    pub key: Vec<Text>,
    pub has_primary_key: bool,
    pub foreign_keys: Vec<ForeignKey>,
}

/// A table's name, and why it was left out.
pub type Skipped = (String, String);

impl Table {
    /// A column that holds one plain value.
    pub fn column(&self, name: &str) -> Option<&Attribute> {
        let is_plain = |column: &&Attribute| !column.is_array && column.kind != Kind::Json;
        self.shape.columns.iter().filter(is_plain).find(|column| column.name == name)
    }

    /// The first of these snake_case names that it has, in any case style.
    pub fn find_column(&self, wanted: &[&str]) -> Option<&Text> {
        let plain = self.shape.columns.iter().map(|column| &column.name).filter(|name| self.column(name).is_some());
        wanted.iter().find_map(|wanted| plain.clone().find(|name| names::words(name).join("_") == *wanted))
    }
}

pub async fn read(client: &Client) -> Result<(Vec<Table>, Vec<Skipped>)> {
    let sql =
        "select c.oid::regclass::text as sql_name, relname::text as name, pg_has_role(relowner, 'usage') as is_owned
               from pg_class c join pg_namespace n on n.oid = relnamespace
               where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition
                   and nspname not in ('information_schema', 'rowcast') and not starts_with(nspname, 'pg_')
               order by 1";
    let (mut tables, mut skipped) = (Vec::new(), Vec::new());
    for row in client.query_typed(sql, &[]).await? {
        let sql_name: String = row.get("sql_name");
        let name: String = row.get("name");
        let is_owned: bool = row.get("is_owned");
        let found = if !is_owned {
            Err("this role does not own it".into())
        } else if let Some(reason) = names::reason_to_skip(&name) {
            Err(reason.into())
        } else {
            find_table(client, &sql_name).await.map_err(|error| error.to_string())
        };
        let shape = match found {
            Ok(shape) => shape,
            Err(reason) => {
                skipped.push((sql_name, reason));
                continue;
            }
        };
        let (indexes, foreign_keys) = shape::constraints(client, shape.oid).await?;
        let table =
            Table { sql_name: sql_name.clone(), name, shape, key: Vec::new(), has_primary_key: false, foreign_keys };
        match choose_key(&table, &indexes) {
            Ok((key, has_primary_key)) => tables.push(Table { key, has_primary_key, ..table }),
            Err(reason) => skipped.push((sql_name, reason.into())),
        }
    }
    Ok((tables, skipped))
}

/// The columns of the best unique index, and whether that is the primary key.
fn choose_key(table: &Table, indexes: &[Index]) -> Result<(Vec<Text>, bool), &'static str> {
    let columns = |index: &Index| -> Option<Vec<Text>> {
        let is_usable = |name: &Text| table.column(name).is_some_and(|column| !column.nullable);
        index.columns.iter().map(|name| name.clone().filter(is_usable)).collect()
    };
    let mut keys = indexes.iter().filter(|index| index.is_unique).filter_map(|index| Some((index, columns(index)?)));
    match keys.clone().find(|(index, _)| index.is_primary).or_else(|| keys.next()) {
        None => Err("it has no primary key, and no unique index on plain not-null columns"),
        Some((index, _)) if index.is_deferrable => Err("its key is deferrable"),
        Some((_, key)) if key.iter().any(|name| names::looks_secret(name)) => Err("its key looks secret"),
        Some((index, key)) => Ok((key, index.is_primary)),
    }
}
