//! A column's type, followed through domains, arrays and composites to its encoding.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::model::Text;
use crate::model::encoding::Encoding;

/// A row of `pg_type`. An OID of 0 stands for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PgType {
    oid: u32,
    /// `typtype`.
    kind: char,
    base: u32,
    element: u32,
    delimiter: char,
    has_cast: bool,
    /// Where a composite's members are kept.
    relation: u32,
    members: Vec<(Text, u32)>,
}

impl PgType {
    /// The OID under which the catalogs keep a composite's members or an enum's labels.
    pub fn definition(&self) -> Option<u32> {
        match self.kind {
            'c' => Some(self.relation),
            'e' => Some(self.oid),
            _ => None,
        }
    }
}

/// `types` holds the column's type and all that it is made of.
pub fn encoding(types: &[PgType], oid: u32) -> Encoding {
    let Some(own) = without_domain(types, oid) else { return Encoding::Formatted };
    if own.has_cast || without_domain(types, own.element).is_some_and(|element| element.has_cast) {
        return Encoding::Cast { type_oid: own.oid };
    }
    uncast_encoding(types, oid)
}

fn without_domain(types: &[PgType], oid: u32) -> Option<&PgType> {
    let found = types.iter().find(|candidate| candidate.oid == oid)?;
    if found.kind == 'd' { without_domain(types, found.base) } else { Some(found) }
}

fn uncast_encoding(types: &[PgType], oid: u32) -> Encoding {
    let Some(own) = without_domain(types, oid) else { return Encoding::Formatted };
    if let Some(element) = without_domain(types, own.element) {
        return Encoding::Array {
            element: Box::new(uncast_encoding(types, element.oid)),
            delimiter: element.delimiter,
        };
    }
    match own.kind {
        'c' => Encoding::Composite(
            own.members.iter().map(|(name, member)| (name.clone(), uncast_encoding(types, *member))).collect(),
        ),
        'e' => Encoding::Text,
        _ => Type::from_oid(own.oid).map_or(Encoding::Formatted, built_in_encoding),
    }
}

fn built_in_encoding(built_in: Type) -> Encoding {
    match built_in {
        Type::BOOL => Encoding::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => Encoding::Number,
        Type::FLOAT4 | Type::FLOAT8 => Encoding::Float,
        Type::DATE => Encoding::Date,
        Type::TIMESTAMP => Encoding::Timestamp,
        Type::TIMESTAMPTZ => Encoding::TimestampTz,
        Type::JSON | Type::JSONB => Encoding::Json,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::UUID | Type::INET | Type::TS_VECTOR => Encoding::Text,
        _ => Encoding::Formatted,
    }
}
