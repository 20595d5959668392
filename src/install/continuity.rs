//! Keeping grants with their records across a `migrate`.
//!
//! A grant names a resource, but it is about a table's row. So where a table is given another name in the file its
//! grants follow, and where a name is given another table, or the table went unwatched, its allows are suspended.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::bind::Binding;
use super::definition::Definition;
use crate::db::{literal, text_array};
use crate::model::catalog::{Catalog, Resource};
use crate::model::spec::Spec;
use crate::model::{ResourceName, Text};
use crate::schema::drift::{self, Drift};
use crate::schema::shape::{Shape, shapes_sql};
use crate::schema::triggers::Watched;

/// The statements that record what has become of each resource's table.
#[derive(Default)]
pub struct Continuity {
    /// They come before the new definition is stored.
    pub renames: Vec<String>,
    /// They come after the triggers are in place.
    pub drifts: Vec<String>,
    /// Whether any table has drifted, or has not been watched.
    pub has_drifted: bool,
}

/// A row of `rowcast.resources`.
struct Stored {
    name: ResourceName,
    table: String,
    oid: Option<u32>,
    key_columns: Vec<String>,
    is_watched: bool,
}

/// What the database had before this `migrate`.
struct Before<'a> {
    client: &'a Client,
    definition: &'a Definition,
    resources: Vec<Stored>,
    baselines: BTreeMap<String, Shape>,
    /// It is a restored dump that no gateway has seen yet, so OIDs and column numbers mean nothing.
    is_restored: bool,
}

pub async fn plan(
    client: &Client,
    version: i32,
    definition: Option<&Definition>,
    spec: &Spec,
    binding: &Binding,
) -> Result<Continuity> {
    let mut continuity = Continuity::default();
    let Some(definition) = definition else { return Ok(continuity) };
    let before = Before::load(client, version, definition).await?;
    let mut renames: BTreeMap<&ResourceName, &ResourceName> = BTreeMap::new();
    for (resource, shape) in binding.catalog.resources.values().zip(&binding.shapes) {
        let same_table = before.resources.iter().find(|stored| before.is_same_table(stored, resource));
        let same_name = before.resources.iter().find(|stored| stored.name == resource.name);
        let is_taken =
            |stored: &&Stored| binding.catalog.resources.values().any(|other| before.is_same_table(stored, other));
        let same_name = same_name.filter(|stored| !is_taken(stored));
        let drift = match same_table {
            Some(stored) if stored.name != resource.name => {
                before.check_rename(stored, resource, same_name.is_some(), spec).await?;
                renames.insert(&stored.name, &resource.name);
                before.drift(stored, resource, shape).await?
            }
            Some(stored) => before.drift(stored, resource, shape).await?,
            None if same_name.is_some() => Drift::Identity,
            None => continue,
        };
        continuity.has_drifted |= drift != Drift::None || same_table.is_some_and(|stored| !stored.is_watched);
        continuity.drifts.push(drift.sql(&resource.name, Some(true)));
    }
    for (watch, shape) in binding.catalog.directory.watch.iter().zip(&binding.watched) {
        if let Some(baseline) = before.baselines.get(&watch.table)
            && watch.user_key.is_some()
            && drift::between(client, Watched::Directory(watch), baseline, shape).await? == Drift::Identity
        {
            continuity.has_drifted = true;
            continuity.drifts.push(drift::replaced_users_sql(&watch.table));
        }
    }
    if !renames.is_empty() {
        continuity
            .renames
            .push(format!("select rowcast.rename_resources({});", literal(&serde_json::to_string(&renames)?)));
    }
    Ok(continuity)
}

/// The statements that make the tables' shapes, with the triggers that `migrate` has just made, the baselines.
pub fn baselines_sql(catalog: &Catalog) -> Vec<String> {
    let (names, tables): (Vec<&str>, Vec<&str>) =
        Watched::with_baselines(catalog).map(|watched| (watched.name(), watched.table())).unzip();
    let shapes = shapes_sql(&format!("{}::regclass[]::oid[]", text_array(tables)));
    vec![
        "delete from rowcast.shapes;".into(),
        format!("insert into rowcast.shapes select * from unnest({}, array(\n{shapes}));", text_array(names)),
    ]
}

