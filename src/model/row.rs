//! One version of a row, kept as JSON text so that no digit is lost.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::catalog::{Resource, Tenancy};
use super::{RecordId, TenantId, Text, path};

/// Begins what a row holds in place of a value that was not captured. No JSON value begins so.
pub const UNKNOWN: &str = "#";

/// Field names and JSON values, exposed ones first. It reads the same under any later catalog.
#[derive(Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Row {
    text: String,
    /// Where each field's name ends in `text`, and where its value does.
    ends: Vec<(u32, u32)>,
    exposed: usize,
}

pub struct RowBuilder {
    text: Vec<u8>,
    ends: Vec<(u32, u32)>,
    exposed: usize,
}

impl RowBuilder {
    pub fn with_capacity(value_bytes: usize, fields: usize) -> Self {
        Self { text: Vec::with_capacity(value_bytes + fields * 12), ends: Vec::with_capacity(fields), exposed: 0 }
    }

    /// Exposed fields must come first.
    pub fn push(&mut self, name: &str, is_exposed: bool, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.text.extend_from_slice(name.as_bytes());
        let name_end = self.text.len() as u32;
        write_value(&mut self.text);
        self.ends.push((name_end, self.text.len() as u32));
        self.exposed += usize::from(is_exposed);
    }

    pub fn finish(self) -> Row {
        let text = String::from_utf8(self.text).expect("names and JSON are text");
        Row { text, ends: self.ends, exposed: self.exposed }
    }
}

impl Row {
    /// Reads any JSON object.
    pub fn from_object(json: &str) -> serde_json::Result<Self> {
        let Members(members) = serde_json::from_str(json)?;
        let mut row = RowBuilder::with_capacity(json.len(), members.len());
        for (name, value) in &members {
            row.push(name, true, |out| out.extend_from_slice(value.get().as_bytes()));
        }
        Ok(row.finish())
    }

    fn slice(&self, positions: Range<usize>) -> impl Iterator<Item = (&str, &str)> {
        positions.map(|position| {
            let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous].1 as usize);
            let (name_end, end) = self.ends[position];
            (&self.text[start..name_end as usize], &self.text[name_end as usize..end as usize])
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.slice(0..self.ends.len())
    }

    pub fn exposed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.slice(0..self.exposed)
    }

    /// The field's JSON. `None` if the row lacks the field, or its value is unknown.
    pub fn get(&self, field: &str) -> Option<&str> {
        self.stored(field).filter(|value| !value.starts_with(UNKNOWN))
    }

    fn stored(&self, field: &str) -> Option<&str> {
        self.fields().find(|(name, _)| *name == field).map(|(_, value)| value)
    }

    pub fn unknown_fields(&self) -> impl Iterator<Item = &str> {
        self.fields().filter(|(_, value)| value.starts_with(UNKNOWN)).map(|(name, _)| name)
    }

    /// Whether [`Self::write_record`] can give the whole record.
    pub fn has_every_exposed_value(&self) -> bool {
        self.exposed().all(|(_, value)| !value.starts_with(UNKNOWN))
    }

    /// The field as an id: a string's content, or a number's digits. Null is `None`.
    pub fn text(&self, field: &str) -> Option<Cow<'_, str>> {
        plain_text(self.get(field)?)
    }

    pub fn id(&self, resource: &Resource) -> Option<RecordId> {
        match resource.key.as_slice() {
            [field] => self.text(field).map(RecordId::from),
            fields => Some(path::join_key(&fields.iter().map(|field| self.text(field)).collect::<Option<Vec<_>>>()?)),
        }
    }

    /// The tenant, if the resource has no parent.
    pub fn tenant(&self, resource: &Resource) -> Option<TenantId> {
        match &resource.tenancy {
            Tenancy::Field(field) => self.text(field).map(TenantId::from),
            Tenancy::Fixed(tenant) => Some(tenant.clone()),
            Tenancy::Parent(_) => None,
        }
    }

    /// The fields whose values differ from `earlier`, and whether each is exposed.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a str, bool)> {
        let mut aligned = earlier.fields();
        let fields = self.fields().enumerate();
        fields
            .filter(move |(_, field)| aligned.next() != Some(*field) && earlier.stored(field.0) != Some(field.1))
            .map(|(position, (name, _))| (name, position < self.exposed))
    }

    /// All names and values, for weighing.
    pub fn content(&self) -> &str {
        &self.text
    }

    /// Appends the record as clients see it.
    pub fn write_record(&self, id: &str, path: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(b"{\"id\":");
        write_json(out, id);
        out.extend_from_slice(b",\"path\":");
        write_json(out, path);
        for (name, value) in self.exposed().filter(|(name, value)| *name != "id" && !value.starts_with(UNKNOWN)) {
            write_member(out, name, value);
        }
        out.push(b'}');
    }
}

pub fn write_json<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    serde_json::to_writer(out, value).expect("plain data serializes into memory");
}

/// Appends `,"name":json` to an object that already has a member.
pub fn write_member(out: &mut Vec<u8>, name: &str, json: &str) {
    out.push(b',');
    write_json(out, name);
    out.push(b':');
    out.extend_from_slice(json.as_bytes());
}

/// A member of a JSON object.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let Members(members) = serde_json::from_str(json).ok()?;
    members.into_iter().rfind(|(found, _)| found == name).map(|(_, value)| value.get())
}

/// A JSON string's content, or any other value's own text. Null is `None`.
pub fn plain_text(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.contains('\\') => serde_json::from_str(json).ok().map(Cow::Owned),
        Some(content) => Some(Cow::Borrowed(content)),
        None => (json != "null").then_some(Cow::Borrowed(json)),
    }
}

struct Members<'a>(Vec<(Text, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
