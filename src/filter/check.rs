//! Type checks. They refuse a comparison that could never be true, since a deny that matches nothing is a leak.

use super::error::{Result, refuse};
use super::tree::{Condition, Operand, Operator};
use super::value::Value;
use crate::model::catalog::Kind;

pub struct TypedOperand {
    pub operand: Operand,
    /// `None` unless it is a field.
    pub kind: Option<Kind>,
    pub is_array: bool,
}

impl TypedOperand {
    pub fn untyped(operand: Operand) -> Self {
        Self { operand, kind: None, is_array: false }
    }

    pub fn literal(json: impl Into<String>) -> Self {
        Self::untyped(Operand::Literal(json.into()))
    }

    fn is_list(&self) -> bool {
        self.is_array || matches!(self.operand, Operand::List(_))
    }

    /// What an attribute or a JSON column holds is not known until there is a row.
    fn may_be_list(&self) -> bool {
        self.is_list() || matches!(self.operand, Operand::Attribute(_)) || self.kind == Some(Kind::Json)
    }

    fn is_null(&self) -> bool {
        matches!(&self.operand, Operand::Literal(json) if json == "null")
    }
}

pub fn comparison(operator: Operator, left: TypedOperand, right: TypedOperand) -> Result<Condition> {
    let kind = left.kind.into_iter().chain(right.kind).find(|kind| *kind != Kind::Json).unwrap_or(Kind::Json);
    check_lists(operator, &left, &right)?;
    if matches!(operator, Operator::Contains | Operator::StartsWith | Operator::EndsWith)
        && !matches!(kind, Kind::Text | Kind::Uuid | Kind::Label | Kind::Json)
    {
        return refuse("contains, startsWith and endsWith need strings");
    }
    let items = if let Operand::List(items) = &right.operand { items.as_slice() } else { &[] };
    for operand in [&left.operand, &right.operand].into_iter().chain(items) {
        if let Operand::Literal(json) = operand {
            check_literal(json, kind)?;
        }
    }
    Ok(Condition::Compare(operator, kind, left.operand, right.operand))
}

fn check_lists(operator: Operator, left: &TypedOperand, right: &TypedOperand) -> Result<()> {
    if operator == Operator::In && !right.may_be_list() {
        return refuse("`in` needs a list or an array column after it");
    }
    if (left.is_list() && !right.is_null()) || (operator != Operator::In && right.is_list() && !left.is_null()) {
        return refuse("a list can only follow `in`, or be compared with null");
    }
    Ok(())
}

fn check_literal(json: &str, kind: Kind) -> Result<()> {
    let wanted = match (kind, Value::read(json, kind)) {
        (Kind::Json, _) | (_, Value::Null) | (Kind::Boolean, Value::Boolean(_)) | (Kind::Time, Value::Time(_)) => {
            return Ok(());
        }
        (Kind::Integer | Kind::Decimal | Kind::Float, Value::Integer(_) | Value::Decimal(_)) => return Ok(()),
        (Kind::Text | Kind::Uuid | Kind::Label, _) if json.starts_with('"') => return Ok(()),
        (Kind::Boolean, _) => "true or false",
        (Kind::Time, _) => "a time such as '2030-01-31T12:00:00Z'",
        (Kind::Integer | Kind::Decimal | Kind::Float, _) => "a number",
        (Kind::Text | Kind::Uuid | Kind::Label, _) => "a string",
    };
    refuse(format!("{json} is compared with a column that holds {wanted}"))
}
