//! Reading and writing records. SQL narrows the candidates; `access::decide`, which streams use too, decides.

mod body;
mod error;
mod explain;
mod get;
mod list;
mod record;
mod request;
mod scan;
mod select;
mod statement;
mod write;

pub use error::RecordError;
pub use explain::{Explanation, explain};
pub use list::{ListQuery, Page};
pub use record::Record;
pub use request::Records;
pub use write::Write;
