//! SQL that reads records with their ancestors and grants, and the chains that its rows make.

use std::sync::Arc;

use compact_str::format_compact;

use crate::access::{Identity, Rules};
use crate::db::{DbError, literal, text_array};
use crate::model::catalog::{Column, Kind, Resource, Tenancy};
use crate::model::entry::{Chain, Link};
use crate::model::interned::Interned;
use crate::model::path::{self, Address};
use crate::model::{RecordId, ResourceName, Text};

/// The record's table is `t0`, its parent's `t1`, and so on.
pub struct Selection<'a> {
    pub rules: &'a Rules,
    pub identity: &'a Identity,
    pub lineage: Vec<&'a Resource>,
    /// The id that the path demands of each link.
    ids: Vec<Option<RecordId>>,
    names: Vec<ColumnNames>,
}

/// What a link's two result columns are called. Made once, since a list reads them from every row.
#[derive(Clone)]
struct ColumnNames {
    image: Text,
    grants: Text,
}

impl ColumnNames {
    fn at(depth: usize) -> Self {
        Self { image: format_compact!("rowcast_image_{depth}"), grants: format_compact!("rowcast_grants_{depth}") }
    }
}

pub fn alias(depth: usize) -> String {
    format!("t{depth}")
}

/// The value in the column's own type, so that its indexes serve.
pub fn typed(column: &Column, value: &str) -> Option<String> {
    let type_name = if column.kind == Kind::Integer { "int8" } else { &column.base_type };
    column.admits(value).then(|| format!("{}::{type_name}", literal(value)))
}

pub fn equals(alias: &str, column: &Column, value: &str) -> String {
    typed(column, value).map_or("false".into(), |value| format!("{alias}.{} = {value}", column.quoted()))
}

pub fn has_id(alias: &str, resource: &Resource, id: &str) -> String {
    let parts = resource.key_columns().zip(path::split_key(resource, id));
    parts.map(|(column, part)| equals(alias, column, &part)).collect::<Vec<_>>().join(" and ")
}

impl<'a> Selection<'a> {
    pub fn new(rules: &'a Rules, identity: &'a Identity, address: &Address<'a>) -> Self {
        let ids = std::iter::once(&address.id).chain(&address.parents).cloned().collect();
        let lineage: Vec<_> = rules.catalog.lineage(&address.resource.name).collect();
        let names = (0..lineage.len()).map(ColumnNames::at).collect();
        Self { rules, identity, lineage, ids, names }
    }

    /// The same resource's record of this id, under whatever parent.
    pub fn of_id(&self, id: RecordId) -> Self {
        Self { ids: vec![Some(id)], lineage: self.lineage.clone(), names: self.names.clone(), ..*self }
    }

    fn required_id(&self, depth: usize) -> Option<&RecordId> {
        self.ids.get(depth)?.as_ref()
    }

    /// The nearest link that does not inherit. Its owner and its allows decide for the record.
    pub fn deciding_depth(&self) -> usize {
        self.lineage.iter().position(|resource| !resource.inherits()).unwrap_or(0)
    }

    /// `from` and `where`, which keep to the caller's tenant and the path.
    pub fn source(&self) -> String {
        let mut sql = format!("from {} t0", self.lineage[0].table);
        let mut conditions = vec!["true".to_owned()];
        for (depth, resource) in self.lineage.iter().enumerate() {
            let (own, above) = (alias(depth), alias(depth + 1));
            if let Some(id) = self.required_id(depth) {
                conditions.push(has_id(&own, resource, id));
            }
            match (&resource.tenancy, resource.placement().and_then(|field| resource.column(field))) {
                (Tenancy::Field(_), Some(column)) => conditions.push(equals(&own, column, &self.identity.tenant)),
                (Tenancy::Parent(_), Some(column)) => {
                    let parent = self.lineage[depth + 1];
                    let key = parent.key_columns().next().unwrap_or(column);
                    let (left, right) = (format!("{above}.{}", key.quoted()), format!("{own}.{}", column.quoted()));
                    let is_comparable = key.base_type == column.base_type
                        || (key.kind == column.kind && matches!(key.kind, Kind::Integer | Kind::Text));
                    let on = if is_comparable {
                        format!("{left} = {right}")
                    } else {
                        format!("{} = {}", key.id_sql(&above), column.id_sql(&own))
                    };
                    sql += &format!(" join {} {above} on {on}", parent.table);
                }
                (tenancy, _) => conditions.push((*tenancy == Tenancy::Fixed(self.identity.tenant.clone())).to_string()),
            }
        }
        format!("{sql} where {}", conditions.join(" and "))
    }

