//! The catalog by position, since a batch names a resource millions of times.

use std::sync::Arc;

use super::fold::ResourceIndex;
use crate::access::Rules;
use crate::model::catalog::{Health, Resource};
use crate::model::row::Row;
use crate::model::{Map, RecordId, Set};

pub struct Sources {
    pub rules: Arc<Rules>,
    pub by_table: Map<String, ResourceIndex>,
    /// The tables and their partitions.
    pub relations: Set<u32>,
    pub resources: Vec<Source>,
}

pub struct Source {
    pub resource: Resource,
    pub parent: Option<ResourceIndex>,
    pub is_parent: bool,
    /// Other records refer to it, so its deletes can have side effects.
    pub is_referred: bool,
}

impl Sources {
    pub fn new(rules: Arc<Rules>, relations: Set<u32>) -> Self {
        let all = &rules.catalog.resources;
        let source = |resource: &Resource| Source {
            resource: resource.clone(),
            parent: resource
                .parent()
                .and_then(|parent| all.keys().position(|name| *name == parent.resource))
                .map(|index| index as ResourceIndex),
            is_parent: rules.catalog.children(&resource.name).next().is_some(),
            is_referred: all
                .values()
                .flat_map(|other| &other.references)
                .any(|reference| reference.resource == resource.name),
        };
        let served = all.values().zip(0..).filter(|(resource, _)| resource.health != Health::Withheld);
        Self {
            by_table: served.map(|(resource, index)| (resource.table.clone(), index)).collect(),
            relations,
            resources: all.values().map(source).collect(),
            rules: rules.clone(),
        }
    }

    /// The child's resource again, with the id of the row's parent.
    pub fn parent_id(&self, child: ResourceIndex, row: &Row) -> Option<(ResourceIndex, RecordId)> {
        Some((child, row.text(&self[child].resource.parent()?.field)?.into()))
    }

    pub fn index_of(&self, name: &str) -> Option<ResourceIndex> {
        self.resources
            .binary_search_by(|source| source.resource.name.as_str().cmp(name))
            .ok()
            .map(|index| index as ResourceIndex)
    }
}

impl std::ops::Index<ResourceIndex> for Sources {
    type Output = Source;

    fn index(&self, index: ResourceIndex) -> &Source {
        &self.resources[usize::from(index)]
    }
}
