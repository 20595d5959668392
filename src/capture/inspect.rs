//! Watching PostgreSQL's catalogs for what triggers cannot see.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::access::Rules;
use crate::db::DbError;
use crate::filter::{Filter, Vocabulary};
use crate::install::shape::{self, Part, ROW_TRIGGER, Shape, TRUNCATE_TRIGGER, WATCH_TRIGGER};
use crate::model::catalog::{Catalog, Health, Resource};
use crate::model::grant::Grant;
use crate::model::{Map, ResourceName, Set, Text};

/// By resource, and the directory's by table. A table that is gone has none.
type Shapes = BTreeMap<Text, Shape>;

/// The definition as it fits the tables: the row of `rowcast.observed`.
pub struct Observed {
    pub revision: i64,
    pub rules: Arc<Rules>,
    shapes: Shapes,
}

/// What changed between two observations, for every tenant to hear.
#[derive(Default)]
pub struct Findings {
    /// If the catalog has a new version: the resources that read differently under it.
    pub refetch: Option<Vec<ResourceName>>,
    /// Resources in which changes may have been missed.
    pub failed: Set<ResourceName>,
}

impl Observed {
    pub async fn load(client: &Client) -> Result<Option<Self>, DbError> {
        let Some(row) =
            client.query_typed_opt("select version, revision, catalog, shapes from rowcast.observed", &[]).await?
        else {
            return Ok(None);
        };
        let rules = Arc::new(Rules::new(row.get(0), serde_json::from_str(row.get(2))?));
        Ok(Some(Self { revision: row.get(1), rules, shapes: serde_json::from_str(row.get(3))? }))
    }

    pub fn fingerprints(&self) -> Map<u32, i64> {
        self.shapes.values().map(|shape| (shape.oid, shape.fingerprint)).collect()
    }

    pub fn relations(&self) -> Set<u32> {
        self.shapes.values().flat_map(|shape| &shape.parts).map(|part| part.oid).collect()
    }

    /// While this stays the same, [`Self::renew`] would find nothing but a changed type.
    pub async fn glance(&self, client: &Client) -> Result<String, DbError> {
        let tables: Vec<&str> = watched(&self.rules.catalog).map(|(_, table)| table).collect();
        let relations: Vec<u32> = self.relations().into_iter().collect();
        let parameters = [(&tables as _, Type::TEXT_ARRAY), (&relations as _, Type::OID_ARRAY)];
        Ok(client.query_typed_one(include_str!("../../sql/queries/glance.sql"), &parameters).await?.get(0))
    }

    /// Looks at the tables again, and stores the result if it differs from `earlier`.
    pub async fn renew(client: &Client, earlier: Option<&Self>) -> Result<Option<(Self, Findings)>, DbError> {
        let row = client.query_typed_one("select revision, catalog from rowcast.definition", &[]).await?;
        let revision: i64 = row.get(0);
        let (catalog, shapes) = fit(client, serde_json::from_str(row.get(1))?).await?;
        if earlier.is_some_and(|earlier| earlier.revision == revision && earlier.shapes == shapes) {
            return Ok(None);
        }
        let mut findings = Findings::default();
        let rules = match earlier.map(|earlier| &earlier.rules) {
            Some(rules) if rules.catalog == catalog => rules.clone(),
            rules => {
                findings.refetch = rules.map(|rules| reads_differently(&rules.catalog, &catalog));
                Arc::new(Rules::new(rules.map_or(1, |rules| rules.version + 1), catalog))
            }
        };
        for (name, resource) in &rules.catalog.resources {
            let Some((earlier, before)) = earlier.and_then(|earlier| Some((earlier, earlier.rules.resource(name)?)))
            else {
                continue;
            };
            let has_failed = match (earlier.shapes.get(name.as_str()), shapes.get(name.as_str())) {
                _ if before.health != resource.health => true,
                (Some(old), Some(new)) => may_have_missed(client, old, new).await?,
                _ => false,
            };
            if has_failed {
                tracing::warn!(resource = %name, health = ?resource.health, "the table changed in a way that triggers cannot see; `rowcast doctor` says more");
                findings.failed.extend(rules.catalog.covered_by(Some(name)));
            }
        }
        let sql = "insert into rowcast.observed values (true, $1, $2, $3, $4) on conflict (only_row) do update
                   set version = $1, revision = $2, catalog = $3, shapes = $4";
        let (catalog_json, shapes_json) = (serde_json::to_string(&rules.catalog)?, serde_json::to_string(&shapes)?);
        client
            .execute_typed(
                sql,
                &[
                    (&rules.version, Type::INT8),
                    (&revision, Type::INT8),
                    (&catalog_json, Type::TEXT),
                    (&shapes_json, Type::TEXT),
                ],
            )
            .await?;
        Ok(Some((Self { revision, rules, shapes }, findings)))
    }

