//! Which of a resource's own thin-feed events a change is.

use smallvec::SmallVec;

use crate::access::Rules;
use crate::model::Text;
use crate::model::catalog::Resource;
use crate::model::entry::{Change, ThinEvent, Verb, View};
use crate::model::row::{Row, write_json, write_member};
use crate::model::spec::EventSpec;

/// At least one, since the record feed needs an entry too.
pub fn thin_events(rules: &Rules, resource: &Resource, change: &Change) -> SmallVec<[ThinEvent; 1]> {
    let mut events = SmallVec::new();
    for event in resource.events.iter().filter(|event| is_match(rules, resource, event, change)) {
        events.push(ThinEvent::Named {
            name: event.name.clone(),
            members: members(event, change),
            is_first: events.is_empty(),
        });
    }
    if resource.events.is_empty() {
        events.push(ThinEvent::Standard);
    } else if events.is_empty() {
        events.push(ThinEvent::Silent);
    }
    events
}

fn is_match(rules: &Rules, resource: &Resource, event: &EventSpec, change: &Change) -> bool {
    let holds = |source: &Text, row: &Row| {
        rules.filter(resource, source).is_ok_and(|filter| filter.matches(row, &Row::default()) == Some(true))
    };
    let held_in =
        |source: &Text, view: &Option<View>| view.as_ref().is_some_and(|view| holds(source, &view.chain[0].row));
    event.on.contains(&change.verb())
        && (change.verb() != Verb::Updated
            || event.changed.is_empty()
            || event.changed.iter().any(|field| change.changed_fields.contains(field)))
        && event.when.as_ref().is_none_or(|source| holds(source, &change.record().row))
        && event.becomes.as_ref().is_none_or(|source| held_in(source, &change.new) && !held_in(source, &change.old))
}

/// The event's members, each led by a comma.
fn members(event: &EventSpec, change: &Change) -> String {
    let mut out = Vec::new();
    match &event.data {
        Some(data) => {
            for (member, field) in data {
                write_member(&mut out, member, change.record().row.get(field).unwrap_or("null"));
            }
        }
        None => change.write_identity(&mut out),
    }
    // An event about something becoming so says what happened by its name.
    if change.verb() == Verb::Updated && (event.becomes.is_none() || !event.changed.is_empty()) {
        let listed = if event.changed.is_empty() { &change.changed_fields } else { &event.changed };
        out.extend_from_slice(b",\"changed_fields\":");
        write_json(&mut out, &listed.iter().filter(|field| change.changed_fields.contains(field)).collect::<Vec<_>>());
    }
    String::from_utf8_lossy(&out).into_owned()
}
