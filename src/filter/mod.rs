//! Record filters: a subset of CEL, lowered to one small tree that serves the evaluator, the
//! subscriber index and SQL preselection.

mod check;
mod error;
mod eval;
mod lower;
mod parse;
mod sql;
mod tree;
mod value;

pub use error::FilterError;
pub use lower::Vocabulary;
pub use tree::Filter;
pub use value::{FieldTerm, Term};
