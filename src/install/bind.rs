//! Binding the file's names to the database's tables and columns.

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio_postgres::Client;

use super::check;
use crate::db::identifier;
use crate::directory;
use crate::model::catalog::{Catalog, Column, Health, Parent, Reference, Resource, Tenancy};
use crate::model::spec::{EventSpec, ResourceSpec, Spec};
use crate::model::spelling::nearest;
use crate::model::{ResourceName, Text};
use crate::schema::shape::{self, Attribute, ForeignKey, Index, Shape, find_table};

pub struct Binding {
    pub catalog: Catalog,
    /// Of the resources' tables, in the catalog's order.
    pub shapes: Vec<Shape>,
    /// Of the tables that the directory watches.
    pub watched: Vec<Shape>,
    /// `create index` statements without which lists scan.
    pub missing_indexes: Vec<String>,
}

pub async fn bind(client: &Client, spec: &Spec) -> Result<Binding> {
    let mut catalog = Catalog { notify: spec.notify, ..Catalog::default() };
    let mut shapes = Vec::new();
    let mut missing_indexes = Vec::new();
    let mut foreign_keys = Vec::new();
    for (name, resource_spec) in &spec.resources {
        let shape =
            find_table(client, &resource_spec.table).await.with_context(|| format!("resources.{name}.table"))?;
        let (indexes, keys) = shape::constraints(client, shape.oid).await?;
        let resource = Table { name, spec: resource_spec, shape: &shape }.bind(&indexes)?;
        missing_indexes.extend(suggest_indexes(&resource, &indexes));
        catalog.resources.insert(name.clone(), resource);
        shapes.push(shape);
        foreign_keys.push(keys);
    }
    check::resources(&catalog)?;
    let targets = catalog.clone();
    for (resource, keys) in catalog.resources.values_mut().zip(foreign_keys) {
        add_references(resource, &keys, &targets);
    }
    catalog.grants = check::grants(&catalog, &spec.grants)?;
    let (directory, watched) = directory::bind(client, &spec.directory, &mut missing_indexes).await?;
    catalog.directory = directory;
    Ok(Binding { catalog, shapes, watched, missing_indexes })
}

struct Table<'a> {
    name: &'a ResourceName,
    spec: &'a ResourceSpec,
    shape: &'a Shape,
}

