//! From CEL text to a checked [`Filter`].

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, TokenKind};

use super::value::Value;
use super::{Condition, Filter, Operand, Test};
use crate::model::Text;
use crate::model::catalog::{Kind, Resource};
use crate::model::spelling::nearest;

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: u16 = 32;
const NUMBER: &str = "__number";
const HAS: &str = "__has";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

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

type Lowered<T> = Result<T, FilterError>;

fn refuse<T>(reason: impl Into<String>) -> Lowered<T> {
    Err(FilterError(reason.into()))
}

impl Filter {
    pub fn compile(source: &str, vocabulary: Vocabulary<'_>) -> Lowered<Self> {
        if source.len() > MAX_LENGTH {
            return refuse(format!("the filter is longer than {MAX_LENGTH} bytes"));
        }
        let parser = PrattParser::new()
            .max_recursion_depth(MAX_DEPTH)
            .enable_ident_escape_syntax(true)
            .enable_variadic_operator_asts(true);
        let tree = parser.parse(&protect(source)).or_else(|failure| match failure.errors.first() {
            Some(error) if error.msg.to_lowercase().contains("recursion") => {
                refuse(format!("the filter nests deeper than {MAX_DEPTH} levels"))
            }
            Some(error)
                if error.msg == "unexpected character"
                    && let Some(character) = stray(source) =>
            {
                refuse(format!("the filter is not valid CEL: {character:?} cannot stand outside quotes"))
            }
            error => refuse(format!("the filter is not valid CEL: {}", error.map_or("", |error| &error.msg))),
        })?;
        let mut lowering = Lowering { vocabulary, fields: Vec::new(), attributes: Vec::new() };
        let root = lowering.condition(&tree)?;
        Ok(Self { root, fields: lowering.fields, attributes: lowering.attributes })
    }

    /// The subject's attributes without which it has no answer.
    pub fn attributes(&self) -> &[Text] {
        &self.attributes
    }

    pub fn uses_subject(&self) -> bool {
        !self.attributes.is_empty()
    }
}

/// The first character that begins no token.
fn stray(source: &str) -> Option<char> {
    let mut lexer = Lexer::new(source);
    let last = std::iter::repeat_with(|| lexer.lex())
        .find(|token| matches!(token.kind, TokenKind::TokEnd | TokenKind::TokError))?;
    source.get(last.start..)?.chars().next()
}

/// The parser rounds numbers to 64 bits and refuses `has(column)`, so both pass it as plain calls.
fn protect(source: &str) -> String {
    let mut lexer = Lexer::new(source);
    let (mut protected, mut copied) = (String::new(), 0);
    loop {
        let token = lexer.lex();
        let text = source.get(token.start..token.end).unwrap_or_default();
        let replacement = match token.kind {
            TokenKind::TokEnd | TokenKind::TokError => return protected + &source[copied..],
            TokenKind::TokInt | TokenKind::TokUint | TokenKind::TokFloat => {
                format!("{NUMBER}('{}')", text.trim_end_matches(['u', 'U']))
            }
            TokenKind::TokIdent if text == "has" && source[token.end..].trim_start().starts_with('(') => HAS.into(),
            _ => continue,
        };
        protected = protected + &source[copied..token.start] + &replacement;
        copied = token.end;
    }
}

struct Lowering<'a> {
    vocabulary: Vocabulary<'a>,
    fields: Vec<Text>,
    attributes: Vec<Text>,
}

/// An operand, and for a column its kind and whether it is an array.
type Typed = (Operand, Option<(Kind, bool)>);

