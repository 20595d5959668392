//! The application's tables: what PostgreSQL says of them, how they have drifted, and the triggers that watch them.

pub mod drift;
mod fit;
mod needed;
pub mod shape;
pub mod triggers;
mod types;

pub use fit::{Fitted, fit, rebind};
pub use needed::NeededFields;
