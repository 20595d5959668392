//! The nouns that every other module speaks in. Nothing here does I/O, except reading the file.

mod aliases;
pub mod catalog;
mod column;
pub mod config;
pub mod cursor;
pub mod directory;
pub mod encoding;
pub mod entry;
#[cfg(test)]
pub mod fixtures;
pub mod grant;
mod ids;
pub mod interned;
pub mod order;
pub mod path;
pub mod row;
pub mod spec;
pub mod spelling;
pub mod tuning;
mod verb;

pub use aliases::{Map, Set, Text};
pub use ids::{GrantId, RecordId, ResourceName, Subject, TenantId, TokenId, UserId};
