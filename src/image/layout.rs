//! Which columns an image holds, and the SQL that makes it.
//!
//! A value that may be left out is tagged: `=` comes before a value, and `#` stands in for one that is unknown.
//! A digest may follow the `#`, so that a change to the value still shows.

use serde::{Deserialize, Serialize};

use crate::db::{identifier, literal};
use crate::model::Text;
use crate::model::catalog::Column;
use crate::model::encoding::{Encoding, IMAGE_SETTINGS};

/// The most bytes of a hidden value that are captured while no rule reads it.
const SMALL_VALUE: usize = 1024;
/// No event carries a larger value, so a trigger leaves one out unless a rule reads it.
pub const LARGEST_VALUE: usize = 1 << 20;
const LARGEST_NEEDED_VALUE: usize = 16 << 20;
/// A trigger whose image is still larger than this keeps only values of at most `LAST_RESORT_VALUE` bytes.
pub const LARGEST_IMAGE: usize = 32 << 20;
const LAST_RESORT_VALUE: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layout {
    pub(super) fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Field {
    /// The column's name in its table.
    pub name: Text,
    /// `attnum`, by which it is still known once it has been renamed.
    pub number: i16,
    pub encoding: Encoding,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// A rule reads it, or it is too short to be worth leaving out.
    Needed,
    Sent,
    /// Neither. It is kept if it is small, so that a grant made a moment ago can read it at once.
    Spare,
}

impl Layout {
    /// For the images of changed rows, and for requests.
    pub fn new(columns: &[Column], is_needed: impl Fn(&Column) -> bool) -> Self {
        let field = |column: &Column| {
            let is_short = column.is_fixed_width && !matches!(column.encoding, Encoding::Cast { .. });
            let purpose = if is_short || is_needed(column) {
                Purpose::Needed
            } else if column.exposed {
                Purpose::Sent
            } else {
                Purpose::Spare
            };
            Field { name: column.name.clone(), number: column.number, encoding: column.encoding.clone(), purpose }
        };
        Self { fields: columns.iter().map(field).collect() }
    }

    /// For ancestors, which are judged but not sent.
    pub fn without_sent_values(&self) -> Self {
        let mut layout = self.clone();
        for field in layout.fields.iter_mut().filter(|field| field.purpose == Purpose::Sent) {
            field.purpose = Purpose::Spare;
        }
        layout
    }

    /// The settings that must be pinned while an image is made.
    pub fn settings(&self) -> impl Iterator<Item = &'static str> {
        IMAGE_SETTINGS.into_iter().filter(|setting| self.fields.iter().any(|field| field.encoding.follows(setting)))
    }

    /// SQL for the image of the row `alias`.
    pub fn sql(&self, alias: &str) -> String {
        self.sql_including(alias, |_| None)
    }

    /// The same, with a spare column kept whatever its size where `is_wanted` gives SQL that is true.
    pub fn sql_including(&self, alias: &str, is_wanted: impl Fn(&str) -> Option<String>) -> String {
        let parts = self.fields.iter().map(|field| match field.purpose {
            Purpose::Needed | Purpose::Sent => field.value(alias),
            Purpose::Spare => field.spare(alias, is_wanted(&field.name)),
        });
        format!("row({})::text", parts.collect::<Vec<_>>().join(", "))
    }

    /// The `columns` of `rowcast.fallback_query`: each name and number, and what a trigger's second and third attempts select.
    pub fn fallbacks_sql(&self) -> String {
        let rows = self.fields.iter().map(|field| {
            let parts =
                [field.name.to_string(), field.number.to_string(), field.within_limit("t"), field.last_resort("t")];
            format!("[{}]", parts.map(|part| literal(&part)).join(", "))
        });
        format!("array[{}]::text[]", rows.collect::<Vec<_>>().join(",\n"))
    }
}

impl Field {
    fn column(&self, alias: &str) -> String {
        format!("{alias}.{}", identifier(&self.name))
    }

    fn value(&self, alias: &str) -> String {
        let column = self.column(alias);
        match self.encoding {
            // The column may have been given another type since, whose cast is not to be trusted.
            Encoding::Cast { type_oid } => {
                format!("case when pg_typeof(coalesce({column}, null))::oid = {type_oid} then to_json({column}) end")
            }
            _ => column,
        }
    }

    /// SQL that is true of a value of more than `bytes`. It fetches no value that is stored out of line, and gives
    /// the same answer before and after PostgreSQL has compressed the value, which putting it in an array undoes.
    fn is_larger(&self, alias: &str, bytes: usize) -> String {
        let column = self.column(alias);
        format!("(pg_column_size({column}) > {bytes} or pg_column_size(array[{column}]) > {bytes})")
    }

    fn tagged(&self, alias: &str, is_unknown: &str, unknown: &str) -> String {
        let (column, value) = (self.column(alias), self.value(alias));
        format!(
            "case when num_nulls({column}) = 1 then null when {is_unknown} then {unknown} else concat('=', {value}) end"
        )
    }

    fn spare(&self, alias: &str, is_wanted: Option<String>) -> String {
        let is_costly = match self.encoding {
            // A cast may throw.
            Encoding::Cast { .. } => "true".into(),
            _ => self.is_larger(alias, SMALL_VALUE),
        };
        match is_wanted {
            Some(is_wanted) => self.tagged(alias, &format!("{is_costly} and not {is_wanted}"), "'#'"),
            None => self.tagged(alias, &is_costly, "'#'"),
        }
    }

    fn within_limit(&self, alias: &str) -> String {
        let limit = match self.purpose {
            Purpose::Needed => LARGEST_NEEDED_VALUE,
            Purpose::Sent => LARGEST_VALUE,
            Purpose::Spare => return self.spare(alias, None),
        };
        let text = format!("concat({})", self.column(alias));
        let digest = format!("concat('#', hashtextextended({text} collate \"C\", 0))");
        self.tagged(alias, &format!("octet_length({text}) > {limit}"), &digest)
    }

    /// Nothing is known of a value that is left out here, so it counts as changed.
    fn last_resort(&self, alias: &str) -> String {
        let unknown = "concat('#', gen_random_uuid())";
        match (self.purpose, &self.encoding) {
            (Purpose::Spare, _) => self.spare(alias, None),
            (_, Encoding::Cast { .. }) => self.tagged(alias, "true", unknown),
            _ => self.tagged(alias, &self.is_larger(alias, LAST_RESORT_VALUE), unknown),
        }
    }
}
