//! A gateway's standing connections: follow the log, or hold the leader's lock and write it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, timeout};

use super::outbox::cleanup;
use super::step::Sequencer;
use super::wakeup::{Gate, Pace};
use crate::db::{Connection, Database, DbError, Lock, pinned_settings};
use crate::log::{Follower, FollowerStatements, Sink};
use crate::model::tuning::Tuning;
use crate::status::Status;

/// A frozen or cut-off gateway loses its sessions, and so its locks, after this long.
const SILENCE: &str = "set idle_session_timeout = '10s'; set idle_in_transaction_session_timeout = '10s';
                       set tcp_user_timeout = '10s'; set statement_timeout = 0; set lock_timeout = 0;";
const CANDIDACY_PERIOD: Duration = Duration::from_millis(400);
/// Covers a lost NOTIFY, and changes to tables, which send none.
const SLOW_POLL: Duration = Duration::from_secs(1);
const POLL_WITHOUT_NOTIFY: Duration = Duration::from_millis(20);

pub struct Capture {
    pub database: Database,
    pub sink: Arc<dyn Sink>,
    pub status: Arc<Status>,
    pub retention: Duration,
    pub bulk_rows: usize,
    pub tuning: Tuning,
}

impl Capture {
    /// Runs until dropped, reconnecting for as long as it takes. It ends only if the schema is another version's.
    pub async fn run(self) -> anyhow::Error {
        let mut follower = Follower::new(self.sink.clone(), self.status.clone());
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter()
            .without_max_times();
        let mut pauses = backoff.build();
        loop {
            let Err(error) = self.session(&mut follower).await;
            if matches!(error.downcast_ref(), Some(DbError::OtherVersion)) {
                return error;
            }
            if self.status.is_ready() {
                pauses = backoff.build();
            }
            self.status.set_ready(false);
            self.status.set_leader(false);
            self.status.set_directory_failing(false);
            tracing::warn!(error = format!("{error:#}"), "lost the database; reconnecting");
            self.database.drop_idle_connections();
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    async fn session(&self, follower: &mut Follower) -> Result<Infallible> {
        let (work, guard) = tokio::try_join!(self.database.direct.connect(), self.database.direct.connect())?;
        // The log may be committed without waiting for the disk: a crash ends the epoch anyway.
        let settings = format!(
            "{SILENCE} {} set synchronous_commit = off; set enable_seqscan = off; set plan_cache_mode = force_generic_plan;
             set rowcast.sequencer = on; listen rowcast_log",
            pinned_settings("session")
        );
        let greeting = async {
            tokio::try_join!(work.client.batch_execute(&settings), guard.client.batch_execute(SILENCE))?;
            Ok::<i32, DbError>(work.client.query_one("select pg_backend_pid() as pid", &[]).await?.get("pid"))
        };
        let gate = Gate::new(&guard, timeout(Duration::from_secs(5), greeting).await??, work.notified.clone());
        tokio::select! {
            failure = gate.keep() => failure,
            failure = self.follow_then_lead(&work, &gate, follower) => Ok(failure?),
        }
    }

    async fn follow_then_lead(
        &self,
        work: &Connection,
        gate: &Gate<'_>,
        follower: &mut Follower,
    ) -> Result<Infallible, DbError> {
        let statements = Follower::prepare(&work.client).await?;
        follower.catch_up(&work.client, &statements).await?;
        while !gate.try_lead().await? {
            let next_try = Instant::now() + CANDIDACY_PERIOD;
            while Instant::now() < next_try {
                follower.catch_up(&work.client, &statements).await?;
                let _ = tokio::time::timeout_at(next_try, work.notified.notified()).await;
            }
        }
        // The old leader's working session may live on, in the middle of a batch. After that, every wait for a lock
        // is far shorter than `deadlock_timeout`, so that the sequencer gives way and a migration never has to.
        let fence = format!(
            "select pg_terminate_backend(pid) from ({}) holders; select pg_advisory_lock({});
             set lock_timeout = '100ms'; unlisten rowcast_log; listen rowcast_outbox",
            Lock::Work.holders(),
            Lock::Work
        );
        work.client.batch_execute(&fence).await?;
        tracing::info!("this gateway is now the sequencer");
        self.status.set_leader(true);
        tokio::select! {
            failure = self.lead(work, gate, follower, &statements) => failure,
            never = cleanup::run(&self.database, self.retention, self.tuning.rows_at_once) => match never {},
        }
    }

    async fn lead(
        &self,
        work: &Connection,
        gate: &Gate<'_>,
        follower: &mut Follower,
        statements: &FollowerStatements,
    ) -> Result<Infallible, DbError> {
        let mut sequencer = Sequencer::new(&work.client, self.bulk_rows, &self.tuning).await?;
        let mut pace = Pace::default();
        loop {
            let started = Instant::now();
            let step = sequencer.step().await?;
            self.status.set_directory_failing(sequencer.is_directory_failing());
            if !step.appended.is_some_and(|(number, entries)| follower.accept(number, &entries)) {
                follower.catch_up(&work.client, statements).await?;
            }
            let pause = pace.pause_after(step.transactions);
            gate.set_wanted(pause.is_none() && !step.has_more && sequencer.do_writers_notify());
            if step.has_more {
                continue;
            }
            match pause {
                Some(pause) => tokio::time::sleep_until(started + pause).await,
                None if sequencer.do_writers_notify() => drop(timeout(SLOW_POLL, work.notified.notified()).await),
                None => tokio::time::sleep(POLL_WITHOUT_NOTIFY).await,
            }
        }
    }
}
