//! Record filters: a subset of CEL, lowered to one small tree that serves the evaluator, the
//! subscriber index and SQL preselection.

mod eval;
mod parse;
mod sql;
mod value;

pub use parse::{FilterError, Vocabulary};
pub use value::{FieldTerm, Term};

use crate::model::Text;
use crate::model::catalog::Kind;

#[derive(Debug)]
pub struct Filter {
    root: Condition,
    /// Without any of these the filter has no answer.
    fields: Vec<Text>,
    attributes: Vec<Text>,
}

#[derive(Debug)]
enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// Both sides are read as the `Kind` of the column between them.
    Test(Test, Kind, Operand, Operand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Test {
    Equal,
    Less,
    LessOrEqual,
    In,
    Contains,
    StartsWith,
    EndsWith,
}

#[derive(Debug)]
enum Operand {
    /// A field, and a path into it if it holds JSON.
    Field(Text, Vec<Text>),
    Attribute(Text),
    /// As JSON.
    Literal(String),
    List(Vec<Operand>),
}
