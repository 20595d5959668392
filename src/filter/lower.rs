//! From CEL's syntax tree to a [`Filter`], with each name resolved.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use super::check::{TypedOperand, comparison};
use super::error::{Result, refuse};
use super::parse::{HAS, MAX_DEPTH, NUMBER, parse};
use super::tree::{Condition, Filter, Operand, Operator};
use super::value::Value;
use crate::model::Text;
use crate::model::catalog::{Column, Kind, Resource};
use crate::model::spelling::nearest;

/// The names that a filter may use.
#[derive(Clone, Copy)]
pub enum Vocabulary<'a> {
    /// Every column, as in grants.
    All(&'a Resource),
    /// Only what clients can see.
    Exposed(&'a Resource),
    /// A token's claims: any name, and null where it is absent.
    Claims,
}

impl Filter {
    pub fn compile(source: &str, vocabulary: Vocabulary<'_>) -> Result<Self> {
        let tree = parse(source)?;
        let mut lowering = Lowering { vocabulary, fields: Vec::new(), attributes: Vec::new() };
        let root = lowering.condition(&tree)?;
        Ok(Self { root, fields: lowering.fields, attributes: lowering.attributes })
    }
}

struct Lowering<'a> {
    vocabulary: Vocabulary<'a>,
    fields: Vec<Text>,
    attributes: Vec<Text>,
}

impl Lowering<'_> {
    fn condition(&mut self, node: &IdedExpr) -> Result<Condition> {
        let Expr::Call(CallExpr { func_name, target, args }) = &node.expr else {
            return comparison(Operator::Equal, self.operand(node)?, TypedOperand::literal("true"));
        };
        let not = |condition: Condition| Condition::Not(Box::new(condition));
        let args: Vec<&IdedExpr> = target.as_deref().into_iter().chain(args).collect();
        let mut each = || args.iter().map(|arg| self.condition(arg)).collect::<Result<Vec<_>>>();
        let (operator, left, right) = match (func_name.as_str(), args.as_slice()) {
            (operators::LOGICAL_AND, _) => return each().map(Condition::All),
            (operators::LOGICAL_OR, _) => return each().map(Condition::Any),
            (operators::LOGICAL_NOT, [inner]) => return self.condition(inner).map(not),
            (HAS, [inner]) => {
                // Asking whether an attribute is there does not need it.
                let needed = self.attributes.len();
                let operand = self.operand(inner)?;
                self.attributes.truncate(needed);
                return comparison(Operator::Equal, operand, TypedOperand::literal("null")).map(not);
            }
            (operators::NOT_EQUALS, [left, right]) => {
                return comparison(Operator::Equal, self.operand(left)?, self.operand(right)?).map(not);
            }
            (operators::EQUALS, [left, right]) => (Operator::Equal, left, right),
            (operators::LESS, [left, right]) | (operators::GREATER, [right, left]) => (Operator::Less, left, right),
            (operators::LESS_EQUALS, [left, right]) | (operators::GREATER_EQUALS, [right, left]) => {
                (Operator::LessOrEqual, left, right)
            }
            (operators::IN, [left, right]) => (Operator::In, left, right),
            ("contains", [left, right]) => (Operator::Contains, left, right),
            ("startsWith", [left, right]) => (Operator::StartsWith, left, right),
            ("endsWith", [left, right]) => (Operator::EndsWith, left, right),
            (NUMBER, _) => return refuse("a number is not a condition"),
            (name, _) => return unsupported(name),
        };
        comparison(operator, self.operand(left)?, self.operand(right)?)
    }

    fn operand(&mut self, node: &IdedExpr) -> Result<TypedOperand> {
        match &node.expr {
            Expr::Literal(LiteralValue::Null) => Ok(TypedOperand::literal("null")),
            Expr::Literal(LiteralValue::Boolean(value)) => Ok(TypedOperand::literal(value.inner().to_string())),
            Expr::Literal(LiteralValue::String(value)) => {
                Ok(TypedOperand::literal(serde_json::Value::from(value.inner()).to_string()))
            }
            Expr::List(list) => self.list(&list.elements),
            Expr::Ident(name) => self.field(name),
            Expr::Select(select) => self.select(&select.operand, &select.field),
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (NUMBER, [IdedExpr { expr: Expr::Literal(LiteralValue::String(digits)), .. }]) => {
                    number(digits.inner())
                }
                (operators::NEGATE, [inner]) => match self.operand(inner)?.operand {
                    Operand::Literal(digits) => number(&format!("-{digits}")),
                    _ => unsupported("-"),
                },
                ("timestamp", [inner]) => self.operand(inner),
                (name, _) => unsupported(name),
            },
            _ => refuse("filters support no maps, bytes or comprehensions"),
        }
    }

    fn list(&mut self, elements: &[IdedExpr]) -> Result<TypedOperand> {
        let items = elements.iter().map(|item| match self.operand(item)?.operand {
            Operand::List(_) => refuse("a list cannot hold a list"),
            operand => Ok(operand),
        });
        Ok(TypedOperand::untyped(Operand::List(items.collect::<Result<_>>()?)))
    }

    /// `base.member`.
    fn select(&mut self, base: &IdedExpr, member: &str) -> Result<TypedOperand> {
        match &base.expr {
            Expr::Ident(name) if name == "subject" => {
                self.attributes.push(member.into());
                Ok(TypedOperand::untyped(Operand::Attribute(member.into())))
            }
            // Lets a filter name a column that is not a CEL identifier: record.`due date`.
            Expr::Ident(name) if name == "record" && self.field(name).is_err() => self.field(member),
            Expr::Ident(name) if name == "claims" && matches!(self.vocabulary, Vocabulary::Claims) => {
                self.field(member)
            }
            _ => match self.operand(base)? {
                TypedOperand { operand: Operand::Field(field, mut path), kind: Some(Kind::Json), is_array: false }
                    if path.len() < MAX_DEPTH.into() =>
                {
                    path.push(member.into());
                    Ok(json_field(field, path))
                }
                _ => refuse(format!("`.{member}` needs `subject` or a JSON column before it")),
            },
        }
    }

    fn field(&mut self, name: &str) -> Result<TypedOperand> {
        let column = match self.vocabulary {
            Vocabulary::All(resource) => find_column(resource, name, true)?,
            Vocabulary::Exposed(resource) => find_column(resource, name, false)?,
            Vocabulary::Claims => return Ok(json_field(name.into(), Vec::new())),
        };
        self.fields.push(column.field.clone());
        let operand = Operand::Field(column.field.clone(), Vec::new());
        Ok(TypedOperand { operand, kind: Some(column.kind), is_array: column.is_array })
    }
}

