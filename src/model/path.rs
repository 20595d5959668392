//! Ids and paths: `credit-cards/1/perks/2`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::catalog::{Catalog, Resource};
use super::{RecordId, ResourceName};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A composite key's id. `rowcast.join_key` in SQL spells it the same way.
pub fn join_key<S: AsRef<str>>(parts: &[S]) -> RecordId {
    match parts {
        [only] => only.as_ref().into(),
        _ => parts
            .iter()
            .map(|part| part.as_ref().replace('%', "%25").replace(',', "%2C"))
            .collect::<Vec<_>>()
            .join(",")
            .into(),
    }
}

pub fn split_key(resource: &Resource, id: &str) -> Vec<String> {
    match resource.key.len() {
        1 => vec![id.into()],
        _ => id.split(',').map(|part| part.replace("%2C", ",").replace("%25", "%")).collect(),
    }
}

/// Appends `plural/id` to the parent's path, which may be empty.
pub fn push_record(path: &mut String, resource: &Resource, id: &str) {
    if !path.is_empty() {
        path.push('/');
    }
    path.push_str(&resource.plural);
    for (position, part) in split_key(resource, id).iter().enumerate() {
        path.push(if position == 0 { '/' } else { ',' });
        match part.as_str() {
            // A bare `-` stands for any parent.
            "-" => path.push_str("%2D"),
            _ => path.extend(utf8_percent_encode(part, RESERVED)),
        }
    }
}

/// What a request's path names.
#[derive(Debug)]
pub struct Address<'a> {
    pub resource: &'a Resource,
    /// Nearest first; `None` where the path has `-`.
    pub parents: Vec<Option<RecordId>>,
    /// `None` for a collection.
    pub id: Option<RecordId>,
}

impl<'a> Address<'a> {
    pub fn parse(catalog: &'a Catalog, path: &str) -> Option<Self> {
        let mut segments = path.split('/');
        let mut parents: Vec<Option<RecordId>> = Vec::new();
        let mut parent_name: Option<&ResourceName> = None;
        let mut plural = segments.next()?;
        loop {
            let mut candidates = catalog.resources.values();
            let resource = candidates.find(|resource| {
                resource.plural == plural && resource.parent().map(|parent| &parent.resource) == parent_name
            })?;
            match (segments.next(), segments.next()) {
                (None, _) => return Some(Self { resource, parents, id: None }),
                (Some(id), None) => return Some(Self { resource, parents, id: Some(decode_id(resource, id)?) }),
                (Some(id), Some(next)) => {
                    parents.insert(0, if id == "-" { None } else { Some(decode_id(resource, id)?) });
                    parent_name = Some(&resource.name);
                    plural = next;
                }
            }
        }
    }
}

fn decode_id(resource: &Resource, segment: &str) -> Option<RecordId> {
    let parts = segment.splitn(resource.key.len(), ',').map(|part| percent_decode_str(part).decode_utf8().ok());
    let parts = parts.collect::<Option<Vec<_>>>()?;
    if parts.len() != resource.key.len() || parts.iter().any(|part| part.contains('\0')) {
        return None;
    }
    Some(join_key(&parts))
}
