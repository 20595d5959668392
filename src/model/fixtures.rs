//! Catalogs, rows and entries for unit tests, each in a line or two.

use std::sync::Arc;

use super::catalog::{Catalog, Column, Health, Kind, Parent, Resource, Tenancy};
use super::entry::{Body, Chain, Change, Entry, Link, ThinEvent, View};
use super::grant::{Capability, Effect, Grant};
use super::interned::Interned;
use super::row::Row;

/// Projects, their tasks (which inherit), the tasks' comments (which inherit), and the projects' notes (which do not).
pub fn catalog() -> Catalog {
    let resources = [
        resource("project", None),
        resource("task", Some(("project", true))),
        resource("comment", Some(("task", true))),
        resource("note", Some(("project", false))),
    ];
    Catalog { resources: resources.map(|resource| (resource.name.clone(), resource)).into(), ..Catalog::default() }
}

/// `parent` is its name, and whether this resource inherits from it. Every resource has the same text columns.
pub fn resource(name: &str, parent: Option<(&str, bool)>) -> Resource {
    let tenancy = match parent {
        Some((parent, inherit)) => {
            Tenancy::Parent(Parent { resource: parent.into(), field: "parent".into(), inherit, may_orphan: false })
        }
        None => Tenancy::Field("tenant".into()),
    };
    let fields = ["id", "tenant", "parent", "owner", "assignee", "status"];
    Resource {
        name: name.into(),
        plural: format!("{name}s").into(),
        table: format!("public.{name}s"),
        oid: 0,
        columns: fields.into_iter().zip(1..).map(|(field, number)| text_column(field, number)).collect(),
        key: vec!["id".into()],
        tenancy,
        owner: Some("owner".into()),
        deleted_when: None,
        writable: true,
        references: Vec::new(),
        events: Vec::new(),
        health: Health::Watched,
    }
}

fn text_column(name: &str, number: i16) -> Column {
    Column {
        name: name.into(),
        field: name.into(),
        number,
        exposed: true,
        kind: Kind::Text,
        is_array: false,
        base_type: "text".into(),
        declared_type: "text".into(),
        nullable: true,
        has_default: false,
        generated: false,
        encoding: super::encoding::Encoding::Text,
        is_fixed_width: false,
    }
}

pub fn row(object: serde_json::Value) -> Row {
    Row::from_object(&object.to_string()).unwrap()
}

/// Such as `allow read project/1 users/sam`, or `deny write * everyone status == 'done'` with a filter.
pub fn grant(text: &str) -> Grant {
    let mut words = text.splitn(5, ' ');
    let mut word = || words.next().unwrap();
    let effect: Effect = serde_json::from_value(word().into()).unwrap();
    let capability: Capability = serde_json::from_value(word().into()).unwrap();
    let mut target = word().split('/');
    Grant {
        id: text.into(),
        subject: word().into(),
        resource: target.next().filter(|name| *name != "*").map(Into::into),
        record: target.next().map(Into::into),
        effect,
        capability,
        filter: words.next().map(Into::into),
    }
}

/// `record` is `RESOURCE/ID`, and `grants` are those aimed at it.
pub fn link(record: &str, fields: serde_json::Value, grants: &[&str]) -> Interned<Link> {
    let (resource, id) = record.split_once('/').unwrap();
    let grants = grants.iter().map(|text| grant(text)).collect();
    Interned::new(Link { resource: resource.into(), id: id.into(), row: Arc::new(row(fields)), grants })
}

/// An empty chain is a side on which the record does not exist.
pub fn change(old: &[Interned<Link>], new: &[Interned<Link>]) -> Change {
    let view = |chain: &[Interned<Link>]| match chain {
        [] => None,
        _ => Some(View { chain: chain.iter().cloned().collect::<Chain>(), raced: None }),
    };
    Change {
        path: String::new(),
        old: view(old),
        new: view(new),
        changed_fields: Vec::new(),
        causes: Vec::new(),
        actor: None,
        actor_name: None,
        origin: None,
        captured_at: 0,
        access: None,
    }
}

pub fn body(change: Change) -> Body {
    Body::Change(Interned::new(change), ThinEvent::Standard)
}

pub fn entry(sequence: i64, sequenced_at: i64, body: Body) -> Arc<Entry> {
    Arc::new(Entry::new(sequence, sequenced_at, body))
}
