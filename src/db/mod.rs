//! Reaching PostgreSQL: connections, the pool, and a private cluster for the demo and the tests.

mod cluster;
mod error;
mod pool;
mod target;
mod tls;

pub use cluster::Cluster;
pub use error::{DbError, ErrorKind};
pub use pool::{Database, Lease};
pub use target::{Connection, Target};

pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use crate::model::encoding::IMAGE_SETTINGS;

/// The version of the `rowcast` schema that this program works with.
pub const SCHEMA_VERSION: i32 = 2;

/// SQL for a `text[]` of these items.
pub fn text_array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let literals: Vec<String> = items.into_iter().map(|item| literal(item.as_ref())).collect();
    format!("array[{}]::text[]", literals.join(", "))
}

/// What a session sets before it makes images. `scope` is `local` or `session`.
pub fn pinned_settings(scope: &str) -> String {
    IMAGE_SETTINGS.iter().chain(&["jit = off"]).map(|setting| format!("set {scope} {setting};")).collect()
}

/// The first half of every advisory lock's key: "rowc".
const LOCK_SPACE: i32 = 0x726f_7763;

/// The second half.
#[derive(Clone, Copy)]
pub enum Lock {
    Gate = 1,
    Leader = 2,
    Work = 3,
    Migrate = 4,
}

impl Lock {
    /// SQL for the `pid` of each session that holds it in this database.
    pub fn holders(self) -> String {
        format!(
            "select pid from pg_locks
             where locktype = 'advisory' and granted and (classid, objid, objsubid) = ({LOCK_SPACE}, {}, 2)
                 and database = (select oid from pg_database where datname = current_database())",
            self as i32
        )
    }
}

impl std::fmt::Display for Lock {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{LOCK_SPACE}, {}", *self as i32)
    }
}
