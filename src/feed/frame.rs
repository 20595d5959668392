//! The two encodings of the one stream, as Server-Sent Events.

use std::io::Write;

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::access::Revocation;
use crate::model::cursor::{Cursor, Feed};
use crate::model::entry::{Change, Entry, Reset, ThinEvent, Verb};
use crate::model::row::write_json;
use crate::model::{ResourceName, Subject};

const MAX_RECORD_BYTES: usize = 1 << 20;

/// Why `stream.closed` is sent.
#[derive(Clone, Copy)]
pub enum CloseReason {
    Revoked(Revocation),
    Shutdown,
}

#[derive(Clone, Copy)]
pub struct Encoder {
    pub feed: Feed,
    pub epoch: Uuid,
}

fn member<T: Serialize + ?Sized>(out: &mut Vec<u8>, name: &str, value: &T) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    write_json(out, value);
}

fn timestamp(microseconds: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_microsecond(microseconds).unwrap_or_default())
}

impl Encoder {
    fn id(self, sequence: i64) -> String {
        Cursor { epoch: self.epoch, sequence }.spelled_for(self.feed)
    }

    /// The frame for a change, or for its leaving a stream's view. The first caller encodes it.
    pub fn change(self, entry: &Entry, change: &Change, thin_event: &ThinEvent, is_hidden: bool) -> Bytes {
        let slot = &entry.frames[self.feed as usize * 2 + usize::from(is_hidden)];
        slot.get_or_init(|| self.encode_change(entry, change, thin_event, is_hidden)).clone()
    }

    fn encode_change(self, entry: &Entry, change: &Change, thin_event: &ThinEvent, is_hidden: bool) -> Bytes {
        let record = change.record();
        let verb = if is_hidden { "hidden" } else { change.verb().as_str() };
        let has_record = self.feed == Feed::Record && !is_hidden;
        let capacity = if has_record { 448 + record.row.content().len().min(MAX_RECORD_BYTES) } else { 256 };
        let mut out = Vec::with_capacity(capacity);
        let _ = write!(out, "id: {}\nevent: ", self.id(entry.sequence));
        let _ = match (self.feed, thin_event) {
            (Feed::Record, _) => write!(out, "resource.{verb}"),
            (Feed::Thin, ThinEvent::Named { name, .. }) if !is_hidden => write!(out, "{name}"),
            (Feed::Thin, _) => write!(out, "{}.{verb}", record.resource),
        };
        out.extend_from_slice(b"\ndata: ");
        // Every member is led by a comma, and the first one's becomes the brace.
        let first_comma = out.len();
        match self.feed {
            Feed::Record => record_members(&mut out, entry, change, is_hidden),
            Feed::Thin => thin_members(&mut out, entry, change, thin_event, is_hidden),
        }
        out[first_comma] = b'{';
        out.extend_from_slice(b"}\n\n");
        Bytes::from(out)
    }

