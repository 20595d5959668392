//! How PostgreSQL's text for a type becomes JSON. `image::json` does the converting.

use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
    Boolean,
    Number,
    Float,
    Date,
    Timestamp,
    TimestampTz,
    Json,
    /// A string, whose spelling no setting changes.
    Text,
    /// A string whose spelling may follow any setting, such as an interval or a range.
    #[default]
    Formatted,
    Array {
        element: Box<Encoding>,
        delimiter: char,
    },
    Composite(Vec<(Text, Encoding)>),
    /// The type has a cast to `json`, as `hstore` does, and its owner has all of Rowcast's privileges anyway.
    Cast {
        type_oid: u32,
    },
}

/// The settings that shape a value's text. Triggers and readers pin them alike, so that a row has one image.
pub const IMAGE_SETTINGS: [&str; 6] =
    [TIME_ZONE, DATE_STYLE, FLOAT_DIGITS, "intervalstyle = 'iso_8601'", "bytea_output = 'hex'", "lc_monetary = 'C'"];
const TIME_ZONE: &str = "timezone = 'UTC'";
const DATE_STYLE: &str = "datestyle = 'ISO'";
const FLOAT_DIGITS: &str = "extra_float_digits = 1";

impl Encoding {
    /// Whether a value that was captured with that encoding can be read with this one, after a change of type.
    pub fn can_read(&self, captured: &Self) -> bool {
        let is_string = |encoding: &Self| matches!(encoding, Self::Text | Self::Formatted);
        self == captured || (is_string(self) && (is_string(captured) || *captured == Self::Number))
    }

    /// Whether its text follows one of [`IMAGE_SETTINGS`]. Pinning a setting costs every write, so few are pinned.
    pub fn follows(&self, setting: &str) -> bool {
        match self {
            Self::Boolean | Self::Number | Self::Json | Self::Text => false,
            Self::Float => setting == FLOAT_DIGITS,
            Self::Date | Self::Timestamp => setting == DATE_STYLE,
            Self::TimestampTz => setting == DATE_STYLE || setting == TIME_ZONE,
            Self::Formatted | Self::Cast { .. } => true,
            Self::Array { element, .. } => element.follows(setting),
            Self::Composite(members) => members.iter().any(|(_, member)| member.follows(setting)),
        }
    }
}