impl Lowering<'_> {
    fn condition(&mut self, node: &IdedExpr) -> Lowered<Condition> {
        let Expr::Call(CallExpr { func_name, target, args }) = &node.expr else {
            return test(Test::Equal, self.operand(node)?, literal("true"));
        };
        let not = |condition: Condition| Condition::Not(Box::new(condition));
        let args: Vec<&IdedExpr> = target.as_deref().into_iter().chain(args).collect();
        let mut each = || args.iter().map(|arg| self.condition(arg)).collect::<Lowered<Vec<_>>>();
        let (kind, left, right) = match (func_name.as_str(), args.as_slice()) {
            (operators::LOGICAL_AND, _) => return each().map(Condition::All),
            (operators::LOGICAL_OR, _) => return each().map(Condition::Any),
            (operators::LOGICAL_NOT, [inner]) => return self.condition(inner).map(not),
            (HAS, [inner]) => {
                // Asking whether an attribute is there does not need it.
                let needed = self.attributes.len();
                let operand = self.operand(inner)?;
                self.attributes.truncate(needed);
                return test(Test::Equal, operand, literal("null")).map(not);
            }
            (operators::NOT_EQUALS, [left, right]) => {
                return test(Test::Equal, self.operand(left)?, self.operand(right)?).map(not);
            }
            (operators::EQUALS, [left, right]) => (Test::Equal, left, right),
            (operators::LESS, [left, right]) | (operators::GREATER, [right, left]) => (Test::Less, left, right),
            (operators::LESS_EQUALS, [left, right]) | (operators::GREATER_EQUALS, [right, left]) => {
                (Test::LessOrEqual, left, right)
            }
            (operators::IN, [left, right]) => (Test::In, left, right),
            ("contains", [left, right]) => (Test::Contains, left, right),
            ("startsWith", [left, right]) => (Test::StartsWith, left, right),
            ("endsWith", [left, right]) => (Test::EndsWith, left, right),
            (NUMBER, _) => return refuse("a number is not a condition"),
            (name, _) => return unsupported(name),
        };
        test(kind, self.operand(left)?, self.operand(right)?)
    }

    fn operand(&mut self, node: &IdedExpr) -> Lowered<Typed> {
        match &node.expr {
            Expr::Literal(LiteralValue::Null) => Ok(literal("null")),
            Expr::Literal(LiteralValue::Boolean(value)) => Ok(literal(value.inner().to_string())),
            Expr::Literal(LiteralValue::String(value)) => {
                Ok(literal(serde_json::Value::from(value.inner()).to_string()))
            }
            Expr::List(list) => {
                let items = list.elements.iter().map(|item| match self.operand(item)? {
                    (Operand::List(_), _) => refuse("a list cannot hold a list"),
                    (operand, _) => Ok(operand),
                });
                Ok((Operand::List(items.collect::<Lowered<_>>()?), None))
            }
            Expr::Ident(name) => self.field(name),
            Expr::Select(select) => match &select.operand.expr {
                Expr::Ident(name) if name == "subject" => {
                    self.attributes.push(select.field.as_str().into());
                    Ok((Operand::Attribute(select.field.as_str().into()), None))
                }
                // Lets a filter name a column that is not a CEL identifier: record.`due date`.
                Expr::Ident(name) if name == "record" && self.field(name).is_err() => self.field(&select.field),
                Expr::Ident(name) if name == "claims" && matches!(self.vocabulary, Vocabulary::Claims) => {
                    self.field(&select.field)
                }
                _ => match self.operand(&select.operand)? {
                    (Operand::Field(field, mut path), typed @ Some((Kind::Json, false)))
                        if path.len() < MAX_DEPTH.into() =>
                    {
                        path.push(select.field.as_str().into());
                        Ok((Operand::Field(field, path), typed))
                    }
                    _ => refuse(format!("`.{}` needs `subject` or a JSON column before it", select.field)),
                },
            },
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (NUMBER, [IdedExpr { expr: Expr::Literal(LiteralValue::String(digits)), .. }]) => {
                    number(digits.inner())
                }
                (operators::NEGATE, [inner]) => match self.operand(inner)? {
                    (Operand::Literal(digits), _) => number(&format!("-{digits}")),
                    _ => unsupported("-"),
                },
                ("timestamp", [inner]) => self.operand(inner),
                (name, _) => unsupported(name),
            },
            _ => refuse("filters support no maps, bytes or comprehensions"),
        }
    }

    fn field(&mut self, name: &str) -> Lowered<Typed> {
        let (resource, sees_hidden) = match self.vocabulary {
            Vocabulary::All(resource) => (resource, true),
            Vocabulary::Exposed(resource) => (resource, false),
            Vocabulary::Claims => return Ok((Operand::Field(name.into(), Vec::new()), Some((Kind::Json, false)))),
        };
        let known = resource.columns.iter().filter(|column| column.exposed || sees_hidden);
        let by_field = known.clone().find(|column| column.field == name);
        let by_id = || resource.key_columns().next().filter(|_| name == "id" && resource.key.len() == 1);
        let Some(column) =
            by_field.or_else(by_id).or_else(|| known.clone().find(|column| sees_hidden && column.name == name))
        else {
            return refuse(format!(
                "{} has no field `{name}`{}",
                resource.name,
                nearest(name, known.map(|column| &column.field))
            ));
        };
        self.fields.push(column.field.clone());
        Ok((Operand::Field(column.field.clone(), Vec::new()), Some((column.kind, column.is_array))))
    }
}

