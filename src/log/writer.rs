//! Numbering entries, and storing them in the transaction that moves the sequencer's position.

use std::sync::Arc;

use tokio_postgres::{Client, Statement};

use super::codec;
use crate::db::DbError;
use crate::model::entry::{Body, Entry};
use crate::model::tuning::Tuning;
use crate::model::{Map, TenantId};

/// Heads beyond this many are looked up again.
const REMEMBERED_HEADS: usize = 200_000;
/// No user can belong to a tenant with a longer id, and the log's index could not hold it.
const LONGEST_TENANT: usize = 512;

/// Consecutive entries of each of some tenants.
pub type Appended = Map<TenantId, Vec<Arc<Entry>>>;

pub struct Writer {
    /// Each tenant's newest sequence. Only the leader writes, so it can remember them.
    heads: Map<TenantId, i64>,
    unwritten: Map<TenantId, Vec<Body>>,
    page_entries: usize,
    page_bytes: usize,
    select_heads: Statement,
    insert: Statement,
}

/// Numbered entries, and the columns of the rows that will store them.
#[derive(Default)]
pub struct Pages {
    pub entries: Appended,
    tenants: Vec<TenantId>,
    first_sequences: Vec<i64>,
    last_sequences: Vec<i64>,
    voids: Vec<Option<String>>,
    bodies: Vec<Vec<u8>>,
}

impl Writer {
    pub async fn new(client: &Client, tuning: &Tuning) -> Result<Self, DbError> {
        let (select_heads, insert) = tokio::try_join!(
            client.prepare("select tenant, sequence from unnest($1::text[]) tenant, rowcast.head(tenant)"),
            client.prepare(
                "insert into rowcast.log (batch, tenant, first_sequence, last_sequence, voids, page)
                 select $1, tenant, first, last, voids::jsonb, page
                 from unnest($2::text[], $3::int8[], $4::int8[], $5::text[], $6::bytea[]) as u (tenant, first, last, voids, page)"
            ),
        )?;
        Ok(Self {
            heads: Map::default(),
            unwritten: Map::default(),
            page_entries: tuning.page_entries,
            page_bytes: tuning.page_bytes,
            select_heads,
            insert,
        })
    }

    pub fn push(&mut self, tenant: &TenantId, body: Body) {
        if let Some(bodies) = self.unwritten.get_mut(tenant) {
            bodies.push(body);
        } else if tenant.len() <= LONGEST_TENANT {
            self.unwritten.insert(tenant.clone(), vec![body]);
        }
    }

    /// Drops the tenant's entries that are not numbered yet, for a reset to take their place.
    pub fn discard(&mut self, tenant: &TenantId) {
        self.unwritten.remove(tenant);
    }

    /// For when the table no longer is what this writer made it.
    pub fn forget(&mut self) {
        self.heads.clear();
        self.unwritten.clear();
    }

    /// Numbers all that has been pushed.
    pub async fn paginate(&mut self, client: &Client) -> Result<Pages, DbError> {
        self.load_heads(client).await?;
        let now = jiff::Timestamp::now().as_microsecond();
        let mut pages = Pages::default();
        for (tenant, bodies) in std::mem::take(&mut self.unwritten) {
            let head = self.heads.entry(tenant.clone()).or_default();
            let numbered = (*head + 1..).zip(bodies);
            let entries: Vec<Arc<Entry>> =
                numbered.map(|(sequence, body)| Arc::new(Entry::new(sequence, now, body))).collect();
            *head += entries.len() as i64;
            self.split(&tenant, &entries, &mut pages)?;
            pages.entries.insert(tenant, entries);
        }
        Ok(pages)
    }

    pub async fn write(&self, client: &Client, batch: i64, pages: &Pages) -> Result<(), DbError> {
        let Pages { tenants, first_sequences, last_sequences, voids, bodies, .. } = pages;
        client.execute(&self.insert, &[&batch, tenants, first_sequences, last_sequences, voids, bodies]).await?;
        Ok(())
    }

    async fn load_heads(&mut self, client: &Client) -> Result<(), DbError> {
        if self.heads.len() > REMEMBERED_HEADS {
            self.heads.clear();
        }
        let unknown: Vec<&TenantId> =
            self.unwritten.keys().filter(|tenant| !self.heads.contains_key(*tenant)).collect();
        if !unknown.is_empty() {
            let rows = client.query(&self.select_heads, &[&unknown]).await?;
            self.heads.extend(rows.iter().map(|row| (row.get("tenant"), row.get("sequence"))));
        }
        Ok(())
    }

    /// An access change ends its page, so that the page's row can say exactly where it is.
    fn split(&self, tenant: &TenantId, entries: &[Arc<Entry>], pages: &mut Pages) -> Result<(), DbError> {
        let (mut start, mut weight) = (0, 0);
        for (index, entry) in entries.iter().enumerate() {
            let end = index + 1;
            let voids = entry.body.voids();
            weight += entry.body.weight();
            let is_full = end - start >= self.page_entries || weight >= self.page_bytes;
            if voids.is_some() || is_full || end == entries.len() {
                pages.tenants.push(tenant.clone());
                pages.first_sequences.push(entries[start].sequence);
                pages.last_sequences.push(entry.sequence);
                pages.voids.push(voids.map(|subjects| serde_json::to_string(&subjects)).transpose()?);
                pages.bodies.push(codec::encode(&entries[start..end])?);
                start = end;
                weight = 0;
            }
        }
        Ok(())
    }
}
