//! Rowcast streams PostgreSQL row changes to exactly those who may read them.
//!
//! ```text
//! write -> trigger -> outbox -> sequencer -> log -> tenant -> decision -> encoder -> socket
//! ```
//!
//! Each module imports only from those below it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli` | One file a command. |
//! | `gateway`, `doctor` | Puts the parts together and runs them; checks an installation. |
//! | `http` | Listeners, routes, errors, limits, TLS, the console. |
//! | `feed` | Rings, the subscriber index, the two encoders, a stream's life. |
//! | `records`, `manage` | Reading and writing records; users, grants and tokens. |
//! | `auth` | A token becomes a caller. |
//! | `capture` | Waking, sequencing, the directory, the log. |
//! | `install` | `init`, `migrate` and `uninstall`: the schema, the triggers, the file bound to tables. |
//! | `access` | Rules, a caller's rights, the decision, the resolver. |
//! | `db` | Connections, TLS to PostgreSQL, the private cluster. |
//! | `filter` | The CEL subset. |
//! | `status`, `metrics` | The gateway's own health; what it exports to Prometheus. |
//! | `model` | Configuration, ids, resources, rows, paths, entries. |

mod access;
mod auth;
mod capture;
pub mod cli;
pub mod db;
mod doctor;
mod feed;
pub mod filter;
mod gateway;
mod http;
mod install;
mod manage;
mod metrics;
pub mod model;
mod records;
pub mod status;
