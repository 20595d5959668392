//! A catalog with its filters compiled.

use std::sync::Arc;

use crate::filter::{Filter, FilterError, Vocabulary};
use crate::image::{ImageReader, Layout};
use crate::model::catalog::{Catalog, Resource};
use crate::model::grant::{Effect, Grant};
use crate::model::row::Row;
use crate::model::{Map, ResourceName, Set, Text};

pub type CompiledFilter = Result<Arc<Filter>, FilterError>;

pub struct Rules {
    pub version: i64,
    pub catalog: Catalog,
    /// They hold in every tenant.
    pub file_grants: Vec<Arc<Rule>>,
    /// By resource and source.
    filters: moka::sync::Cache<(ResourceName, Text), CompiledFilter>,
    soft_deletes: Map<ResourceName, CompiledFilter>,
    /// By which requests read each resource's rows.
    layouts: Map<ResourceName, (Layout, ImageReader)>,
}

/// A grant, with its filter compiled for each resource that it covers.
pub struct Rule {
    pub grant: Grant,
    filters: Vec<(ResourceName, CompiledFilter)>,
}

impl Rules {
    pub fn new(version: i64, catalog: Catalog) -> Self {
        let mut rules = Self {
            version,
            catalog,
            file_grants: Vec::new(),
            filters: moka::sync::Cache::new(20_000),
            soft_deletes: Map::default(),
            layouts: Map::default(),
        };
        rules.file_grants = rules.catalog.grants.iter().map(|grant| rules.rule(grant.clone())).collect();
        for resource in rules.catalog.resources.values() {
            if let Some(source) = &resource.deleted_when {
                let filter = rules.filter(resource, source);
                rules.soft_deletes.insert(resource.name.clone(), filter);
            }
            let needed = rules.fields_read_by_file(resource);
            let layout = Layout::new(&resource.columns, |column| needed.contains(&column.field));
            let reader = ImageReader::new(Some(&layout), &resource.columns);
            rules.layouts.insert(resource.name.clone(), (layout, reader));
        }
        rules
    }

    /// The fields that place or judge a record by the file's rules, or that its named events read.
    pub fn fields_read_by_file(&self, resource: &Resource) -> Set<Text> {
        let grants = self.catalog.grants.iter().filter(|grant| grant.covers(&resource.name));
        let of_events = resource.events.iter().flat_map(|event| event.when.iter().chain(&event.becomes));
        let sources = grants.filter_map(|grant| grant.filter.as_ref()).chain(&resource.deleted_when).chain(of_events);
        let mut fields: Set<Text> = resource.essential_fields().cloned().collect();
        for filter in sources.filter_map(|source| self.filter(resource, source).ok()) {
            fields.extend(filter.fields().iter().cloned());
        }
        fields.extend(
            resource.events.iter().flat_map(|event| event.data.iter().flatten()).map(|(_, field)| field.clone()),
        );
        fields
    }

    pub fn layout(&self, resource: &Resource) -> &(Layout, ImageReader) {
        &self.layouts[&resource.name]
    }

    pub fn resource(&self, name: &str) -> Option<&Resource> {
        self.catalog.resources.get(name)
    }

    /// Compiles a trusted filter, which may read hidden columns.
    pub fn filter(&self, resource: &Resource, source: &Text) -> CompiledFilter {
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

    /// The compile error of the grant's filter, on any resource where a decision would need it.
    pub fn filter_fault(&self, grant: &Grant) -> Option<FilterError> {
        let source = grant.filter.as_ref()?;
        // An allow on `*` is not evaluated on a child that inherits.
        let is_evaluated_on = |resource: &&Resource| {
            grant.covers(&resource.name)
                && (grant.resource.is_some() || grant.effect == Effect::Deny || !resource.inherits())
        };
        self.catalog.resources.values().filter(is_evaluated_on).find_map(|resource| self.filter(resource, source).err())
    }

    pub fn soft_delete(&self, resource: &Resource) -> Option<&CompiledFilter> {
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
    pub fn filter(&self, resource: &str) -> Option<&CompiledFilter> {
        self.filters.iter().find(|(name, _)| name == resource).map(|(_, filter)| filter)
    }
}
