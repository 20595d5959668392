//! Resources as `migrate` bound them to real tables and columns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use super::column::{Column, Kind};
use super::directory::Directory;
use super::grant::Grant;
use super::spec::EventSpec;
use super::{ResourceName, TenantId, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub resources: BTreeMap<ResourceName, Resource>,
    /// The file's grants, which hold in every tenant.
    pub grants: Vec<Grant>,
    pub directory: Directory,
    pub notify: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: ResourceName,
    pub plural: Text,
    /// Qualified and quoted.
    pub table: String,
    pub oid: u32,
    pub columns: Vec<Column>,
    pub key: Vec<Text>,
    pub tenancy: Tenancy,
    pub owner: Option<Text>,
    pub deleted_when: Option<Text>,
    pub writable: bool,
    /// Foreign keys to other resources' keys, and the parent.
    pub references: Vec<Reference>,
    pub events: Vec<EventSpec>,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tenancy {
    Field(Text),
    Fixed(TenantId),
    Parent(Parent),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub resource: ResourceName,
    pub field: Text,
    pub inherit: bool,
    /// Whether a child can exist while its parent does not.
    pub may_orphan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub resource: ResourceName,
    pub field: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Health {
    Watched,
    /// Readable, but a trigger is missing, so changes may go unseen.
    #[serde(rename = "Blind")]
    Unwatched,
    /// The table, or a column that decides access, is gone.
    Withheld,
}

impl Resource {
    pub fn column(&self, field: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.field == field)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|field| self.column(field))
    }

    /// SQL for the id of the row `alias`.
    pub fn id_sql(&self, alias: &str) -> String {
        let parts: Vec<String> = self.key_columns().map(|column| column.id_sql(alias)).collect();
        match parts.as_slice() {
            [only] => only.clone(),
            _ => format!("rowcast.join_key(array[{}])", parts.join(", ")),
        }
    }

    pub fn parent(&self) -> Option<&Parent> {
        match &self.tenancy {
            Tenancy::Parent(parent) => Some(parent),
            Tenancy::Field(_) | Tenancy::Fixed(_) => None,
        }
    }

    pub fn inherits(&self) -> bool {
        self.parent().is_some_and(|parent| parent.inherit)
    }

    /// The field that holds the tenant or the parent.
    pub fn placement(&self) -> Option<&Text> {
        match &self.tenancy {
            Tenancy::Field(field) | Tenancy::Parent(Parent { field, .. }) => Some(field),
            Tenancy::Fixed(_) => None,
        }
    }

    /// The fields that name a record, place it and give its owner.
    pub fn essential_fields(&self) -> impl Iterator<Item = &Text> {
        self.key.iter().chain(self.placement()).chain(&self.owner)
    }

    /// An essential field that is gone or holds no single value.
    pub fn unusable_field(&self) -> Option<&Text> {
        self.essential_fields()
            .find(|field| self.column(field).is_none_or(|column| column.is_array || column.kind == Kind::Json))
    }
}

impl Catalog {
    /// The resource, then its parent, and so on to the root.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Resource> + use<'a> {
        std::iter::successors(self.resources.get(name), |resource| self.resources.get(&resource.parent()?.resource))
    }

    /// The resource whose owner and allows decide for this one.
    pub fn decider<'a>(&'a self, resource: &'a Resource) -> &'a Resource {
        self.lineage(&resource.name).find(|above| !above.inherits()).unwrap_or(resource)
    }

    /// The resource and everything below it.
    pub fn family<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Resource> {
        self.resources.values().filter(move |resource| self.lineage(&resource.name).any(|above| above.name == name))
    }

    pub fn children<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Resource, &'a Parent)> {
        let parents = self.resources.values().filter_map(|resource| Some((resource, resource.parent()?)));
        parents.filter(move |(_, parent)| parent.resource == name)
    }

    /// The resources whose records, or who may read them, are not what they were under `earlier`.
    pub fn reads_differently_from(&self, earlier: &Self) -> Vec<ResourceName> {
        let outline = |catalog: &Self, name: &ResourceName| {
            let Resource { columns, plural, key, tenancy, owner, deleted_when, .. } =
                catalog.resources.get(name)?.clone();
            let columns: Vec<_> =
                columns.into_iter().map(|column| (column.field, column.exposed, column.kind)).collect();
            // A grant's id is its place in the file, which means nothing.
            let grants: BTreeSet<String> =
                catalog.grants.iter().filter(|grant| grant.covers(name)).map(Grant::to_string).collect();
            Some((columns, plural, key, tenancy, owner, deleted_when, grants))
        };
        let differs = |resource: &Resource| outline(self, &resource.name) != outline(earlier, &resource.name);
        let changed = self.resources.keys().filter(|name| self.lineage(name).any(differs));
        let removed = earlier.resources.keys().filter(|name| !self.resources.contains_key(*name));
        changed.chain(removed).cloned().collect()
    }

    /// The names of the resources that a grant on `target` bears on; `None` is `*`.
    pub fn covered_by(&self, target: Option<&str>) -> Vec<ResourceName> {
        match target {
            Some(name) => self.family(name).map(|resource| resource.name.clone()).collect(),
            None => self.resources.keys().cloned().collect(),
        }
    }
}
