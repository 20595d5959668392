//! The outbox: its rows, the layouts by which their images are read, and cleaning it up.

pub mod cleanup;
mod layouts;
mod reader;
mod row;

pub use layouts::{Layouts, Source};
pub use reader::{Reader, State, weighs_more};
pub use row::{COLUMNS, Operation, OutboxRow};