    /// A restored dump has the same names under new OIDs and column numbers. Binds the definition to
    /// those, leaving out what was already distrusted when the dump was taken.
    pub async fn rebind(client: &Client) -> Result<(), DbError> {
        let row = client.query_typed_one("select coalesce((select o.catalog from rowcast.observed o where o.revision = d.revision), d.catalog) from rowcast.definition d", &[]).await?;
        let mut catalog: Catalog = serde_json::from_str(row.get(0))?;
        let shapes = shapes_of(client, &catalog).await?;
        for resource in catalog.resources.values_mut() {
            let shape = shapes.get(resource.name.as_str()).filter(|_| resource.health != Health::Withheld);
            resource.oid = shape.map_or(0, |shape| shape.oid);
            for column in &mut resource.columns {
                column.number = shape
                    .and_then(|shape| shape.columns.iter().find(|found| found.name == column.name))
                    .map_or(0, |found| found.number);
            }
        }
        client
            .execute_typed(
                "update rowcast.definition set revision = revision + 1, catalog = $1",
                &[(&serde_json::to_string(&catalog)?, Type::TEXT)],
            )
            .await?;
        Ok(())
    }
}

/// Each table's key in [`Shapes`], and its name.
fn watched(catalog: &Catalog) -> impl Iterator<Item = (&str, &str)> {
    let resources = catalog.resources.values().map(|resource| (resource.name.as_str(), resource.table.as_str()));
    resources.chain(catalog.directory.watch.iter().map(|watch| (watch.table.as_str(), watch.table.as_str())))
}

async fn shapes_of(client: &Client, catalog: &Catalog) -> Result<Shapes, DbError> {
    let (names, tables): (Vec<&str>, Vec<&str>) = watched(catalog).unzip();
    let found = names.into_iter().zip(shape::shapes(client, &tables).await?);
    Ok(found.filter_map(|(name, shape)| Some((name.into(), shape?))).collect())
}

/// Narrows what `migrate` stored to the columns that still are what they were then.
pub async fn fit(client: &Client, mut catalog: Catalog) -> Result<(Catalog, Shapes), DbError> {
    let shapes = shapes_of(client, &catalog).await?;
    for resource in catalog.resources.values_mut() {
        resource.health = match shapes.get(resource.name.as_str()) {
            Some(shape) if shape.oid == resource.oid && !shape.row_security => fit_resource(resource, shape),
            _ => Health::Withheld,
        };
    }
    let inherited: Vec<Option<Health>> =
        catalog.resources.keys().map(|name| catalog.lineage(name).map(|above| above.health).max()).collect();
    for (resource, health) in catalog.resources.values_mut().zip(inherited) {
        resource.health = health.unwrap_or(Health::Withheld);
    }
    let is_seen = |shape: &Shape| !shape.row_security && shape.parts.iter().all(|part| part.has(WATCH_TRIGGER));
    let directory = &mut catalog.directory;
    directory.is_unwatched = !directory.watch.iter().all(|watch| shapes.get(watch.table.as_str()).is_some_and(is_seen));
    Ok((catalog, shapes))
}

fn fit_resource(resource: &mut Resource, shape: &Shape) -> Health {
    let same = resource.columns.iter().filter_map(|column| {
        let found = shape.columns.iter().find(|found| (found.number, &found.name) == (column.number, &column.name))?;
        Some(found.to_column(column.field.clone(), column.exposed))
    });
    resource.columns = same.collect();
    let is_broken = |source: &Text| Filter::compile(source, Vocabulary::All(resource)).is_err();
    if resource.unusable_field().is_some() || resource.deleted_when.as_ref().is_some_and(is_broken) {
        Health::Withheld
    } else if shape.parts.iter().all(|part| part.has(ROW_TRIGGER)) {
        Health::Watched
    } else {
        Health::Unwatched
    }
}