impl Table<'_> {
    fn bind(&self, indexes: &[Index]) -> Result<Resource> {
        let Self { name, spec, .. } = *self;
        self.fields("hidden", &spec.hidden)?;
        self.fields("columns", spec.columns.iter().flatten())?;
        self.fields("rename", spec.rename.keys())?;
        let is_listed = |names: &[String], column: &Attribute| names.iter().any(|name| *name == column.name);
        let columns = self.shape.columns.iter().map(|column| {
            let exposed =
                spec.columns.as_ref().is_none_or(|names| is_listed(names, column)) && !is_listed(&spec.hidden, column);
            self.shape.column(column, self.field_of(column), exposed)
        });
        let inherit = spec.inherit.or(spec.parent.as_ref().and_then(|parent| parent.inherit));
        let tenancy = match (&spec.tenant, &spec.tenant_id, &spec.parent) {
            (Some(column), None, None) => Tenancy::Field(self.field("tenant", column)?),
            (None, Some(id), None) => Tenancy::Fixed(id.clone()),
            (None, None, Some(parent)) => Tenancy::Parent(Parent {
                resource: parent.resource.clone(),
                field: self.field("parent.column", &parent.column)?,
                inherit: inherit.unwrap_or(true),
                may_orphan: true,
            }),
            _ => bail!("resources.{name}: give exactly one of `tenant` (a column), `tenant_id` (a value) and `parent`"),
        };
        ensure!(
            spec.inherit.is_none() || spec.parent.is_some(),
            "resources.{name}.inherit: only a resource with a parent inherits"
        );
        Ok(Resource {
            name: name.clone(),
            plural: spec.plural.clone(),
            table: self.shape.name.clone(),
            oid: self.shape.oid,
            columns: columns.collect(),
            key: self.key(indexes)?,
            tenancy,
            owner: spec.owner.as_ref().map(|column| self.field("owner", column)).transpose()?,
            deleted_when: spec.deleted_when.clone(),
            writable: spec.writable,
            references: Vec::new(),
            events: spec
                .events
                .iter()
                .enumerate()
                .map(|(position, event)| self.event(position, event))
                .collect::<Result<_>>()?,
            health: Health::Watched,
        })
    }

    fn key(&self, indexes: &[Index]) -> Result<Vec<Text>> {
        let name = self.name;
        let table = &self.shape.name;
        let index = match &self.spec.key {
            None => indexes.iter().find(|index| index.is_primary).ok_or_else(|| {
                anyhow!(
                    "resources.{name}: {table} has no primary key; name a unique, not-null index's columns in `key`"
                )
            })?,
            Some(key) => {
                self.fields("key", key)?;
                let is_key = |index: &&Index| {
                    index.is_unique
                        && index.columns.len() == key.len()
                        && key.iter().all(|name| index.columns.contains(&Some(name.into())))
                };
                indexes.iter().find(is_key).ok_or_else(|| {
                    anyhow!("resources.{name}.key: {table} has no unique index on exactly these columns")
                })?
            }
        };
        ensure!(
            !index.is_deferrable,
            "resources.{name}: the key of {table} is deferrable, so two rows can share an id for a while"
        );
        let names =
            self.spec.key.clone().unwrap_or_else(|| index.columns.iter().flatten().map(Text::to_string).collect());
        for column in self.shape.columns.iter().filter(|column| names.iter().any(|name| *name == column.name)) {
            ensure!(!column.nullable, "resources.{name}.key: `{}` may be null", column.name);
        }
        self.fields("key", &names)
    }

    fn event(&self, position: usize, event: &EventSpec) -> Result<EventSpec> {
        let data = event.data.iter().flatten().map(|(member, column)| {
            Ok((member.clone(), self.field(&format!("events[{position}].data.{member}"), column)?))
        });
        Ok(EventSpec {
            changed: self.fields(&format!("events[{position}].changed"), &event.changed)?,
            data: if event.data.is_some() { Some(data.collect::<Result<_>>()?) } else { None },
            ..event.clone()
        })
    }

    fn field_of(&self, column: &Attribute) -> Text {
        self.spec.rename.get(column.name.as_str()).unwrap_or(&column.name).clone()
    }

    fn field(&self, key: &str, name: &str) -> Result<Text> {
        let columns = &self.shape.columns;
        let column = columns
            .iter()
            .find(|column| column.name == name)
            .or_else(|| columns.iter().find(|column| self.field_of(column) == name));
        column.map(|column| self.field_of(column)).ok_or_else(|| {
            let hint = nearest(name, columns.iter().map(|column| &column.name));
            anyhow!("resources.{}.{key}: {} has no column `{name}`{hint}", self.name, self.shape.name)
        })
    }

    fn fields<S: AsRef<str>>(&self, key: &str, names: impl IntoIterator<Item = S>) -> Result<Vec<Text>> {
        names.into_iter().map(|name| self.field(key, name.as_ref())).collect()
    }
}

/// Notes which other resources this one's rows refer to.
fn add_references(resource: &mut Resource, keys: &[ForeignKey], catalog: &Catalog) {
    let mut enforced = Vec::new();
    for key in keys {
        let is_referred =
            |other: &&Resource| other.oid == key.table && other.key_columns().map(|column| &column.name).eq([&key.to]);
        let column = resource.columns.iter().find(|column| column.name == key.column);
        if let Some((other, column)) = catalog.resources.values().find(is_referred).zip(column) {
            let reference = Reference { resource: other.name.clone(), field: column.field.clone() };
            if key.is_valid && other.deleted_when.is_none() {
                enforced.push(reference.clone());
            }
            resource.references.push(reference);
        }
    }
    if let Tenancy::Parent(parent) = &mut resource.tenancy {
        let reference = Reference { resource: parent.resource.clone(), field: parent.field.clone() };
        parent.may_orphan = !enforced.contains(&reference);
        if !resource.references.contains(&reference) {
            resource.references.push(reference);
        }
    }
}

/// Lists find records by tenant or parent, and by owner, and page through them by key.
fn suggest_indexes(resource: &Resource, indexes: &[Index]) -> Vec<String> {
    let owner = if resource.inherits() { None } else { resource.owner.as_ref() };
    let mut statements = Vec::new();
    for leading in [resource.placement(), owner].into_iter().flatten() {
        let fields = std::iter::once(leading).chain(resource.key.iter().filter(|field| *field != leading));
        let columns: Vec<&Column> = fields.filter_map(|field| resource.column(field)).collect();
        let names: Vec<Option<Text>> = columns.iter().map(|column| Some(column.name.clone())).collect();
        if !indexes.iter().any(|index| index.columns.starts_with(&names)) {
            let list = columns.iter().map(|column| identifier(&column.name)).collect::<Vec<_>>().join(", ");
            statements.push(format!("create index on {} ({list});", resource.table));
        }
    }
    statements
}
