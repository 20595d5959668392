//! Values as filters compare them: numbers exactly, times as instants, strings bytewise.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::BuildHasher;

use bigdecimal::{BigDecimal, ToPrimitive};
use jiff::{Timestamp, civil, tz};

use crate::model::Text;
use crate::model::catalog::Kind;
use crate::model::row::plain_text;

#[derive(Debug)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(BigDecimal),
    /// Nanoseconds since 1970.
    Time(i128),
    Text(Cow<'a, str>),
    /// An array, an object, or something that is not of the wanted kind. It equals nothing.
    Other,
}

impl<'a> Value<'a> {
    pub fn read(json: &'a str, kind: Kind) -> Self {
        let Some(text) = plain_text(json) else {
            return if json == "null" { Self::Null } else { Self::Other };
        };
        match (json.as_bytes().first(), kind) {
            (None | Some(b'[' | b'{'), _) => Self::Other,
            (Some(b't' | b'f'), _) => Self::Boolean(json == "true"),
            // `subject.id` is text, yet it must match an integer column, and the reverse.
            (_, Kind::Integer | Kind::Decimal | Kind::Float) => Self::number(text, json.starts_with('"')),
            (_, Kind::Text | Kind::Uuid | Kind::Label) => Self::Text(text),
            (_, Kind::Time) => instant(&text).map_or(Self::Other, Self::Time),
            (Some(b'"'), _) => Self::Text(text),
            _ => Self::number(text, false),
        }
    }

    fn number(text: Cow<'a, str>, was_string: bool) -> Self {
        match text.parse::<i64>() {
            // The user "007" is not the user 7.
            Ok(integer) if was_string && integer.to_string() != text => Self::Other,
            Ok(integer) => Self::Integer(integer),
            Err(_) if was_string => Self::Text(text),
            Err(_) => match text.parse::<BigDecimal>() {
                // Beyond what PostgreSQL stores, a larger exponent would only cost time.
                Ok(decimal) if decimal.fractional_digit_count().unsigned_abs() <= 150_000 => Self::Decimal(decimal),
                _ => Self::Other,
            },
        }
    }

    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Boolean(left), Self::Boolean(right)) => Some(left.cmp(right)),
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(right)),
            (Self::Integer(left), Self::Decimal(right)) => Some(BigDecimal::from(left).cmp(right)),
            (Self::Decimal(left), Self::Integer(right)) => Some(left.cmp(&BigDecimal::from(right))),
            (Self::Decimal(left), Self::Decimal(right)) => Some(left.cmp(right)),
            (Self::Time(left), Self::Time(right)) => Some(left.cmp(right)),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }

    pub fn equals(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Null, Self::Null)) || self.order(other) == Some(Ordering::Equal)
    }
}

/// A time without a zone, or a date, counts as UTC.
fn instant(text: &str) -> Option<i128> {
    match text {
        "infinity" => Some(i128::MAX),
        "-infinity" => Some(i128::MIN),
        _ => {
            let since_1970 = |time: civil::DateTime| {
                time.duration_since(tz::Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH)).as_nanos()
            };
            let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
            let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
            Some(
                since_1970(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
                    - i128::from(offset) * 1_000_000_000,
            )
        }
    }
}

/// One value of one field.
#[derive(Clone, Debug)]
pub struct FieldTerm {
    pub field: Text,
    pub kind: Kind,
    pub term: Term,
}

/// A hash that equal values share, by which subscribers are indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term(u64);

impl Term {
    pub fn of(json: &str, kind: Kind) -> Self {
        let hasher = foldhash::fast::FixedState::default();
        Self(match Value::read(json, kind) {
            Value::Null | Value::Other => 0,
            Value::Boolean(value) => hasher.hash_one(value),
            Value::Integer(value) => hasher.hash_one(value),
            Value::Decimal(value) => hasher.hash_one(value.to_i64().unwrap_or_default()),
            Value::Time(value) => hasher.hash_one(value),
            Value::Text(value) => hasher.hash_one(value),
        })
    }
}