fn reads_differently(old: &Catalog, new: &Catalog) -> Vec<ResourceName> {
    let outline = |resource: &Resource| {
        let columns: Vec<_> =
            resource.columns.iter().map(|column| (column.field.clone(), column.exposed, column.kind)).collect();
        let Resource { plural, key, tenancy, owner, deleted_when, .. } = resource.clone();
        (columns, plural, key, tenancy, owner, deleted_when)
    };
    // A grant's id is its place in the file, which means nothing.
    let grants = |catalog: &Catalog, name: &str| -> Set<String> {
        catalog.grants.iter().filter(|grant| grant.covers(name)).map(Grant::to_string).collect()
    };
    let differs = |name: &ResourceName| {
        old.resources.get(name).map(outline) != new.resources.get(name).map(outline)
            || grants(old, name) != grants(new, name)
    };
    let removed = old.resources.keys().filter(|name| !new.resources.contains_key(*name));
    new.resources
        .keys()
        .filter(|name| new.lineage(name).any(|above| differs(&above.name)))
        .chain(removed)
        .cloned()
        .collect()
}

async fn may_have_missed(client: &Client, old: &Shape, new: &Shape) -> Result<bool, DbError> {
    let altered = old.columns.iter().filter(|column| !new.columns.contains(column));
    let altered_in_place: Vec<_> = altered
        .clone()
        .filter(|column| new.columns.iter().any(|found| (found.number, &found.name) == (column.number, &column.name)))
        .collect();
    let added = new.columns.iter().filter(|column| old.columns.iter().all(|found| found.number != column.number));
    // Two columns may have swapped names and swapped back, with writes in between.
    let looks_untouched = |column: &&shape::Attribute| {
        new.columns.contains(&shape::Attribute { stamp: stamp_of(new, column.number), ..(*column).clone() })
    };
    if old.oid != new.oid || (altered_in_place.iter().any(looks_untouched) && altered.count() + added.count() > 1) {
        return Ok(true);
    }
    for part in &old.parts {
        let has_missed =
            match new.parts.iter().find(|found| (found.oid, &found.attached_by) == (part.oid, &part.attached_by)) {
                None => may_hold_rows(client, part, None).await?,
                // A new file with no altered column is `vacuum full`, or a truncate that its trigger reported.
                Some(now)
                    if now.file != part.file
                        && (!altered_in_place.is_empty()
                            || !part.has(TRUNCATE_TRIGGER)
                            || !now.has(TRUNCATE_TRIGGER)) =>
                {
                    true
                }
                Some(now) => {
                    part.trigger(ROW_TRIGGER) != now.trigger(ROW_TRIGGER)
                        || (now.file != part.file && part.trigger(TRUNCATE_TRIGGER) != now.trigger(TRUNCATE_TRIGGER))
                }
            };
        if has_missed {
            return Ok(true);
        }
    }
    for part in new
        .parts
        .iter()
        .filter(|part| old.parts.iter().all(|found| (found.oid, &found.attached_by) != (part.oid, &part.attached_by)))
    {
        // One made as a partition has had the trigger all along, but for the transaction that made it.
        // Its first file has its own OID, so another may be from a truncate.
        let may_be_truncated = part.kind == 'r' && part.file != part.oid && !part.has(TRUNCATE_TRIGGER);
        if may_be_truncated
            || may_hold_rows(client, part, part.attached_by.as_deref().filter(|by| *by == part.created_by)).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn stamp_of(shape: &Shape, number: i16) -> String {
    shape.columns.iter().find(|column| column.number == number).map(|column| column.stamp.clone()).unwrap_or_default()
}

async fn may_hold_rows(client: &Client, part: &Part, written_by: Option<&str>) -> Result<bool, DbError> {
    if part.kind == 'p' {
        return Ok(false);
    }
    let size: Option<i64> =
        client.query_typed_one("select pg_relation_size($1)", &[(&part.oid, Type::OID)]).await?.get(0);
    match (size, written_by) {
        (Some(1..), Some(transaction)) => {
            let sql = format!("select exists (select from {} where xmin::text = $1)", part.name);
            Ok(client.query_typed_one(&sql, &[(&transaction, Type::TEXT)]).await?.get(0))
        }
        _ => Ok(size != Some(0)),
    }
}
