//! Putting Rowcast into a database: the schema, the triggers, and the file bound to real tables.

mod bind;
mod check;
mod directory;
mod draft;
mod lock;
mod migrate;
pub mod shape;
mod triggers;
mod uninstall;

pub use draft::draft;
pub use migrate::{Wish, migrate, preview, required_definition};
pub use uninstall::uninstall;