    /// Each link's image and grants. Grants are skipped on resources that `granted` leaves out.
    pub fn columns(&self, granted: Option<&[ResourceName]>) -> String {
        let Identity { tenant, user, token } = self.identity;
        let caller =
            format!("{}, {}, {}", literal(tenant), literal(user), token.as_deref().map_or("null".into(), literal));
        let links = self.lineage.iter().enumerate().map(|(depth, resource)| {
            let own = alias(depth);
            // A large hidden value is fetched only if a filter may read it, just as a trigger captures it.
            let is_filtered = |name: &str| {
                let column = resource.columns.iter().find(|column| column.name == name)?;
                Some(format!(
                    "(select rowcast.is_filtered({}, {}))",
                    literal(tenant),
                    text_array([&column.name, &column.field])
                ))
            };
            let image = self.rules.layout(resource).0.sql_including(&own, is_filtered);
            let grants = if granted.is_none_or(|granted| granted.contains(&resource.name)) {
                format!("rowcast.record_grants({}, {}, {caller})", literal(&resource.name), resource.id_sql(&own))
            } else {
                "null::text".into()
            };
            format!("{image} as {}, {grants} as {}", self.names[depth].image, self.names[depth].grants)
        });
        links.collect::<Vec<_>>().join(", ")
    }

    pub fn one(&self) -> String {
        format!("select {} {}", self.columns(None), self.source())
    }

    pub fn links(&self, found: &tokio_postgres::Row) -> Result<Chain, DbError> {
        let links = self.lineage.iter().enumerate().map(|(depth, resource)| {
            let row = self.rules.layout(resource).1.read(found.get(self.names[depth].image.as_str()));
            let row = row.ok_or_else(|| DbError::Unreadable("a row's image".into()))?;
            let grants = found
                .get::<_, Option<&str>>(self.names[depth].grants.as_str())
                .map(serde_json::from_str)
                .transpose()?
                .unwrap_or_default();
            Ok(Interned::new(Link {
                resource: resource.name.clone(),
                id: row.id(resource).unwrap_or_default(),
                row: Arc::new(row),
                grants,
            }))
        });
        links.collect()
    }

    /// Whether the record is at the path and is not soft-deleted.
    pub fn holds(&self, chain: &Chain) -> bool {
        self.is_placed(chain) && self.rules.is_alive(self.lineage[0], &chain[0].row)
    }

    /// Whether the record is in the caller's tenant, at the path, under live ancestors. SQL's
    /// equality is looser than that of ids (`1.0`, `citext`).
    pub fn is_placed(&self, chain: &Chain) -> bool {
        self.lineage.iter().zip(chain).enumerate().all(|(depth, (resource, link))| {
            let is_placed = match resource.parent() {
                Some(parent) => link.row.text(&parent.field).is_some_and(|id| chain[depth + 1].id == *id),
                None => link.row.tenant(resource).as_ref() == Some(&self.identity.tenant),
            };
            is_placed
                && self.required_id(depth).is_none_or(|id| *id == link.id)
                && (depth == 0 || self.rules.is_alive(resource, &link.row))
        })
    }

    /// The record that [`Self::one`] found, if it is one.
    pub fn chain(&self, found: &[tokio_postgres::Row]) -> Result<Option<Chain>, DbError> {
        Ok(found.first().map(|found| self.links(found)).transpose()?.filter(|chain| self.holds(chain)))
    }
}
