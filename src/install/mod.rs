//! Putting Rowcast into a database: the schema, the triggers, and the file bound to real tables.

mod bind;
mod check;
mod migrate;
pub mod shape;
mod triggers;

pub use migrate::{migrate, plan, required_definition};
