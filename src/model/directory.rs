//! `[directory]` as `migrate` bound it, and the SQL that runs its queries.

use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// Users, members and grants.
    pub queries: [Option<Query>; 3],
    pub watch: Vec<Watch>,
    /// The queries reach the watched tables by bare names alone, so earlier states can stand in for them.
    pub can_rewind: bool,
    /// The queries read the clock, a view or a function, so their rows can change with no write.
    pub is_volatile: bool,
    /// A watched table, or its trigger, is gone.
    #[serde(rename = "is_blind")]
    pub is_unwatched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub sql: String,
    pub tenant_type: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// Qualified and quoted.
    pub table: String,
    /// Quoted, if the search path finds the table by it.
    pub bare_name: Option<String>,
    pub tenant: Option<Text>,
    /// No two of its rows are equal.
    pub is_keyed: bool,
}

pub fn text_array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let literals: Vec<String> = items.into_iter().map(|item| escape_literal(item.as_ref())).collect();
    format!("array[{}]::text[]", literals.join(", "))
}

impl Directory {
    /// The call that lists these tenants, or all. The test on `tenant` keeps its type, so that indexes serve.
    pub fn relist(&self, tenants: Option<&[Text]>) -> String {
        let tenants = tenants.map(text_array);
        let rows = self.queries.each_ref().map(|query| {
            let Some(Query { sql, tenant_type }) = query else { return "'{}'".into() };
            let only =
                tenants.as_ref().map(|tenants| format!(" where listed.tenant = any ({tenants}::{tenant_type}[])"));
            format!("array(select to_jsonb(listed.*) from (\n{sql}\n) listed{})", only.unwrap_or_default())
        });
        format!("select * from rowcast.relist({}, {})", tenants.as_deref().unwrap_or("null"), rows.join(", "))
    }

    /// A `with` clause under which each watched table's bare name means what `stand_in` selects.
    pub fn shadows(&self, stand_in: impl Fn(usize, &Watch) -> Option<String>) -> String {
        let shadows = self.watch.iter().enumerate().filter_map(|(index, watch)| {
            Some(format!("{} as not materialized ({})", watch.bare_name.as_ref()?, stand_in(index, watch)?))
        });
        let shadows = shadows.collect::<Vec<_>>().join(", ");
        if shadows.is_empty() { shadows } else { format!("with {shadows} ") }
    }
}
