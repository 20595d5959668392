//! Evaluating a filter on a row, and finding the values that a matching row must have.

use std::cmp::Ordering;

use serde_json::value::RawValue;

use super::tree::{Condition, Filter, Operand, Operator};
use super::value::{FieldTerm, Term, Value};
use crate::model::Text;
use crate::model::catalog::Kind;
use crate::model::row::{Row, member};

impl Filter {
    /// `None` when the row lacks a field, or the subject an attribute, that the filter needs.
    pub fn matches(&self, row: &Row, subject: &Row) -> Option<bool> {
        let has_answer = self.has_attributes(subject) && self.fields.iter().all(|field| row.get(field).is_some());
        has_answer.then(|| self.root.holds(row, subject))
    }

    pub(super) fn has_attributes(&self, subject: &Row) -> bool {
        self.attributes.iter().all(|name| subject.get(name).is_some_and(|json| json != "null"))
    }

    /// Field values of which every matching row has at least one, if the filter implies any.
    pub fn terms(&self, subject: &Row) -> Option<Vec<FieldTerm>> {
        self.root.terms(subject)
    }
}

impl Condition {
    fn holds(&self, row: &Row, subject: &Row) -> bool {
        let (operator, kind, left, right) = match self {
            Self::All(parts) => return parts.iter().all(|part| part.holds(row, subject)),
            Self::Any(parts) => return parts.iter().any(|part| part.holds(row, subject)),
            Self::Not(inner) => return !inner.holds(row, subject),
            Self::Compare(operator, kind, left, right) => (*operator, *kind, left, right),
        };
        let left = Value::read(left.json(row, subject), kind);
        if operator == Operator::In {
            return right.items(row, subject).into_iter().any(|item| Value::read(item, kind).equals(&left));
        }
        let right = Value::read(right.json(row, subject), kind);
        match (operator, &left, &right) {
            (Operator::Equal, ..) => left.equals(&right),
            (Operator::Less, ..) => left.order(&right).is_some_and(Ordering::is_lt),
            (Operator::LessOrEqual, ..) => left.order(&right).is_some_and(Ordering::is_le),
            (Operator::Contains, Value::Text(whole), Value::Text(part)) => whole.contains(&**part),
            (Operator::StartsWith, Value::Text(whole), Value::Text(part)) => whole.starts_with(&**part),
            (Operator::EndsWith, Value::Text(whole), Value::Text(part)) => whole.ends_with(&**part),
            _ => false,
        }
    }

    fn terms(&self, subject: &Row) -> Option<Vec<FieldTerm>> {
        match self {
            Self::All(parts) => {
                // Any one part will do, so take the most selective. A boolean halves the subscribers at best.
                let choices = parts.iter().filter_map(|part| part.terms(subject));
                choices.min_by_key(|terms| (terms.iter().any(|term| term.kind == Kind::Boolean), terms.len()))
            }
            Self::Any(parts) => {
                Some(parts.iter().map(|part| part.terms(subject)).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Not(_) => None,
            Self::Compare(_, kind, ..) => {
                let (field, values) = self.membership(subject)?;
                Some(
                    values
                        .into_iter()
                        .map(|json| FieldTerm { field: field.clone(), kind: *kind, term: Term::of(json, *kind) })
                        .collect(),
                )
            }
        }
    }

    /// Reads `field == value`, `field in values` and `value in field` as a field and its values.
    pub(super) fn membership<'a>(&'a self, subject: &'a Row) -> Option<(&'a Text, Vec<&'a str>)> {
        let Self::Compare(operator @ (Operator::Equal | Operator::In), _, left, right) = self else { return None };
        match (left.column(), right.column()) {
            (Some(field), None) if *operator == Operator::In && right.is_constant() => {
                Some((field, right.items(subject, subject)))
            }
            (Some(field), None) => Some((field, vec![right.constant(subject)?])),
            (None, Some(field)) => Some((field, vec![left.constant(subject)?])),
            _ => None,
        }
    }
}

impl Operand {
    fn json<'a>(&'a self, row: &'a Row, subject: &'a Row) -> &'a str {
        let json = match self {
            Self::Field(field, path) => {
                row.get(field).and_then(|json| path.iter().try_fold(json, |json, name| member(json, name)))
            }
            Self::Attribute(name) => subject.get(name),
            Self::Literal(json) => Some(json.as_str()),
            Self::List(_) => Some("[]"),
        };
        json.unwrap_or("null")
    }

    fn items<'a>(&'a self, row: &'a Row, subject: &'a Row) -> Vec<&'a str> {
        match self {
            Self::List(items) => items.iter().map(|item| item.json(row, subject)).collect(),
            _ => elements(self.json(row, subject)),
        }
    }

    pub(super) fn column(&self) -> Option<&Text> {
        match self {
            Self::Field(field, path) if path.is_empty() => Some(field),
            _ => None,
        }
    }

    fn is_constant(&self) -> bool {
        match self {
            Self::Field(..) => false,
            Self::List(items) => items.iter().all(Self::is_constant),
            Self::Attribute(_) | Self::Literal(_) => true,
        }
    }

    pub(super) fn constant<'a>(&'a self, subject: &'a Row) -> Option<&'a str> {
        self.is_constant().then(|| self.json(subject, subject))
    }
}

impl Term {
    /// The terms under which a field's value is looked up: its own, and an array's elements'.
    pub fn all_of(json: &str, kind: Kind) -> impl Iterator<Item = Self> {
        std::iter::once(json).chain(elements(json)).map(move |json| Self::of(json, kind))
    }
}

fn elements(json: &str) -> Vec<&str> {
    if !json.starts_with('[') {
        return Vec::new();
    }
    serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default().into_iter().map(RawValue::get).collect()
}
