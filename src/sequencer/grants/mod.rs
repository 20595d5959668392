//! Grants across a batch. The `timeline` answers which stood at a moment, and is only read by events. The
//! `lifecycle` decides which go or move, and only on evidence. `store` reads and writes the tables for both.

mod lifecycle;
mod store;
mod timeline;

pub use lifecycle::Notification;
pub use store::{check_records, follow_records, load_granted_keys, load_targets, note_truncates, save};
pub use timeline::{GrantTimeline, Target};
