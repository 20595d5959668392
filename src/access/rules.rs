//! A catalog with its filters compiled.

use std::sync::Arc;

use crate::filter::{Filter, FilterError, Vocabulary};
use crate::model::catalog::{Catalog, Resource};
use crate::model::grant::{Effect, Grant};
use crate::model::row::Row;
use crate::model::{Map, ResourceName, Text};

pub type Compiled = Result<Arc<Filter>, FilterError>;

pub struct Rules {
    pub version: i64,
    pub catalog: Catalog,
    /// The file's grants.
    pub everywhere: Vec<Arc<Rule>>,
    filters: moka::sync::Cache<(ResourceName, Text), Compiled>,
    soft_deletes: Map<ResourceName, Compiled>,
}

/// A grant, with its filter compiled for each resource that it covers.
pub struct Rule {
    pub grant: Grant,
    filters: Vec<(ResourceName, Compiled)>,
}

impl Rules {
    pub fn new(version: i64, catalog: Catalog) -> Self {
        let mut rules = Self {
            version,
            catalog,
            everywhere: Vec::new(),
            filters: moka::sync::Cache::new(20_000),
            soft_deletes: Map::default(),
        };
        rules.everywhere = rules.catalog.grants.iter().map(|grant| rules.rule(grant.clone())).collect();
        let resources = rules.catalog.resources.values();
        rules.soft_deletes = resources
            .filter_map(|resource| {
                Some((resource.name.clone(), rules.filter(resource, resource.deleted_when.as_ref()?)))
            })
            .collect();
        rules
    }

    pub fn resource(&self, name: &str) -> Option<&Resource> {
        self.catalog.resources.get(name)
    }

    /// Compiles a trusted filter, which may read hidden columns.
    pub fn filter(&self, resource: &Resource, source: &Text) -> Compiled {
        let compile = || Filter::compile(source, Vocabulary::All(resource)).map(Arc::new);
        self.filters.get_with((resource.name.clone(), source.clone()), compile)
    }

    pub fn rule(&self, grant: Grant) -> Arc<Rule> {
        let covered = self.catalog.resources.values().filter(|resource| grant.covers(&resource.name));
        let filters = covered
            .filter_map(|resource| Some((resource.name.clone(), self.filter(resource, grant.filter.as_ref()?))))
            .collect();
        Arc::new(Rule { grant, filters })
    }

    /// Why the grant's filter could never be evaluated somewhere that it would be asked.
    pub fn filter_fault(&self, grant: &Grant) -> Option<FilterError> {
        let is_asked = |resource: &&Resource| {
            grant.covers(&resource.name)
                && (grant.resource.is_some() || grant.effect == Effect::Deny || !resource.inherits())
        };
        self.catalog
            .resources
            .values()
            .filter(is_asked)
            .find_map(|resource| self.filter(resource, grant.filter.as_ref()?).err())
    }

    pub fn soft_delete(&self, resource: &Resource) -> Option<&Compiled> {
        self.soft_deletes.get(&resource.name)
    }

    /// Whether the row counts as a record. If `deleted_when` cannot be evaluated, it does not.
    pub fn is_alive(&self, resource: &Resource, row: &Row) -> bool {
        self.soft_delete(resource).is_none_or(|filter| {
            filter.as_ref().is_ok_and(|filter| filter.matches(row, &Row::default()) == Some(false))
        })
    }
}

impl Rule {
    /// `None` if the grant has no filter.
    pub fn filter(&self, resource: &str) -> Option<&Compiled> {
        self.filters.iter().find(|(name, _)| name == resource).map(|(_, filter)| filter)
    }
}
