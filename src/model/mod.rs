//! The nouns that every other module speaks in. Nothing here does I/O, except reading the file.

pub mod catalog;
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

pub use ids::{GrantId, RecordId, ResourceName, Subject, TenantId, TokenId, UserId};

/// Names are short and copied often, so they are stored inline.
pub type Text = compact_str::CompactString;
pub type Map<K, V> = foldhash::HashMap<K, V>;
pub type Set<T> = foldhash::HashSet<T>;
