//! The catalog's resources by index, since a batch names one millions of times.

use std::sync::Arc;

use crate::access::{Fingerprints, Rules};
use crate::model::catalog::Resource;
use crate::model::row::Row;
use crate::model::{RecordId, TenantId, Text};

pub type ResourceIndex = u16;

/// Names one record.
pub type Key = (ResourceIndex, RecordId);

/// What a row's own columns say of where it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    Tenant(TenantId),
    /// Under a parent with this id. The index is the child's.
    Parent(ResourceIndex, RecordId),
    /// The column is null, or its value is unknown.
    Nowhere,
}

impl Placement {
    /// The resource of a row that is under a parent.
    pub fn child(&self) -> Option<ResourceIndex> {
        match self {
            Self::Parent(child, _) => Some(*child),
            Self::Tenant(_) | Self::Nowhere => None,
        }
    }
}

pub struct Resources {
    pub rules: Arc<Rules>,
    all: Vec<Indexed>,
}

pub struct Indexed {
    pub resource: Resource,
    pub parent: Option<ResourceIndex>,
    pub is_parent: bool,
    /// Other records refer to it, so its deletes can have side effects.
    pub is_referred: bool,
    /// The table, its partitions and its composite and enum types.
    pub relations: Vec<u32>,
    /// Without any of these, a row cannot be placed or judged at all.
    required_fields: Vec<Text>,
}

impl Resources {
    pub fn new(rules: Arc<Rules>, fingerprints: &Fingerprints) -> Self {
        let resources = &rules.catalog.resources;
        let index = |resource: &Resource| {
            let parent =
                resource.parent().and_then(|parent| resources.keys().position(|name| *name == parent.resource));
            let mut references = resources.values().flat_map(|other| &other.references);
            let soft_delete = rules.soft_delete(resource).into_iter().flatten().flat_map(|filter| filter.fields());
            Indexed {
                resource: resource.clone(),
                parent: parent.map(|index| index as ResourceIndex),
                is_parent: rules.catalog.children(&resource.name).next().is_some(),
                is_referred: references.any(|reference| reference.resource == resource.name),
                relations: fingerprints.of([resource.name.as_str()]).relations,
                required_fields: resource.essential_fields().chain(soft_delete).cloned().collect(),
            }
        };
        Self { all: resources.values().map(index).collect(), rules }
    }

    pub fn index_of(&self, name: &str) -> Option<ResourceIndex> {
        let found = self.all.binary_search_by(|indexed| indexed.resource.name.as_str().cmp(name));
        found.ok().map(|index| index as ResourceIndex)
    }

    /// The resource and everything below it.
    pub fn family(&self, index: ResourceIndex) -> impl Iterator<Item = ResourceIndex> {
        self.rules.catalog.family(&self[index].resource.name).filter_map(|resource| self.index_of(&resource.name))
    }

    pub fn can_judge(&self, index: ResourceIndex, row: &Row) -> bool {
        row.unknown_fields().all(|unknown| !self[index].required_fields.iter().any(|field| field == unknown))
    }

    pub fn placement(&self, index: ResourceIndex, row: &Row) -> Placement {
        let resource = &self[index].resource;
        let found = match resource.parent() {
            Some(parent) => row.text(&parent.field).map(|id| Placement::Parent(index, id.into())),
            None => row.tenant(resource).map(Placement::Tenant),
        };
        found.unwrap_or(Placement::Nowhere)
    }

    pub fn parent_key(&self, placement: &Placement) -> Option<Key> {
        match placement {
            Placement::Parent(child, id) => Some((self[*child].parent?, id.clone())),
            Placement::Tenant(_) | Placement::Nowhere => None,
        }
    }
}

impl std::ops::Index<ResourceIndex> for Resources {
    type Output = Indexed;

    fn index(&self, index: ResourceIndex) -> &Indexed {
        &self.all[usize::from(index)]
    }
}
