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
//! | `sequencer` | From the outbox to the log. |
//! | `install` | `init`, `migrate` and `uninstall`. |
//! | `directory`, `log` | Access that the application's own queries list; each tenant's numbered entries. |
//! | `schema` | The application's tables: their shapes, their drift and their triggers. |
//! | `access` | Rules, a caller's rights, the decision, the resolver. |
//! | `image` | A row's columns as PostgreSQL's text, and from that to JSON. |
//! | `db` | Connections, TLS to PostgreSQL, the private cluster. |
//! | `filter` | The CEL subset. |
//! | `status`, `metrics` | The gateway's own health; what it exports to Prometheus. |
//! | `model` | Configuration, ids, resources, rows, paths, entries. |

mod access;
mod auth;
pub mod cli;
pub mod db;
mod directory;
mod doctor;
mod feed;
pub mod filter;
mod gateway;
mod http;
mod image;
mod install;
mod log;
mod manage;
mod metrics;
pub mod model;
mod records;
mod schema;
mod sequencer;
mod status;
