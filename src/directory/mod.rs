//! `[directory]`: users, members and grants that the application's own queries list.
//!
//! `bind` checks the queries and finds what they read. `changes` collects a batch's writes to those tables.
//! `refresh` then runs the queries again, and gives each difference to the transaction that made it.

mod bind;
mod changes;
mod listing;
mod refresh;
mod sql;
mod tokens;

pub use bind::bind;
pub use changes::{LaterChanges, Scope, WatchedChanges, WatchedImage};
pub use refresh::{Refresh, Refresher, Uncertainty};
pub use sql::relist_sql;
