//! Asking a filter about a row, and about which rows it could ever match.

use std::cmp::Ordering;

use serde_json::value::RawValue;

use super::value::{FieldTerm, Term, Value};
use super::{Condition, Filter, Operand, Test};
use crate::model::Text;
use crate::model::catalog::Kind;
use crate::model::row::{Row, member};

impl Filter {
    /// `None` when the row lacks a field, or the subject an attribute, that the filter needs.
    pub fn matches(&self, row: &Row, subject: &Row) -> Option<bool> {
        let answerable = self.suits(subject) && self.fields.iter().all(|field| row.get(field).is_some());
        answerable.then(|| self.root.holds(row, subject))
    }

    pub(super) fn suits(&self, subject: &Row) -> bool {
        self.attributes.iter().all(|name| subject.get(name).is_some_and(|json| json != "null"))
    }

    /// Field values of which every matching row has at least one, if the filter implies any.
    pub fn terms(&self, subject: &Row) -> Option<Vec<FieldTerm>> {
        self.root.terms(subject)
    }
}

impl Condition {
    fn holds(&self, row: &Row, subject: &Row) -> bool {
        let (test, kind, left, right) = match self {
            Self::All(parts) => return parts.iter().all(|part| part.holds(row, subject)),
            Self::Any(parts) => return parts.iter().any(|part| part.holds(row, subject)),
            Self::Not(inner) => return !inner.holds(row, subject),
            Self::Test(test, kind, left, right) => (*test, *kind, left, right),
        };
        let left = Value::read(left.json(row, subject), kind);
        if test == Test::In {
            return right.items(row, subject).into_iter().any(|item| Value::read(item, kind).equals(&left));
        }
        let right = Value::read(right.json(row, subject), kind);
        match (test, &left, &right) {
            (Test::Equal, ..) => left.equals(&right),
            (Test::Less, ..) => left.order(&right).is_some_and(Ordering::is_lt),
            (Test::LessOrEqual, ..) => left.order(&right).is_some_and(Ordering::is_le),
            (Test::Contains, Value::Text(whole), Value::Text(part)) => whole.contains(&**part),
            (Test::StartsWith, Value::Text(whole), Value::Text(part)) => whole.starts_with(&**part),
            (Test::EndsWith, Value::Text(whole), Value::Text(part)) => whole.ends_with(&**part),
            _ => false,
        }
    }

    fn terms(&self, subject: &Row) -> Option<Vec<FieldTerm>> {
        match self {
            Self::All(parts) => {
                // A boolean splits the streams in two at best.
                let choices = parts.iter().filter_map(|part| part.terms(subject));
                choices.min_by_key(|terms| (terms.iter().any(|term| term.kind == Kind::Boolean), terms.len()))
            }
            Self::Any(parts) => {
                Some(parts.iter().map(|part| part.terms(subject)).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Not(_) => None,
            Self::Test(_, kind, ..) => {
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
        let Self::Test(test @ (Test::Equal | Test::In), _, left, right) = self else { return None };
        match (left.column(), right.column()) {
            (Some(field), None) if *test == Test::In && right.is_constant() => {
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
    /// The terms that a field's value answers to: its own, and an array's elements'.
    pub fn all_of(json: &str, kind: Kind) -> impl Iterator<Item = Self> {
        std::iter::once(json).chain(elements(json)).map(move |json| Self::of(json, kind))
    }
}

fn elements(json: &str) -> Vec<&str> {
    let items = json.starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(json).ok());
    items.flatten().unwrap_or_default().into_iter().map(RawValue::get).collect()
}
