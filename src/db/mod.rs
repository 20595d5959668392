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

/// What `to_json` follows. Triggers and readers share these, so that one row always has one image.
pub const IMAGE_SETTINGS: [&str; 6] = [
    "timezone = 'UTC'",
    "datestyle = 'ISO'",
    "intervalstyle = 'iso_8601'",
    "bytea_output = 'hex'",
    "extra_float_digits = 1",
    "lc_monetary = 'C'",
];

/// For a reader. `scope` is `local` or `session`.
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
