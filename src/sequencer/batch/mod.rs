//! A batch: what the transactions between two snapshots did, read from the outbox in one pass and bounded memory.

mod builder;
mod contents;
pub mod fold;
mod granted_keys;
pub mod key_changes;

pub use builder::BatchBuilder;
pub use contents::{Batch, Effects, Image, NetChange, Version};
pub use granted_keys::GrantedKeys;
