//! Narrowing what `migrate` stored to the tables and columns that still are what they were then.

use std::collections::BTreeMap;

use tokio_postgres::Client;

use super::shape::{self, Shape};
use super::triggers::Watched;
use crate::db::{DbError, literal};
use crate::filter::{Filter, Vocabulary};
use crate::model::catalog::{Catalog, Health, Resource};
use crate::model::directory::Watch;
use crate::model::{Set, Text};

pub struct Fitted {
    pub catalog: Catalog,
    /// By resource, and the directory's by table. A table that is gone, or whose name is now another's, has none.
    pub shapes: BTreeMap<String, Shape>,
    /// The same names, of the tables whose triggers are all in place.
    pub watched: Set<String>,
}

pub async fn fit(client: &Client, mut catalog: Catalog) -> Result<Fitted, DbError> {
    let resource_tables = catalog.resources.values().map(|resource| resource.table.as_str());
    let names: Vec<&str> = resource_tables.chain(catalog.directory.watch.iter().map(|watch| &*watch.table)).collect();
    let mut oids = shape::resolve(client, &names).await?;
    for (oid, resource) in oids.iter_mut().zip(catalog.resources.values()) {
        // A table that was only renamed keeps its triggers, and so its grants can still follow their records.
        *oid = if *oid == resource.oid || *oid == 0 { resource.oid } else { 0 };
    }
    let mut found = shape::shapes(client, &oids).await?.into_iter();

    let (mut shapes, mut watched) = (BTreeMap::new(), Set::default());
    for (resource, shape) in catalog.resources.values_mut().zip(&mut found) {
        resource.health = Health::Withheld;
        let Some(shape) = shape else { continue };
        let is_watched = Watched::Resource(resource).has_triggers(&shape);
        fit_resource(resource, &shape, is_watched);
        if is_watched {
            watched.insert(resource.name.to_string());
        }
        shapes.insert(resource.name.to_string(), shape);
    }
    for (watch, shape) in catalog.directory.watch.iter_mut().zip(found) {
        let Some(shape) = shape else { continue };
        fit_watch(watch, &shape);
        if !shape.row_security && Watched::Directory(watch).has_triggers(&shape) {
            watched.insert(watch.table.clone());
        }
        shapes.insert(watch.table.clone(), shape);
    }
    catalog.directory.is_unwatched = catalog.directory.watch.iter().any(|watch| !watched.contains(&watch.table));
    inherit_health(&mut catalog);
    Ok(Fitted { catalog, shapes, watched })
}

/// A restored dump has the same names under new OIDs and column numbers. This binds the definition to those,
/// leaving out what was already distrusted when the dump was taken.
pub async fn rebind(client: &Client) -> Result<(), DbError> {
    let sql = "select coalesce((select o.catalog from rowcast.observed o where o.revision = d.revision), d.catalog) as catalog
               from rowcast.definition d";
    let mut catalog: Catalog = serde_json::from_str(client.query_typed_one(sql, &[]).await?.get("catalog"))?;
    let names: Vec<&str> = catalog.resources.values().map(|resource| resource.table.as_str()).collect();
    let shapes = shape::shapes(client, &shape::resolve(client, &names).await?).await?;
    for (resource, shape) in catalog.resources.values_mut().zip(shapes) {
        let shape = shape.filter(|_| resource.health != Health::Withheld).unwrap_or_default();
        resource.oid = shape.oid;
        for column in &mut resource.columns {
            column.number =
                shape.columns.iter().find(|found| found.name == column.name).map_or(0, |found| found.number);
        }
    }
    let sql = format!(
        "update rowcast.definition set revision = revision + 1, catalog = {};
         update rowcast.resources set table_oid = to_regclass(relation); delete from rowcast.shapes",
        literal(&serde_json::to_string(&catalog)?)
    );
    Ok(client.batch_execute(&sql).await?)
}

fn fit_resource(resource: &mut Resource, shape: &Shape, is_watched: bool) {
    let unchanged = resource.columns.iter().filter_map(|column| {
        let found = shape.attribute(column.number).filter(|found| found.name == column.name)?;
        Some(shape.column(found, column.field.clone(), column.exposed))
    });
    resource.columns = unchanged.collect();
    let is_broken = |source: &Text| Filter::compile(source, Vocabulary::All(resource)).is_err();
    let is_usable = shape.name == resource.table
        && !shape.row_security
        && resource.unusable_field().is_none()
        && !resource.deleted_when.as_ref().is_some_and(is_broken);
    if is_usable {
        resource.health = if is_watched { Health::Watched } else { Health::Unwatched };
    }
}

/// The directory's queries know columns by name alone.
fn fit_watch(watch: &mut Watch, shape: &Shape) {
    let is_read = |name: &Text| watch.reads_all || watch.columns.iter().any(|column| column.name == name);
    let read = shape.columns.iter().filter(|found| is_read(&found.name));
    watch.columns = read.map(|found| shape.column(found, found.name.clone(), true)).collect();
}

/// A resource is no healthier than its ancestors.
fn inherit_health(catalog: &mut Catalog) {
    let worst: Vec<Option<Health>> =
        catalog.resources.keys().map(|name| catalog.lineage(name).map(|above| above.health).max()).collect();
    for (resource, health) in catalog.resources.values_mut().zip(worst) {
        resource.health = health.unwrap_or(Health::Withheld);
    }
}
