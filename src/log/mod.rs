//! The log: each tenant's entries, numbered and stored in pages. The sequencer writes it, and every gateway follows it.

mod codec;
mod follower;
mod reader;
mod writer;

pub use follower::{Follower, Sink, Statements as FollowerStatements};
pub use reader::read;
pub use writer::{Appended, Writer};
