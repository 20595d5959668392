//! Resources as `migrate` bound them to real tables and columns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::encoding::Encoding;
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: Text,
    /// The name in records and filters.
    pub field: Text,
    /// `attnum`: with the name, the column's identity.
    pub number: i16,
    pub exposed: bool,
    pub kind: Kind,
    pub is_array: bool,
    /// Without domain or length, so that a cast to it neither checks nor truncates.
    pub base_type: String,
    pub declared_type: String,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    pub encoding: Encoding,
    pub is_fixed_width: bool,
}

/// How a column's values (or its array's elements) compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Uuid,
    Time,
    /// Anything else that a record shows as a string.
    #[default]
    Label,
    Json,
}

impl Column {
    pub fn quoted(&self) -> String {
        postgres_protocol::escape::escape_identifier(&self.name)
    }

    /// SQL that is true where this column is one of `ids`, a `text[]` of values that came from
    /// `origin`. Ids that [`Self::admits`] refuses must be left out.
    pub fn is_any_of(&self, alias: &str, ids: &str, origin: &Self) -> String {
        let column = format!("{alias}.{}", self.quoted());
        match self.kind {
            Kind::Integer => format!("{column} = any ({ids}::int8[])"),
            Kind::Text => format!("{column} = any ({ids})"),
            _ if self.kind == Kind::Uuid || self.base_type == origin.base_type => {
                format!("{column} = any ({ids}::{}[])", self.base_type)
            }
            _ => format!("{} = any ({ids})", self.id_sql(alias)),
        }
    }

    /// SQL for the value as an id spells it. `to_json` would run the cast of whoever owns a type that is not built in.
    pub fn id_sql(&self, alias: &str) -> String {
        let column = format!("{alias}.{}", self.quoted());
        if self.base_type.contains('.') {
            format!("concat({column})")
        } else {
            format!("(to_json({column}) #>> '{{}}')")
        }
    }

    /// False for an id that would make the cast fail.
    pub fn admits(&self, id: &str) -> bool {
        match self.kind {
            Kind::Integer => id.parse::<i64>().is_ok(),
            Kind::Uuid => id.len() == 36 && uuid::Uuid::try_parse(id).is_ok(),
            _ => !id.contains('\0'),
        }
    }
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