/// By its field name, by `id` if it is the whole key, or, in a trusted filter, by its name in the table.
fn find_column<'a>(resource: &'a Resource, name: &str, is_trusted: bool) -> Result<&'a Column> {
    let visible = || resource.columns.iter().filter(move |column| column.exposed || is_trusted);
    if let Some(column) = visible().find(|column| column.field == name) {
        return Ok(column);
    }
    if name == "id"
        && resource.key.len() == 1
        && let Some(column) = resource.key_columns().next()
    {
        return Ok(column);
    }
    if is_trusted && let Some(column) = visible().find(|column| column.name == name) {
        return Ok(column);
    }
    refuse(format!("{} has no field `{name}`{}", resource.name, nearest(name, visible().map(|column| &column.field))))
}

fn json_field(field: Text, path: Vec<Text>) -> TypedOperand {
    TypedOperand { operand: Operand::Field(field, path), kind: Some(Kind::Json), is_array: false }
}

fn number(digits: &str) -> Result<TypedOperand> {
    match Value::read(digits, Kind::Decimal) {
        Value::Integer(_) | Value::Decimal(_) => Ok(TypedOperand::literal(digits)),
        _ => refuse(format!("`{digits}` is not a decimal number")),
    }
}

fn unsupported<T>(name: &str) -> Result<T> {
    refuse(format!("filters do not support `{}` here", name.trim_matches('_')))
}
