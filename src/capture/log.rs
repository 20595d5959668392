//! The log: each tenant's entries, numbered, and stored in pages before anyone sees the numbers.

use std::sync::Arc;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};
use uuid::Uuid;

use crate::db::{Database, DbError};
use crate::model::entry::{Body, Entry};
use crate::model::{Map, Text, interned};

const PAGE_ENTRIES: usize = 256;
const PAGE_WEIGHT: usize = 1 << 20;
/// Heads beyond this many are looked up again.
const REMEMBERED_HEADS: usize = 200_000;

pub(super) type Pages = Map<Text, Vec<Arc<Entry>>>;

pub(super) fn decode(page: &[u8]) -> Result<Vec<Arc<Entry>>, DbError> {
    Ok(interned::decode(page)?)
}

/// About as much as a stream takes at once: consecutive entries, which begins at or before `after + 1`.
/// `None` if the log no longer holds that entry.
pub async fn read(
    database: &Database,
    epoch: Uuid,
    tenant: &str,
    after: i64,
) -> Result<Option<Vec<Arc<Entry>>>, DbError> {
    let sql = "select page from (
                   select page, last_sequence, sum(octet_length(page)) over (order by last_sequence) - octet_length(page) as bytes_before
                   from rowcast.log where tenant = $1 and last_sequence > $2 order by last_sequence limit 512) pages
               where bytes_before < 256000 and exists (select from rowcast.epoch where id = $3) order by last_sequence";
    let rows =
        database.query(sql, &[(&tenant, Type::TEXT), (&after, Type::INT8), (&epoch.to_string(), Type::TEXT)]).await?;
    let entries = rows.iter().map(|row| decode(row.get(0))).collect::<Result<Vec<_>, _>>()?.concat();
    Ok(entries.first().is_some_and(|first| first.sequence <= after + 1).then_some(entries))
}

pub(super) struct Writer {
    /// Each tenant's newest sequence. Only the leader writes, so it can remember them.
    heads: Map<Text, i64>,
    unwritten: Map<Text, Vec<Body>>,
    select_heads: Statement,
    insert: Statement,
}

/// Numbered entries on their way to the table.
#[derive(Default)]
pub(super) struct Sealed {
    pub pages: Pages,
    tenants: Vec<String>,
    last_sequences: Vec<i64>,
    voids: Vec<Option<String>>,
    bodies: Vec<Vec<u8>>,
}

impl Writer {
    pub async fn new(client: &Client) -> Result<Self, DbError> {
        let (select_heads, insert) = tokio::try_join!(
            client.prepare("select t, sequence from unnest($1::text[]) t, rowcast.head(t)"),
            client.prepare(
                "insert into rowcast.log (batch, tenant, last_sequence, voids, page)
                 select $1, t, s, v::jsonb, p from unnest($2::text[], $3::int8[], $4::text[], $5::bytea[]) as u (t, s, v, p)"
            ),
        )?;
        Ok(Self { heads: Map::default(), unwritten: Map::default(), select_heads, insert })
    }

    pub fn push(&mut self, tenant: &Text, body: Body) {
        // No user can belong to such a tenant, and the log's index could not hold it.
        if tenant.len() <= 512 {
            self.unwritten.entry(tenant.clone()).or_default().push(body);
        }
    }

    /// For when the table no longer is what this writer made it.
    pub fn forget(&mut self) {
        self.heads.clear();
        self.unwritten.clear();
    }

    /// Takes back all that this batch gave the tenant, which nobody has seen yet.
    pub async fn retract(&mut self, client: &Client, batch: i64, tenant: &Text) -> Result<(), DbError> {
        self.unwritten.remove(tenant);
        self.heads.remove(tenant);
        client.execute("delete from rowcast.log where batch = $1 and tenant = $2", &[&batch, &tenant.as_str()]).await?;
        Ok(())
    }

    pub async fn seal(&mut self, client: &Client) -> Result<Sealed, DbError> {
        if self.heads.len() > REMEMBERED_HEADS {
            self.heads.clear();
        }
        let unknown: Vec<&str> =
            self.unwritten.keys().filter(|tenant| !self.heads.contains_key(*tenant)).map(Text::as_str).collect();
        if !unknown.is_empty() {
            let rows = client.query(&self.select_heads, &[&unknown]).await?;
            self.heads.extend(rows.iter().map(|row| (row.get::<_, &str>(0).into(), row.get(1))));
        }
        let sequenced_at = jiff::Timestamp::now().as_microsecond();
        let mut sealed = Sealed::default();
        for (tenant, bodies) in self.unwritten.drain() {
            let head = self.heads.entry(tenant.clone()).or_default();
            let numbered = (*head + 1..).zip(bodies);
            let entries: Vec<Arc<Entry>> = numbered
                .map(|(sequence, body)| Arc::new(Entry { sequence, sequenced_at, body, frames: Default::default() }))
                .collect();
            *head += entries.len() as i64;
            sealed.paginate(&tenant, &entries)?;
            sealed.pages.insert(tenant, entries);
        }
        Ok(sealed)
    }

    pub async fn write(&self, client: &Client, batch: i64, sealed: &Sealed) -> Result<(), DbError> {
        client
            .execute(&self.insert, &[&batch, &sealed.tenants, &sealed.last_sequences, &sealed.voids, &sealed.bodies])
            .await?;
        Ok(())
    }
}

impl Sealed {
    /// An access change ends its page, so that the page's row can say exactly where it is.
    fn paginate(&mut self, tenant: &str, entries: &[Arc<Entry>]) -> Result<(), DbError> {
        let (mut start, mut weight) = (0, 0);
        for (place, entry) in entries.iter().enumerate() {
            let (end, voids) = (place + 1, entry.body.voids());
            weight += entry.body.weight();
            if voids.is_some() || end == entries.len() || end - start == PAGE_ENTRIES || weight >= PAGE_WEIGHT {
                self.tenants.push(tenant.into());
                self.last_sequences.push(entry.sequence);
                self.voids.push(voids.map(|subjects| serde_json::to_string(&subjects)).transpose()?);
                self.bodies.push(interned::encode(&entries[start..end])?);
                (start, weight) = (end, 0);
            }
        }
        Ok(())
    }
}