impl<'a> Before<'a> {
    async fn load(client: &'a Client, version: i32, definition: &'a Definition) -> Result<Self> {
        // This runs before the schema is upgraded.
        let (resources, baselines) = if version == 1 {
            (
                "select *, (select catalog::json -> 'resources' -> name ->> 'oid' from rowcast.definition)::oid as table_oid,
                     true as is_watched from rowcast.resources",
                "select key as source, value as shape from rowcast.observed, json_each_text(shapes::json)",
            )
        } else {
            ("select *, trusted_since <> 9223372036854775807 as is_watched from rowcast.resources", drift::BASELINES)
        };
        let stored = |row: &tokio_postgres::Row| Stored {
            name: row.get("name"),
            table: row.get("relation"),
            oid: row.get("table_oid"),
            key_columns: row.get("key_columns"),
            is_watched: row.get("is_watched"),
        };
        let sql = "select (cluster, outbox) <> (system_identifier::text, 'rowcast.outbox'::regclass::oid) as is_restored
                   from rowcast.batches b (number, position, cluster, outbox), pg_control_system() order by number desc limit 1";
        let is_restored: bool = client.query_typed_one(sql, &[]).await?.get("is_restored");
        Ok(Self {
            client,
            definition,
            resources: client.query_typed(resources, &[]).await?.iter().map(stored).collect(),
            baselines: if is_restored { BTreeMap::new() } else { drift::load_baselines(client, baselines).await? },
            is_restored,
        })
    }

    fn is_same_table(&self, stored: &Stored, resource: &Resource) -> bool {
        if self.is_restored { stored.table == resource.table } else { stored.oid == Some(resource.oid) }
    }

    async fn count_grants(&self, resource: &ResourceName, condition: &str) -> Result<i64> {
        let sql = format!("select count(*) from rowcast.grants where resource = $1 and {condition}");
        Ok(self.client.query_typed_one(&sql, &[(resource, Type::TEXT)]).await?.get("count"))
    }

    async fn check_rename(
        &self,
        stored: &Stored,
        resource: &Resource,
        is_name_in_use: bool,
        spec: &Spec,
    ) -> Result<()> {
        let (old, new) = (&stored.name, &resource.name);
        if is_name_in_use {
            let grants = self.count_grants(new, "not is_listed").await?;
            ensure!(
                grants == 0,
                "resources.{new}: {grants} grant(s) on {new} are for the table that had this name, not for {}; revoke them, or choose another name",
                resource.table
            );
        }
        if spec.directory.grants == self.definition.spec.directory.grants {
            ensure!(
                self.count_grants(old, "is_listed and effect = 'deny'").await? == 0,
                "resources.{new}: directory.grants denies on {old}, which is now called {new}; change that query's targets too"
            );
        }
        Ok(())
    }

    async fn drift(&self, stored: &Stored, resource: &Resource, shape: &Shape) -> Result<Drift> {
        if !self.has_same_key(stored, resource) {
            let denies =
                self.count_grants(&stored.name, "record is not null and effect = 'deny' and not is_listed").await?;
            ensure!(
                denies == 0,
                "resources.{}: its key has changed, so {denies} deny grant(s) on its records would no longer match them; \
                 deny those subjects the whole resource, revoke these grants, run `rowcast migrate`, and deny the new ids",
                resource.name
            );
            return Ok(Drift::Identity);
        }
        match self.baselines.get(stored.name.as_str()) {
            Some(baseline) => Ok(drift::between(self.client, Watched::Resource(resource), baseline, shape).await?),
            None if shape.parts[0].triggers.iter().any(|trigger| trigger.mode == 'D') => Ok(Drift::Identity),
            None => Ok(Drift::None),
        }
    }

    /// A key that was only renamed is the same.
    fn has_same_key(&self, stored: &Stored, resource: &Resource) -> bool {
        let numbers = |resource: &Resource| resource.key_columns().map(|column| column.number).collect::<Vec<i16>>();
        match self.definition.catalog.resources.get(&stored.name) {
            Some(earlier) if earlier.oid == resource.oid && !self.is_restored => numbers(earlier) == numbers(resource),
            _ => resource.key_columns().map(|column| &column.name).map(Text::as_str).eq(&stored.key_columns),
        }
    }
}
