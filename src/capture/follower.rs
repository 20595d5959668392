//! Hands this gateway every batch once and in order, from the log or straight from its own sequencer.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio_postgres::{Client, Statement};
use uuid::Uuid;

use super::Sink;
use super::inspect::Observed;
use super::log::{self, Pages};
use crate::access::Generation;
use crate::db::DbError;
use crate::model::catalog::Health;
use crate::status::Status;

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
        // No row while the epoch belongs to another cluster, or the sequencer has yet to begin one.
        let state = "select e.id, o.xmin::text, b.number, e.trimmed_batch
                     from rowcast.latest_batch b, rowcast.epoch e, rowcast.observed o
                     where b.outbox = 'rowcast.outbox'::regclass and b.cluster = (select system_identifier::text from pg_control_system())";
        let pages = "select tenant, page from rowcast.log where batch > $1 order by batch, last_sequence";
        let (state, pages) = tokio::try_join!(client.prepare(state), client.prepare(pages))?;
        Ok(Statements { state, pages })
    }

    /// Takes the sequencer's word for a batch. False if the log must be read instead.
    pub fn accept(&mut self, number: i64, pages: Option<Pages>) -> bool {
        let Some(pages) = pages.filter(|pages| {
            self.status.is_ready() && (number == self.batch + 1 || (number == self.batch && pages.is_empty()))
        }) else {
            return false;
        };
        for (tenant, entries) in &pages {
            self.sink.publish(tenant, entries);
        }
        self.batch = number;
        true
    }

    pub async fn catch_up(&mut self, client: &Client, statements: &Statements) -> Result<(), DbError> {
        let ((), state) = tokio::try_join!(biased; client.batch_execute("begin isolation level repeatable read"), client.query_opt(&statements.state, &[]))?;
        if let Some(state) = &state {
            let epoch = Uuid::try_parse(state.get(0)).map_err(|error| DbError::Unreadable(error.to_string()))?;
            let (stamp, batch, trimmed): (String, i64, i64) = (state.get(1), state.get(2), state.get(3));
            let is_same_epoch = self.epoch == Some(epoch);
            if is_same_epoch && batch < self.batch {
                tracing::warn!("the database went back in time; ending the epoch");
                self.status.set_ready(false);
                return Ok(client.batch_execute("delete from rowcast.epoch; commit").await?);
            }
            if !is_same_epoch || stamp != self.stamp {
                let observed = Observed::load(client).await?.ok_or(DbError::Behind)?;
                let unwatched =
                    observed.rules.catalog.resources.values().filter(|resource| resource.health != Health::Watched);
                self.status.set_unwatched_resources(unwatched.count());
                self.sink.enter(Generation {
                    epoch,
                    fingerprints: observed.fingerprints().into(),
                    rules: observed.rules,
                });
            }
            if is_same_epoch && trimmed > self.batch {
                self.sink.lost_track();
            } else if is_same_epoch && batch > self.batch {
                self.read_pages(client, statements).await?;
            }
            (self.epoch, self.stamp, self.batch) = (Some(epoch), stamp, batch);
        }
        self.status.set_ready(state.is_some());
        Ok(client.batch_execute("commit").await?)
    }

    async fn read_pages(&self, client: &Client, statements: &Statements) -> Result<(), DbError> {
        let mut rows = std::pin::pin!(client.query_raw(&statements.pages, [self.batch]).await?);
        while let Some(row) = rows.try_next().await? {
            if self.sink.wants(row.get(0)) {
                self.sink.publish(row.get(0), &log::decode(row.get(1))?);
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}
