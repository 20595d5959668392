//! The fields that some rule reads, which a trigger must capture however large they are.

use futures_util::TryStreamExt;
use tokio_postgres::Client;

use crate::access::Rules;
use crate::db::DbError;
use crate::image::Layout;
use crate::model::catalog::{Column, Resource};
use crate::model::{Map, ResourceName, Set, Text};

/// It only grows: a field stays needed after its grant is revoked, until the next load.
#[derive(Clone, Default)]
pub struct NeededFields(Map<ResourceName, Set<Text>>);

impl NeededFields {
    /// Those that the file's own rules read.
    pub fn of_file(rules: &Rules) -> Self {
        let of_resource = |resource: &Resource| (resource.name.clone(), rules.fields_read_by_file(resource));
        Self(rules.catalog.resources.values().map(of_resource).collect())
    }

    /// Those that the file reads, or any grant in this table or view.
    pub async fn load(client: &Client, rules: &Rules, grants: &str) -> Result<Self, DbError> {
        let mut needed = Self::of_file(rules);
        let sql = format!("select distinct resource, filter from {grants} where filter is not null");
        let mut rows = std::pin::pin!(client.query_typed_raw(&sql, std::iter::empty::<(i32, _)>()).await?);
        while let Some(row) = rows.try_next().await? {
            needed.add_filter(rules, row.get("resource"), &row.get::<_, &str>("filter").into());
        }
        Ok(needed)
    }

    /// Notes the filter of a grant on `target`, or (`None`) on every resource. True if it reads anything new.
    pub fn add_filter(&mut self, rules: &Rules, target: Option<&str>, source: &Text) -> bool {
        let mut has_grown = false;
        for (name, fields) in self.0.iter_mut().filter(|(name, _)| target.is_none_or(|target| **name == target)) {
            let Some(resource) = rules.resource(name) else { continue };
            // Compiling is slow, and most filters name nothing new.
            let may_be_new = |column: &Column| {
                !fields.contains(&column.field) && (source.contains(&*column.field) || source.contains(&*column.name))
            };
            if resource.columns.iter().any(may_be_new)
                && let Ok(filter) = rules.filter(resource, source)
            {
                for field in filter.fields() {
                    has_grown |= fields.insert(field.clone());
                }
            }
        }
        has_grown
    }

    pub fn contains(&self, resource: &str, field: &str) -> bool {
        self.0.get(resource).is_some_and(|fields| fields.contains(field))
    }

    pub fn layout(&self, resource: &Resource) -> Layout {
        Layout::new(&resource.columns, |column| self.contains(&resource.name, &column.field))
    }
}
