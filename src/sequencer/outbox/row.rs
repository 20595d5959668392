//! A row of `rowcast.outbox`.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::order::Xid;
use crate::model::{TenantId, Text, UserId};

/// What [`OutboxRow::read`] needs of the row `o`.
pub const COLUMNS: &str = "o.xid::text::int8 as xid, o.id, o.op, o.layout, o.relation, o.captured_at, o.seen::text,
    case when getdatabaseencoding() = 'UTF8' then o.images else rowcast.fetchable(o.images) end as images,
    rowcast.fetchable(o.actor) as actor, rowcast.fetchable(o.origin) as origin, o.access_table,
    rowcast.fetchable(o.tenant) as tenant";

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
    /// An update is changing this row's key, and so may go on as a delete and an insert in another partition.
    Move,
    /// `act_as` was called after the transaction's first write.
    LateActor,
    /// It only gives the sequencer something to pass, so that requests can wait for that.
    Marker,
}

pub struct OutboxRow<'a> {
    pub xid: Xid,
    pub id: i64,
    pub operation: Operation,
    pub layout: Option<i64>,
    pub images: Vec<&'a str>,
    /// The table or partition that was written. `None` for a row that a restore or an upgrade carried over.
    pub relation: Option<u32>,
    pub actor: Option<UserId>,
    pub origin: Option<Text>,
    /// Microseconds since 1970.
    pub captured_at: i64,
    /// The writer's snapshot.
    pub seen: Option<&'a str>,
    /// For a write to one of Rowcast's access tables: which, and for whom.
    pub access: Option<(&'a str, TenantId)>,
}

/// The indexes in `images` of one changed row's old and new image.
#[derive(Clone, Copy)]
pub struct ImagePair {
    pub old: Option<usize>,
    pub new: Option<usize>,
}

impl<'a> OutboxRow<'a> {
    pub fn read(row: &'a tokio_postgres::Row) -> Self {
        // A setting that was once set locally reads as empty for the rest of its connection.
        let setting = |name: &str| row.get::<_, Option<&str>>(name).filter(|text| !text.is_empty());
        let captured_at = row.get::<_, SystemTime>("captured_at").duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            xid: row.get::<_, i64>("xid") as Xid,
            id: row.get("id"),
            operation: match row.get::<_, i8>("op") as u8 {
                b'I' => Operation::Insert,
                b'U' => Operation::Update,
                b'D' => Operation::Delete,
                b'T' => Operation::Truncate,
                b'M' => Operation::Move,
                b'A' => Operation::LateActor,
                _ => Operation::Marker,
            },
            layout: row.get("layout"),
            images: row.get::<_, Option<Vec<&str>>>("images").unwrap_or_default(),
            relation: row.get("relation"),
            actor: setting("actor").map(UserId::from),
            origin: setting("origin").map(Text::from),
            captured_at: captured_at.as_micros() as i64,
            seen: row.get("seen"),
            access: row.get::<_, Option<&str>>("access_table").zip(row.get("tenant")),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = ImagePair> + use<> {
        // A move has its new image too, unless the trigger had to fall back.
        let is_paired =
            self.operation == Operation::Update || (self.operation == Operation::Move && self.images.len() == 2);
        let operation = if is_paired { Operation::Update } else { self.operation };
        let count = if is_paired { self.images.len() / 2 } else { self.images.len() };
        (0..count).map(move |index| match operation {
            Operation::Insert => ImagePair { old: None, new: Some(index) },
            Operation::Update => ImagePair { old: Some(index * 2), new: Some(index * 2 + 1) },
            _ => ImagePair { old: Some(index), new: None },
        })
    }
}
