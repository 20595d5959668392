//! The tables that `init` can work with, and why it cannot with the rest.

use anyhow::Result;
use tokio_postgres::Client;

use super::names;
use crate::install::bind::find_table;
use crate::install::shape::{self, Attribute, ForeignKey, Index, Shape};
use crate::model::Text;
use crate::model::catalog::Kind;

pub struct Table {
    /// As SQL on the search path spells it.
    pub spelt: String,
    pub name: String,
    pub shape: Shape,
    pub key: Vec<Text>,
    pub has_primary_key: bool,
    pub foreign_keys: Vec<ForeignKey>,
}

/// A table's name and the reason.
pub type Skipped = (String, String);

impl Table {
    /// A column that holds one plain value.
    pub fn column(&self, name: &str) -> Option<&Attribute> {
        let is_plain = |column: &&Attribute| !column.is_array && column.kind != Kind::Json;
        self.shape.columns.iter().filter(is_plain).find(|column| column.name == name)
    }

    /// The first of these snake_case names that it has, in any case style.
    pub fn first_of(&self, wanted: &[&str]) -> Option<&Text> {
        let plain = self.shape.columns.iter().map(|column| &column.name).filter(|name| self.column(name).is_some());
        wanted.iter().find_map(|wanted| plain.clone().find(|name| names::words(name).join("_") == *wanted))
    }
}

pub async fn tables(client: &Client) -> Result<(Vec<Table>, Vec<Skipped>)> {
    let sql = "select c.oid::regclass::text, relname::text, pg_has_role(relowner, 'usage')
               from pg_class c join pg_namespace n on n.oid = relnamespace
               where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition
                   and nspname not in ('information_schema', 'rowcast') and not starts_with(nspname, 'pg_')
               order by 1";
    let (mut tables, mut skipped) = (Vec::new(), Vec::new());
    for row in client.query_typed(sql, &[]).await? {
        let (spelt, name, is_owned): (String, String, bool) = (row.get(0), row.get(1), row.get(2));
        let found = match names::reason_to_skip(&name) {
            _ if !is_owned => Err("this role does not own it".into()),
            Some(reason) => Err(reason.into()),
            None => find_table(client, &spelt).await.map_err(|error| error.to_string()),
        };
        let shape = match found {
            Ok(shape) => shape,
            Err(reason) => {
                skipped.push((spelt, reason));
                continue;
            }
        };
        let (indexes, foreign_keys) = shape::constraints(client, shape.oid).await?;
        let table = Table { spelt: spelt.clone(), name, shape, key: Vec::new(), has_primary_key: false, foreign_keys };
        match key(&table, &indexes) {
            Ok((key, has_primary_key)) => tables.push(Table { key, has_primary_key, ..table }),
            Err(reason) => skipped.push((spelt, reason.into())),
        }
    }
    Ok((tables, skipped))
}

fn key(table: &Table, indexes: &[Index]) -> Result<(Vec<Text>, bool), &'static str> {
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
