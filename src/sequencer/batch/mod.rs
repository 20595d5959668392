//! A batch: what the transactions between two snapshots did, read from the outbox in one pass and bounded memory.

mod builder;
mod contents;
pub mod fold;
pub mod key_changes;

pub use builder::{BatchBuilder, GrantedKeys};
pub use contents::{Batch, Effects, Image, NetChange, Version};
