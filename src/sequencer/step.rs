//! One step of the sequencer: a transaction that reads a batch, logs it and moves the position, or does none of it.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tokio_postgres::{Client, RowStream};
use tracing::Instrument;

use super::backlog::{Backlog, NextBatch, Scanner};
use super::batch::{Batch, BatchBuilder, GrantedKeys};
use super::context::Context;
use super::error_policy::{Failures, Response};
use super::inspection::{self, Inspected};
use super::lookups::Lookups;
use super::outbox::{self, OutboxRow, Reader, State};
use super::resets::Resets;
use super::resources::ResourceIndex;
use super::{grants, pipeline};
use crate::db::DbError;
use crate::directory::{Refresh, Refresher, WatchedChanges};
use crate::log::{Appended, Writer};
use crate::metrics::METRICS;
use crate::model::order::Snapshot;
use crate::model::tuning::Tuning;
use crate::model::{Map, Set};

/// A changed type or role shows in no fingerprint, so the tables are inspected this often anyway.
const INSPECTION_PERIOD: Duration = Duration::from_secs(60);

pub struct Sequencer<'a> {
    client: &'a Client,
    bulk_rows: usize,
    tuning: &'a Tuning,
    reader: Reader,
    lookups: Lookups,
    writer: Writer,
    inspected: Option<Inspected>,
    /// `None` if an inspection is due now.
    inspected_at: Option<Instant>,
    progress: Progress,
}

/// What must follow the database: a batch works on a copy, which is kept only if the batch commits.
#[derive(Clone, Default)]
struct Progress {
    backlog: Backlog,
    refresher: Refresher,
}

pub struct Step {
    pub transactions: usize,
    /// The newest batch, and its entries. `None` if the gateway must read the log to learn all that happened.
    pub appended: Option<(i64, Appended)>,
    /// The next step should follow at once.
    pub has_more: bool,
}

impl Step {
    const UNFINISHED: Self = Self { transactions: 0, appended: None, has_more: true };
}

impl<'a> Sequencer<'a> {
    pub async fn new(client: &'a Client, bulk_rows: usize, tuning: &'a Tuning) -> Result<Self, DbError> {
        let (reader, lookups, writer) =
            tokio::try_join!(Reader::prepare(client), Lookups::prepare(client), Writer::new(client, tuning))?;
        Ok(Self {
            client,
            bulk_rows,
            tuning,
            reader,
            lookups,
            writer,
            inspected: None,
            inspected_at: None,
            progress: Progress::default(),
        })
    }

    pub fn do_writers_notify(&self) -> bool {
        self.inspected.as_ref().is_none_or(|inspected| inspected.resources.rules.catalog.notify)
    }

    pub fn is_directory_failing(&self) -> bool {
        self.progress.refresher.is_failing()
    }

    pub async fn step(&mut self) -> Result<Step, DbError> {
        let mut failures = Failures::default();
        let mut reads_tables = true;
        loop {
            let is_inspection_due = self.inspected_at.is_none_or(|at| at.elapsed() > INSPECTION_PERIOD);
            let outcome = if is_inspection_due { self.inspect().await } else { self.sequence(reads_tables).await };
            let error = match outcome {
                Ok(step) => return Ok(step),
                Err(error) => error,
            };
            self.writer.forget();
            let pause = match failures.respond_to(&error, self.tuning.batch_attempts) {
                Response::Reconnect => return Err(error),
                Response::Retry(pause) => pause,
                Response::RetryForEvidence(pause) => {
                    reads_tables = false;
                    pause
                }
            };
            self.client.batch_execute("rollback").await?;
            tokio::time::sleep(pause).await;
        }
    }

    async fn inspect(&mut self) -> Result<Step, DbError> {
        self.client.batch_execute("begin isolation level repeatable read").await?;
        let inspecting = inspection::inspect(self.client, self.inspected.as_ref(), &mut self.writer);
        let inspected = inspecting.instrument(tracing::info_span!("inspection")).await?;
        let latest = self.client.query_typed_one("select number from rowcast.latest_batch", &[]).await?;
        self.commit(latest.get::<_, i64>("number") + 1, None, 0).await?;
        if inspected.has_changed {
            // What was read ahead was read by the earlier catalog.
            self.progress.backlog = Backlog::default();
        }
        if inspected.must_relist {
            self.progress.refresher.list_all_again();
        }
        self.inspected = Some(inspected);
        self.inspected_at = Some(Instant::now());
        Ok(Step::UNFINISHED)
    }

