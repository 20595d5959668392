//! Reading and writing records. SQL preselects; the stream's own decision has the last word.

mod error;
mod explain;
mod list;
mod request;
mod scan;
mod select;
mod statement;
mod write;

pub use error::RecordError;
pub use explain::{Explanation, explain};
pub use list::{ListQuery, Page};
pub use request::{Record, Records};
pub use write::Write;
