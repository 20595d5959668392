//! A filter as a SQL preselection: it keeps every row that could match, and the evaluator decides.

use postgres_protocol::escape::escape_literal;

use super::value::Value;
use super::{Condition, Filter, Test};
use crate::model::catalog::{Column, Kind, Resource};
use crate::model::row::Row;

struct Target<'a> {
    resource: &'a Resource,
    alias: &'a str,
    subject: &'a Row,
}

impl Filter {
    /// A condition on the table `alias` that holds for every row on which the filter is `wanted`.
    /// `None` if the filter has no answer for this subject.
    pub fn preselect(&self, resource: &Resource, alias: &str, subject: &Row, wanted: bool) -> Option<String> {
        self.suits(subject).then(|| self.root.superset(&Target { resource, alias, subject }, wanted))
    }
}

impl Condition {
    fn superset(&self, target: &Target<'_>, wanted: bool) -> String {
        let join = |parts: &[Self], is_and: bool| {
            let parts: Vec<String> = parts.iter().map(|part| part.superset(target, wanted)).collect();
            format!("({})", parts.join(if is_and { " and " } else { " or " }))
        };
        match self {
            Self::All(parts) => join(parts, wanted),
            Self::Any(parts) => join(parts, !wanted),
            Self::Not(inner) => inner.superset(target, !wanted),
            Self::Test(..) => match self.exact(target) {
                Some(sql) if wanted => format!("({sql})"),
                Some(sql) => format!("(({sql}) is not true)"),
                None => "true".into(),
            },
        }
    }

    /// SQL that is true exactly when the test holds, where PostgreSQL and the evaluator agree.
    fn exact(&self, target: &Target<'_>) -> Option<String> {
        let Self::Test(test, _, left, right) = self else { return None };
        let name = |column: &Column| format!("{}.{}", target.alias, column.quoted());
        if let Some((field, values)) = self.membership(target.subject) {
            let column = target.resource.column(field).filter(|column| column.kind != Kind::Json)?;
            let options = values.iter().filter(|json| **json != "null").map(|json| constant(column, json));
            let options = options.collect::<Option<Vec<String>>>()?.join(", ");
            let wants_null = values.contains(&"null");
            return match (*test == Test::In && right.column().is_some(), wants_null) {
                (true, false) => Some(format!(
                    "{}::{} @> array[{options}]::{1} and array_ndims({0}) = 1",
                    name(column),
                    column.base_type
                )),
                (true, true) => None,
                (false, _) if options.is_empty() => Some(format!("{wants_null} and {} is null", name(column))),
                (false, _) if column.is_array => None,
                (false, _) => Some(format!("{0} in ({options}) or {wants_null} and {0} is null", name(column))),
            };
        }
        let (field, other, is_left) = match (left.column(), right.column()) {
            (Some(field), _) => (field, right, true),
            (_, field) => (field?, left, false),
        };
        let column = target.resource.column(field).filter(|column| !column.is_array)?;
        let value = constant(column, other.constant(target.subject)?)?;
        let column_sql =
            if column.kind == Kind::Text { format!("{} collate \"C\"", name(column)) } else { name(column) };
        let (left, right) = if is_left { (column_sql, value) } else { (value, column_sql) };
        match (test, column.kind) {
            (Test::Less, Kind::Integer | Kind::Time) => Some(format!("{left} < {right}")),
            (Test::LessOrEqual, Kind::Integer | Kind::Time) => Some(format!("{left} <= {right}")),
            // PostgreSQL orders NaN and the infinities; a record shows them as strings, which do not.
            (Test::Less | Test::LessOrEqual, Kind::Decimal) => {
                let operator = if *test == Test::Less { "<" } else { "<=" };
                Some(format!("{left} {operator} {right} and {} not in ('NaN', 'Infinity', '-Infinity')", name(column)))
            }
            (Test::Contains, Kind::Text) => Some(format!("strpos({left}, {right}) > 0")),
            (Test::StartsWith, Kind::Text) => Some(format!("starts_with({left}, {right})")),
            (Test::EndsWith, Kind::Text) => Some(format!("right({left}, length({right})) = {right}")),
            _ => None,
        }
    }
}

/// The value as a SQL literal that the column can be compared with.
fn constant(column: &Column, json: &str) -> Option<String> {
    match (column.kind, Value::read(json, column.kind)) {
        (Kind::Boolean, Value::Boolean(value)) => Some(value.to_string()),
        (Kind::Integer, Value::Integer(value)) if !column.is_array || i16::try_from(value).is_ok() => {
            Some(format!("({value})"))
        }
        (Kind::Decimal, Value::Integer(value)) => Some(format!("({value})")),
        (Kind::Decimal, Value::Decimal(value)) if value.fractional_digit_count().abs() < 1000 => {
            Some(format!("({})", value.to_plain_string()))
        }
        (Kind::Text, Value::Text(text)) if !text.contains('\0') => Some(escape_literal(&text)),
        (Kind::Uuid, Value::Text(text)) => {
            uuid::Uuid::try_parse(&text).ok().filter(|id| id.to_string() == text).map(|id| format!("'{id}'::uuid"))
        }
        (Kind::Time, Value::Time(nanoseconds)) if nanoseconds % 1000 == 0 && nanoseconds > 0 && !column.is_array => {
            let instant = jiff::Timestamp::from_nanosecond(nanoseconds).ok()?;
            Some(format!("'{instant}'::timestamptz"))
        }
        _ => None,
    }
}
