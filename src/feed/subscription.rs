//! What a client asked to be sent. It can only narrow what the client may read.

use crate::filter::{Filter, FilterError, Vocabulary};
use crate::model::ResourceName;
use crate::model::catalog::{Catalog, Resource};
use crate::model::cursor::Feed;

pub struct Subscription {
    pub feed: Feed,
    /// As the client spelt them, since a later `migrate` may add one. `None` is all.
    pub resources: Option<Vec<ResourceName>>,
    /// With a filter there is exactly one resource. Boxed, since most streams have none.
    pub filter: Option<Box<ClientFilter>>,
    pub side_effects: bool,
}

pub struct ClientFilter {
    /// Kept to compile it again for a new catalog.
    source: String,
    pub compiled: Filter,
}

impl Subscription {
    pub fn includes(&self, resource: &str) -> bool {
        self.resources.as_ref().is_none_or(|names| names.iter().any(|name| name.eq_ignore_ascii_case(resource)))
    }

    pub fn resources_in<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Resource> {
        catalog.resources.values().filter(|resource| self.includes(&resource.name))
    }

    /// The names that the client gave and the catalog lacks.
    pub fn unknown_resources(&self, catalog: &Catalog) -> Vec<ResourceName> {
        let is_known = |name: &str| catalog.resources.keys().any(|known| known.eq_ignore_ascii_case(name));
        self.resources.iter().flatten().filter(|name| !is_known(name)).cloned().collect()
    }

    /// Narrows the subscription to the records of `resource` that match `source`.
    pub fn set_filter(&mut self, resource: &Resource, source: &str) -> Result<(), FilterError> {
        let compiled = Filter::compile(source, Vocabulary::Exposed(resource))?;
        self.filter = Some(Box::new(ClientFilter { source: source.into(), compiled }));
        self.resources = Some(vec![resource.name.clone()]);
        Ok(())
    }

    /// False if the filter's resource is gone, or it names a column that clients may no longer see.
    pub fn recompile(&mut self, catalog: &Catalog) -> bool {
        let resource = self.resources_in(catalog).next();
        let Some(filter) = &mut self.filter else { return true };
        let Some(resource) = resource else { return false };
        let Ok(compiled) = Filter::compile(&filter.source, Vocabulary::Exposed(resource)) else { return false };
        filter.compiled = compiled;
        true
    }
}
