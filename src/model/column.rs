//! A table's column, and the SQL that names and compares it.

use serde::{Deserialize, Serialize};

use super::Text;
use super::encoding::Encoding;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: Text,
    /// The name in records and filters.
    pub field: Text,
    /// `attnum`: with the name, the column's identity.
    pub number: i16,
    pub exposed: bool,
    pub kind: Kind,
    pub is_array: bool,
    /// Without domain or length, so that a cast to it neither checks nor truncates.
    pub base_type: String,
    pub declared_type: String,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    pub encoding: Encoding,
    pub is_fixed_width: bool,
}

/// How a column's values (or its array's elements) compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Uuid,
    Time,
    /// Anything else that a record shows as a string.
    #[default]
    Label,
    Json,
}

impl Column {
    pub fn quoted(&self) -> String {
        postgres_protocol::escape::escape_identifier(&self.name)
    }

    /// SQL that is true where this column is one of `ids`, a `text[]` of values that came from
    /// `origin`. Ids that [`Self::admits`] refuses must be left out.
    pub fn is_any_of(&self, alias: &str, ids: &str, origin: &Self) -> String {
        let column = format!("{alias}.{}", self.quoted());
        match self.kind {
            Kind::Integer => format!("{column} = any ({ids}::int8[])"),
            Kind::Text => format!("{column} = any ({ids})"),
            // A cast from text may be the type's owner's, whereas this runs only the type's input function.
            _ if self.base_type == origin.base_type && self.base_type.contains('.') => format!(
                "{column} = any (array(select unnest(ids)
                     from json_to_record(json_build_object('ids', {ids}::text[])) as given (ids {}[])))",
                self.base_type
            ),
            _ if self.kind == Kind::Uuid || self.base_type == origin.base_type => {
                format!("{column} = any ({ids}::{}[])", self.base_type)
            }
            _ => format!("{} = any ({ids})", self.id_sql(alias)),
        }
    }

    /// SQL for the value as an id spells it. `to_json` would run the cast of whoever owns a type that is not built in.
    pub fn id_sql(&self, alias: &str) -> String {
        let column = format!("{alias}.{}", self.quoted());
        if self.base_type.contains('.') {
            format!("concat({column})")
        } else {
            format!("(to_json({column}) #>> '{{}}')")
        }
    }

    /// False for an id that would make the cast fail.
    pub fn admits(&self, id: &str) -> bool {
        match self.kind {
            Kind::Integer => id.parse::<i64>().is_ok(),
            Kind::Uuid => id.len() == 36 && uuid::Uuid::try_parse(id).is_ok(),
            _ => !id.contains('\0'),
        }
    }
}