fn literal(json: impl Into<String>) -> Typed {
    (Operand::Literal(json.into()), None)
}

fn number(digits: &str) -> Lowered<Typed> {
    match Value::read(digits, Kind::Decimal) {
        Value::Integer(_) | Value::Decimal(_) => Ok(literal(digits)),
        _ => refuse(format!("`{digits}` is not a decimal number")),
    }
}

fn unsupported<T>(name: &str) -> Lowered<T> {
    refuse(format!("filters do not support `{}` here", name.trim_matches('_')))
}

/// Refuses tests that could never be true, since a deny that silently matches nothing is a leak.
fn test(test: Test, (left, left_type): Typed, (right, right_type): Typed) -> Lowered<Condition> {
    let is_list = |operand: &Operand, typed: Option<(Kind, bool)>| {
        matches!(operand, Operand::List(_)) || typed.is_some_and(|(_, is_array)| is_array)
    };
    let is_null = |operand: &Operand| matches!(operand, Operand::Literal(json) if json == "null");
    let kinds = [left_type, right_type].into_iter().flatten().map(|(kind, _)| kind);
    let kind = kinds.clone().find(|kind| *kind != Kind::Json).unwrap_or(Kind::Json);
    let may_be_list = is_list(&right, right_type)
        || matches!(right, Operand::Attribute(_))
        || matches!(right_type, Some((Kind::Json, _)));
    if test == Test::In && !may_be_list {
        return refuse("`in` needs a list or an array column after it");
    }
    if (is_list(&left, left_type) && !is_null(&right))
        || (test != Test::In && is_list(&right, right_type) && !is_null(&left))
    {
        return refuse("a list can only follow `in`, or be compared with null");
    }
    if matches!(test, Test::Contains | Test::StartsWith | Test::EndsWith)
        && !matches!(kind, Kind::Text | Kind::Uuid | Kind::Label | Kind::Json)
    {
        return refuse("contains, startsWith and endsWith need strings");
    }
    let items = if let Operand::List(items) = &right { items.as_slice() } else { &[] };
    for operand in [&left, &right].into_iter().chain(items) {
        let Operand::Literal(json) = operand else { continue };
        let wanted = match (kind, Value::read(json, kind)) {
            (Kind::Json, _) | (_, Value::Null) | (Kind::Boolean, Value::Boolean(_)) | (Kind::Time, Value::Time(_)) => {
                continue;
            }
            (Kind::Integer | Kind::Decimal | Kind::Float, Value::Integer(_) | Value::Decimal(_)) => continue,
            (Kind::Text | Kind::Uuid | Kind::Label, _) if json.starts_with('"') => continue,
            (Kind::Boolean, _) => "true or false",
            (Kind::Time, _) => "a time such as '2030-01-31T12:00:00Z'",
            (Kind::Integer | Kind::Decimal | Kind::Float, _) => "a number",
            (Kind::Text | Kind::Uuid | Kind::Label, _) => "a string",
        };
        return refuse(format!("{json} is compared with a column that holds {wanted}"));
    }
    Ok(Condition::Test(test, kind, left, right))
}
