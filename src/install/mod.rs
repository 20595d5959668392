//! Putting Rowcast into a database: the schema, the triggers, and the file bound to real tables.

mod bind;
mod check;
mod continuity;
mod definition;
mod draft;
mod lock;
mod migrate;
mod uninstall;

pub use definition::required_definition;
pub use draft::draft;
pub use migrate::{Goal, migrate, preview};
pub use uninstall::uninstall;
