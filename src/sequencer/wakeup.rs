//! The second connection. It holds the leader's lock, proves that both connections are alive, and
//! holds the gate that makes writers notify while the sequencer sleeps.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::db::{Connection, DbError, Lock};

const HEARTBEAT: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Gate<'a> {
    connection: &'a Connection,
    work_pid: i32,
    wake: Arc<Notify>,
    wanted: watch::Sender<bool>,
}

impl<'a> Gate<'a> {
    pub fn new(connection: &'a Connection, work_pid: i32, wake: Arc<Notify>) -> Self {
        Self { connection, work_pid, wake, wanted: watch::Sender::new(false) }
    }

    pub async fn try_lead(&self) -> Result<bool, DbError> {
        let sql = format!("select pg_try_advisory_lock({})", Lock::Leader);
        Ok(self.connection.client.query_typed_one(&sql, &[]).await?.get(0))
    }

    pub fn set_wanted(&self, wanted: bool) {
        self.wanted.send_if_modified(|current| std::mem::replace(current, wanted) != wanted);
    }

    /// Fails as soon as either connection is seen to be lost.
    pub async fn keep(&self) -> Result<Infallible> {
        let mut wanted = self.wanted.subscribe();
        let (mut is_held, mut next_beat) = (false, Instant::now() + HEARTBEAT);
        loop {
            let is_wanted = *wanted.borrow_and_update();
            if Instant::now() >= next_beat {
                let sql = format!("select exists (select from pg_stat_get_activity({}))", self.work_pid);
                ensure!(self.ask(&sql).await?, "the working session has ended");
                next_beat = Instant::now() + HEARTBEAT;
            } else if is_wanted && !is_held {
                is_held = self.ask("select rowcast.await_gate()").await?;
                // Writers that passed the gate earlier will not notify, so their commits are read now.
                self.wake.notify_one();
            } else if is_held && !is_wanted {
                is_held = !self.ask(&format!("select pg_advisory_unlock({})", Lock::Gate)).await?;
            } else {
                let _ = tokio::time::timeout_at(next_beat, wanted.changed()).await;
            }
        }
    }

    async fn ask(&self, sql: &str) -> Result<bool> {
        let answer = timeout(DEADLINE, self.connection.client.query_typed_one(sql, &[])).await;
        Ok(answer.context("the database stopped answering")?.map_err(DbError::from)?.get(0))
    }
}

/// Chooses between sleeping until a NOTIFY and polling with the gate open.
pub struct Pace {
    window_start: Instant,
    transactions: usize,
    is_steady: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { window_start: Instant::now(), transactions: 0, is_steady: false }
    }
}

impl Pace {
    const WINDOW: Duration = Duration::from_millis(20);
    /// Commits a second from which NOTIFY would cost the writers more than polling costs us.
    const STEADY_RATE: f64 = 400.0;
    const POLL: Duration = Duration::from_millis(4);

    /// The time from one batch's start to the next one's, or `None` to sleep.
    pub fn pause_after(&mut self, transactions: usize) -> Option<Duration> {
        self.transactions += transactions;
        let elapsed = self.window_start.elapsed();
        if elapsed >= Self::WINDOW {
            let threshold = if self.is_steady { Self::STEADY_RATE / 2.0 } else { Self::STEADY_RATE };
            *self =
                Self { is_steady: self.transactions as f64 / elapsed.as_secs_f64() >= threshold, ..Self::default() };
        }
        self.is_steady.then_some(Self::POLL)
    }
}
