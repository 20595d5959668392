//! `[directory]` as `migrate` bound it.

use serde::{Deserialize, Serialize};

use super::Text;
use super::column::Column;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// Qualified and quoted.
    pub table: String,
    /// Quoted, if the search path finds the table by it.
    pub bare_name: Option<String>,
    pub tenant: Option<Text>,
    /// No two of its rows are equal.
    pub is_keyed: bool,
    /// Its key, its tenant and what the queries read. A change to any other column is not captured.
    pub columns: Vec<Column>,
    /// The queries may read any column, even one that is added later.
    pub reads_all: bool,
    /// The unique column that is the users' `id`, if it has it. Deleting a row is then evidence that the user has gone.
    pub user_key: Option<Text>,
    /// The column of their tenant, if the id is unique only within that.
    pub user_tenant: Option<Text>,
}

impl Directory {
    pub fn has_queries(&self) -> bool {
        self.queries.iter().any(Option::is_some)
    }

    pub fn lists_users(&self) -> bool {
        self.queries[0].is_some()
    }
}
