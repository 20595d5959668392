//! Hands this gateway every batch once and in order, from the log or straight from its own sequencer.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio_postgres::{Client, Statement};
use uuid::Uuid;

use super::codec;
use super::writer::Appended;
use crate::access::Generation;
use crate::db::{DbError, SCHEMA_VERSION};
use crate::model::catalog::Health;
use crate::model::entry::Entry;
use crate::status::Status;

/// Where the log's entries go.
pub trait Sink: Send + Sync {
    /// Comes before any entry that needs this generation.
    fn enter(&self, generation: Generation);
    /// Entries of other tenants need not be decoded.
    fn wants(&self, tenant: &str) -> bool;
    /// Consecutive entries of one tenant.
    fn publish(&self, tenant: &str, entries: &[Arc<Entry>]);
    /// Entries were cleaned up before this gateway read them.
    fn lost_track(&self);
}

pub struct Follower {
    sink: Arc<dyn Sink>,
    status: Arc<Status>,
    epoch: Option<Uuid>,
    /// The `xmin` of the `rowcast.observed` row that the sink has.
    stamp: String,
    batch: i64,
}

pub struct Statements {
    state: Statement,
    pages: Statement,
}

impl Follower {
    pub fn new(sink: Arc<dyn Sink>, status: Arc<Status>) -> Self {
        Self { sink, status, epoch: None, stamp: String::new(), batch: 0 }
    }

    pub async fn prepare(client: &Client) -> Result<Statements, DbError> {
        let version = client.query_typed_one("select max(version) as version from rowcast.migrations", &[]).await?;
        if version.get::<_, Option<i32>>("version") != Some(SCHEMA_VERSION) {
            return Err(DbError::OtherVersion);
        }
        // No row while the epoch belongs to another cluster, or the sequencer has yet to begin one.
        let state = "select e.id as epoch, o.xmin::text as stamp, b.number, e.trimmed_batch,
                         (select max(version) from rowcast.migrations) as version
                     from rowcast.latest_batch b, rowcast.epoch e, rowcast.observed o
                     where b.outbox_oid = 'rowcast.outbox'::regclass
                         and b.cluster = (select system_identifier::text from pg_control_system())";
        let pages = "select tenant, first_sequence, last_sequence, page from rowcast.log
                     where batch > $1 order by batch, last_sequence";
        let (state, pages) = tokio::try_join!(client.prepare(state), client.prepare(pages))?;
        Ok(Statements { state, pages })
    }

    /// Takes the sequencer's word for a batch. False if the log must be read instead.
    pub fn accept(&mut self, number: i64, entries: &Appended) -> bool {
        let is_next = number == self.batch + 1 || (number == self.batch && entries.is_empty());
        if !is_next || !self.status.is_ready() {
            return false;
        }
        for (tenant, entries) in entries {
            self.sink.publish(tenant, entries);
        }
        self.batch = number;
        true
    }

    pub async fn catch_up(&mut self, client: &Client, statements: &Statements) -> Result<(), DbError> {
        let begin = client.batch_execute("begin isolation level repeatable read");
        let ((), state) = tokio::try_join!(biased; begin, client.query_opt(&statements.state, &[]))?;
        let is_ready = match state {
            Some(state) => self.advance_to(client, statements, &state).await?,
            None => false,
        };
        self.status.set_ready(is_ready);
        Ok(client.batch_execute("commit").await?)
    }

    /// False if there is nothing to serve by.
    async fn advance_to(
        &mut self,
        client: &Client,
        statements: &Statements,
        state: &tokio_postgres::Row,
    ) -> Result<bool, DbError> {
        if state.get::<_, i32>("version") != SCHEMA_VERSION {
            return Err(DbError::OtherVersion);
        }
        let epoch = Uuid::try_parse(state.get("epoch")).map_err(|error| DbError::Unreadable(error.to_string()))?;
        let (stamp, batch): (String, i64) = (state.get("stamp"), state.get("number"));
        let is_same_epoch = self.epoch == Some(epoch);
        if is_same_epoch && batch < self.batch {
            tracing::warn!("the database went back in time; ending the epoch");
            client.batch_execute("delete from rowcast.epoch").await?;
            return Ok(false);
        }
        if !is_same_epoch || stamp != self.stamp {
            let generation = Generation::load(client, epoch).await?;
            let resources = generation.rules.catalog.resources.values();
            self.status
                .set_unwatched_resources(resources.filter(|resource| resource.health != Health::Watched).count());
            self.sink.enter(generation);
        }
        if is_same_epoch && state.get::<_, i64>("trimmed_batch") > self.batch {
            self.sink.lost_track();
        } else if is_same_epoch && batch > self.batch {
            self.read_pages(client, statements).await?;
        }
        self.epoch = Some(epoch);
        self.stamp = stamp;
        self.batch = batch;
        Ok(true)
    }

    async fn read_pages(&self, client: &Client, statements: &Statements) -> Result<(), DbError> {
        let mut rows = std::pin::pin!(client.query_raw(&statements.pages, [self.batch]).await?);
        while let Some(row) = rows.try_next().await? {
            let tenant: &str = row.get("tenant");
            if self.sink.wants(tenant) {
                self.sink.publish(tenant, &codec::decode_row(&row));
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}
