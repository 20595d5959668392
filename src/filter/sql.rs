//! A filter as a SQL preselection: it keeps every row that could match, and the evaluator decides.

use postgres_protocol::escape::escape_literal;

use super::tree::{Condition, Filter, Operand, Operator};
use super::value::Value;
use crate::model::catalog::{Column, Kind, Resource};
use crate::model::row::Row;

struct Table<'a> {
    resource: &'a Resource,
    alias: &'a str,
    subject: &'a Row,
}

impl Filter {
    /// A condition on the table `alias` that holds for every row on which the filter is `wanted`.
    /// `None` if the filter has no answer for this subject.
    pub fn preselect(&self, resource: &Resource, alias: &str, subject: &Row, wanted: bool) -> Option<String> {
        self.has_attributes(subject).then(|| self.root.superset(&Table { resource, alias, subject }, wanted))
    }
}

impl Condition {
    fn superset(&self, table: &Table<'_>, wanted: bool) -> String {
        let join = |parts: &[Self], is_and: bool| {
            let parts: Vec<String> = parts.iter().map(|part| part.superset(table, wanted)).collect();
            format!("({})", parts.join(if is_and { " and " } else { " or " }))
        };
        match self {
            Self::All(parts) => join(parts, wanted),
            Self::Any(parts) => join(parts, !wanted),
            Self::Not(inner) => inner.superset(table, !wanted),
            Self::Compare(..) => match self.exact(table) {
                Some(sql) if wanted => format!("({sql})"),
                Some(sql) => format!("(({sql}) is not true)"),
                None => "true".into(),
            },
        }
    }

    /// SQL that is true exactly when the comparison holds, where PostgreSQL and the evaluator agree.
    fn exact(&self, table: &Table<'_>) -> Option<String> {
        let Self::Compare(operator, _, left, right) = self else { return None };
        if let Some((field, values)) = self.membership(table.subject) {
            let column = table.resource.column(field).filter(|column| column.kind != Kind::Json)?;
            return if *operator == Operator::In && right.column().is_some() {
                table.array_contains(column, &values)
            } else {
                table.is_one_of(column, &values)
            };
        }
        table.comparison(*operator, left, right)
    }
}

impl Table<'_> {
    fn qualified(&self, column: &Column) -> String {
        format!("{}.{}", self.alias, column.quoted())
    }

    fn array_contains(&self, column: &Column, values: &[&str]) -> Option<String> {
        // `@>` never finds a null.
        if values.contains(&"null") {
            return None;
        }
        let name = self.qualified(column);
        let constants = non_null_constants(column, values)?;
        Some(format!("{name}::{0} @> array[{constants}]::{0} and array_ndims({name}) = 1", column.base_type))
    }

    fn is_one_of(&self, column: &Column, values: &[&str]) -> Option<String> {
        let name = self.qualified(column);
        let constants = non_null_constants(column, values)?;
        let wants_null = values.contains(&"null");
        if constants.is_empty() {
            Some(format!("{wants_null} and {name} is null"))
        } else if column.is_array {
            None
        } else {
            Some(format!("{name} in ({constants}) or {wants_null} and {name} is null"))
        }
    }

    /// Of a column with a constant, on either side.
    fn comparison(&self, operator: Operator, left: &Operand, right: &Operand) -> Option<String> {
        let (field, other, is_left) = match (left.column(), right.column()) {
            (Some(field), _) => (field, right, true),
            (_, field) => (field?, left, false),
        };
        let column = self.resource.column(field).filter(|column| !column.is_array)?;
        let value = constant(column, other.constant(self.subject)?)?;
        let column_sql = if column.kind == Kind::Text {
            format!("{} collate \"C\"", self.qualified(column))
        } else {
            self.qualified(column)
        };
        let (left, right) = if is_left { (column_sql, value) } else { (value, column_sql) };
        match (operator, column.kind) {
            (Operator::Less, Kind::Integer | Kind::Time) => Some(format!("{left} < {right}")),
            (Operator::LessOrEqual, Kind::Integer | Kind::Time) => Some(format!("{left} <= {right}")),
            // PostgreSQL orders NaN and the infinities; a record shows them as strings, which do not.
            (Operator::Less | Operator::LessOrEqual, Kind::Decimal) => {
                let sign = if operator == Operator::Less { "<" } else { "<=" };
                Some(format!(
                    "{left} {sign} {right} and {} not in ('NaN', 'Infinity', '-Infinity')",
                    self.qualified(column)
                ))
            }
            (Operator::Contains, Kind::Text) => Some(format!("strpos({left}, {right}) > 0")),
            (Operator::StartsWith, Kind::Text) => Some(format!("starts_with({left}, {right})")),
            (Operator::EndsWith, Kind::Text) => Some(format!("right({left}, length({right})) = {right}")),
            _ => None,
        }
    }
}

fn non_null_constants(column: &Column, values: &[&str]) -> Option<String> {
    let constants = values.iter().filter(|json| **json != "null").map(|json| constant(column, json));
    Some(constants.collect::<Option<Vec<String>>>()?.join(", "))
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