    async fn sequence(&mut self, reads_tables: bool) -> Result<Step, DbError> {
        let client = self.client;
        let Some(inspected) = &self.inspected else { return Ok(Step::UNFINISHED) };
        let (state, mut rows) =
            self.reader.begin(client, inspected.revision, &inspected.fingerprint, self.tuning.batch_bytes).await?;
        if !state.is_as_inspected {
            // Rows that are not read would hold up the connection.
            drop(rows);
            client.batch_execute("rollback").await?;
            self.inspected_at = None;
            return Ok(Step::UNFINISHED);
        }
        let mut progress = self.progress.clone();
        let mut bounds = Bounds { state: &state, until: state.present.clone(), cut: None, reads_tables };
        let mut granted_keys =
            GrantedKeys::of(state.granted.iter().filter_map(|(name, _)| inspected.resources.index_of(name)));
        if state.is_over_budget || !progress.backlog.is_empty() {
            drop(rows);
            let scanner =
                Scanner { client, resources: &inspected.resources, layouts: &inspected.layouts, tuning: self.tuning };
            match progress.backlog.next_batch(&scanner, &state.position, &state.present).await? {
                NextBatch::NotYet => {
                    client.batch_execute("commit").await?;
                    self.progress = progress;
                    return Ok(Step::UNFINISHED);
                }
                NextBatch::UpTo(cut) => {
                    bounds.until = cut.until;
                    bounds.cut = Some(cut.number);
                }
                NextBatch::AllThatIsLeft => {}
            }
            // One large transaction makes a large batch, however the backlog is cut.
            let is_large = outbox::weighs_more(client, &state.position, &bounds.until, 2 * self.tuning.batch_bytes);
            if !state.granted.is_empty() && is_large.await? {
                granted_keys.digests =
                    Some(grants::load_granted_keys(client, &inspected.resources, &granted_keys.hasher).await?);
            }
            rows = self.reader.rows_until(client, &bounds.until).await?;
        }
        let builder =
            BatchBuilder::new(&inspected.resources, &inspected.layouts, &granted_keys, self.tuning, self.bulk_rows);
        let span = tracing::info_span!("batch", number = state.last_batch + 1);
        let (batch, watched) = read(rows, builder).instrument(span.clone()).await?;
        let step = self.log_batch(bounds, batch, watched, &mut progress).instrument(span).await?;
        self.progress = progress;
        Ok(step)
    }

    async fn log_batch(
        &mut self,
        bounds: Bounds<'_>,
        mut batch: Batch,
        watched: WatchedChanges,
        progress: &mut Progress,
    ) -> Result<Step, DbError> {
        let Bounds { state, ref until, cut, reads_tables } = bounds;
        let client = self.client;
        let Some(inspected) = &mut self.inspected else { return Ok(Step::UNFINISHED) };
        let resources = &inspected.resources;
        let trusted_since: Map<ResourceIndex, i64> =
            state.granted.iter().filter_map(|(name, since)| Some((resources.index_of(name)?, *since))).collect();
        let mut granted: Set<ResourceIndex> = trusted_since.keys().copied().collect();

        let refresh = Refresh {
            client,
            directory: &resources.rules.catalog.directory,
            relations: &inspected.directory_relations,
            tuning: self.tuning,
            order: &batch.order,
            until,
            later: &progress.backlog.directory,
            has_record_changes: !batch.changes.is_empty(),
        };
        let refreshed = progress.refresher.refresh(&refresh, watched).await?;
        for (position, write) in refreshed.writes {
            batch.effects.entry(position).or_default().access.push(write);
        }
        let transactions = batch.order.end() as usize;
        let has_upkeep = state.has_gaps || state.has_lost_rows || state.has_grant_updates || state.is_over_budget;
        if transactions == 0 && batch.effects.is_empty() && !has_upkeep && cut.is_none() {
            client.batch_execute("commit").await?;
            return Ok(Step { transactions, appended: Some((state.last_batch, Appended::default())), has_more: false });
        }
        for grant in batch.access_writes().flat_map(|write| write.grants()) {
            if grant.record.is_some() {
                granted.extend(grant.resource.as_ref().and_then(|name| resources.index_of(name)));
            }
            let Some(filter) = &grant.filter else { continue };
            let reads_new_field = inspected.needed.add_filter(&resources.rules, grant.resource.as_deref(), filter);
            if reads_new_field {
                // The triggers must now capture it.
                self.inspected_at = None;
            }
        }

        let mut resets = if state.has_gaps { Resets::load(client, resources).await? } else { Resets::default() };
        resets.add_uncertainty(client, refreshed.uncertainty, refreshed.listed_early).await?;
        let context = Context {
            client,
            lookups: &self.lookups,
            resources,
            layouts: &inspected.layouts,
            needed: &inspected.needed,
            tuning: self.tuning,
            bulk_rows: self.bulk_rows,
            until: &Snapshot::parse(until),
            cut,
            granted: &granted,
            trusted_since: &trusted_since,
            reads_tables,
        };
        let (last_outbox_id, oldest_capture) = (batch.last_outbox_id, batch.oldest_capture);
        let has_written = pipeline::run(&context, state, batch, resets, &mut self.writer).await?;
        let number = state.last_batch + 1;
        let entries = self.commit(number, Some(until), last_outbox_id).await?;
        if let Some(captured_at) = oldest_capture {
            METRICS.capture_lag.observe((jiff::Timestamp::now().as_microsecond() - captured_at).max(0) as f64 / 1e6);
        }
        let has_more = cut.is_some() || self.inspected_at.is_none();
        Ok(Step { transactions, appended: if has_written { None } else { Some((number, entries)) }, has_more })
    }

    /// Stores the entries, the batch's number and its position together.
    async fn commit(&mut self, number: i64, position: Option<&str>, last_outbox_id: i64) -> Result<Appended, DbError> {
        let client = self.client;
        let pages = self.writer.paginate(client).await?;
        tokio::try_join!(
            biased;
            self.writer.write(client, number, &pages),
            self.reader.advance(client, number, position, last_outbox_id),
            async { Ok(client.batch_execute("commit").await?) }
        )?;
        Ok(pages.entries)
    }
}

async fn read(rows: RowStream, mut builder: BatchBuilder<'_>) -> Result<(Batch, WatchedChanges), DbError> {
    let mut rows = std::pin::pin!(rows);
    while let Some(row) = rows.try_next().await? {
        builder.add(&OutboxRow::read(&row));
        tokio::task::consume_budget().await;
    }
    Ok(builder.finish())
}

/// Which transactions a batch takes, and how.
struct Bounds<'a> {
    state: &'a State,
    until: String,
    cut: Option<u32>,
    reads_tables: bool,
}
