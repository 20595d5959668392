//! The tree that a filter is compiled to.

use crate::model::Text;
use crate::model::catalog::Kind;

#[derive(Debug)]
pub struct Filter {
    pub(super) root: Condition,
    /// Without any of these the filter has no answer.
    pub(super) fields: Vec<Text>,
    pub(super) attributes: Vec<Text>,
}

#[derive(Debug)]
pub(super) enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// Both sides are read as the `Kind` of the column between them.
    Compare(Operator, Kind, Operand, Operand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Equal,
    Less,
    LessOrEqual,
    In,
    Contains,
    StartsWith,
    EndsWith,
}

#[derive(Debug)]
pub(super) enum Operand {
    /// A field, and a path into it if it holds JSON.
    Field(Text, Vec<Text>),
    Attribute(Text),
    /// As JSON.
    Literal(String),
    List(Vec<Operand>),
}

impl Filter {
    /// The record's fields without which it has no answer.
    pub fn fields(&self) -> &[Text] {
        &self.fields
    }

    /// The subject's attributes without which it has no answer.
    pub fn attributes(&self) -> &[Text] {
        &self.attributes
    }

    pub fn uses_subject(&self) -> bool {
        !self.attributes.is_empty()
    }
}