    pub fn ready(self, head: i64, resumed: bool, unknown_resources: &[ResourceName]) -> Bytes {
        let retry = if self.feed == Feed::Thin { "retry: 3000\n\n" } else { "" };
        let mut data = match self.feed {
            Feed::Record => format!(r#"{{"version":1,"resumed":{resumed}"#),
            Feed::Thin => format!(r#"{{"database_identity":"v1:{}","replay_supported":true"#, self.epoch.simple()),
        };
        data += &format!(r#","last_event_id":"{}""#, self.id(head));
        if !unknown_resources.is_empty() {
            data += &format!(r#","unknown_resources":{}"#, json!(unknown_resources));
        }
        format!("{retry}event: stream.ready\ndata: {data}}}\n\n").into()
    }

    pub fn access_changed(self, sequence: i64, resources: &[ResourceName]) -> Bytes {
        format!("id: {}\nevent: access.changed\ndata: {}\n\n", self.id(sequence), json!({"resources": resources}))
            .into()
    }

    pub fn checkpoint(self, sequence: i64) -> Bytes {
        format!("id: {}\nevent: stream.checkpoint\ndata: {{}}\n\n", self.id(sequence)).into()
    }

    /// Sets a browser's cursor without being an event.
    pub fn bare_id(self, sequence: i64) -> Bytes {
        format!("id: {}\n\n", self.id(sequence)).into()
    }

    pub fn keepalive(self) -> Bytes {
        Bytes::from_static(match self.feed {
            Feed::Record => b": keepalive\n\n",
            Feed::Thin => b": keep-alive\n\n",
        })
    }

    /// `position` is the last sequence that the stream has dealt with.
    pub fn reset(self, reason: Reset, position: i64) -> Bytes {
        let message = match reason {
            Reset::ReplayUnavailable => "That cursor cannot be honoured. Refetch, and reconnect without it.",
            Reset::SubscriberOverflow => "This client fell too far behind. Reconnect from resume_after_event_id.",
            Reset::CollectionTruncated => "A table was truncated. Refetch, and reconnect without a cursor.",
            Reset::BulkChange => "Too many records changed at once. Refetch, and reconnect without a cursor.",
            Reset::DatabaseChanged => {
                "The database was replaced or went back in time. Refetch, and reconnect without a cursor."
            }
            Reset::ObserverFailed => "Changes may have been missed. Refetch, and reconnect without a cursor.",
        };
        let must_refetch = reason != Reset::SubscriberOverflow;
        let mut data = json!({"reason": reason.as_str(), "message": message, "refetch_required": must_refetch});
        if !must_refetch {
            data["resume_after_event_id"] = self.id(position).into();
        }
        // The empty id makes a browser's EventSource forget its cursor.
        format!("{}event: stream.reset\ndata: {data}\n\n", if must_refetch { "id:\n" } else { "" }).into()
    }

    pub fn closed(self, reason: CloseReason) -> Bytes {
        let reason = match reason {
            CloseReason::Revoked(Revocation::TokenExpired) => "token_expired",
            CloseReason::Revoked(Revocation::TokenRevoked) => "token_revoked",
            CloseReason::Revoked(Revocation::UserRemoved) => "user_removed",
            CloseReason::Shutdown => "shutdown",
        };
        format!("event: stream.closed\ndata: {{\"reason\":\"{reason}\"}}\n\n").into()
    }
}

fn record_members(out: &mut Vec<u8>, entry: &Entry, change: &Change, is_hidden: bool) {
    let record = change.record();
    member(out, "resource", &record.resource);
    member(out, "path", &change.path);
    member(out, "id", &record.id);
    if is_hidden {
        return;
    }
    member(out, "actor", &change.actor.as_ref().map(Subject::user));
    member(out, "actor_name", &change.actor_name);
    member(out, "origin", &change.origin);
    member(out, "update_time", &timestamp(entry.sequenced_at));
    if change.verb() == Verb::Updated {
        member(out, "changed_fields", &change.changed_fields);
    }
    if change.verb() != Verb::Deleted {
        full_record(out, change);
    }
}

/// Leaves out a record that is too large or was not captured whole, and says so.
fn full_record(out: &mut Vec<u8>, change: &Change) {
    let record = change.record();
    let member_start = out.len();
    out.extend_from_slice(b",\"record\":");
    let value_start = out.len();
    record.row.write_record(&record.id, &change.path, out);
    if out.len() - value_start > MAX_RECORD_BYTES || !record.row.has_every_exposed_value() {
        out.truncate(member_start);
        member(out, "record_omitted", &true);
        out.shrink_to(out.len() + 8);
    }
}

fn thin_members(out: &mut Vec<u8>, entry: &Entry, change: &Change, thin_event: &ThinEvent, is_hidden: bool) {
    match thin_event {
        ThinEvent::Named { members, .. } if !is_hidden => out.extend_from_slice(members.as_bytes()),
        _ => {
            change.write_identity(out);
            if change.verb() == Verb::Updated && !is_hidden {
                member(out, "changed_fields", &change.changed_fields);
            }
        }
    }
    member(out, "observed_at", &timestamp(entry.sequenced_at));
}
