//! What a running gateway knows about its own health. The gauges only mirror it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::watch;

use crate::metrics::METRICS;

#[derive(Default)]
pub struct Status {
    is_ready: watch::Sender<bool>,
    is_leader: AtomicBool,
    unwatched_resources: AtomicUsize,
}

impl Status {
    /// Whether the gateway is in touch with the database, and so can serve.
    pub fn is_ready(&self) -> bool {
        *self.is_ready.borrow()
    }

    pub fn set_ready(&self, is_ready: bool) {
        METRICS.is_ready.set(is_ready.into());
        self.is_ready.send_replace(is_ready);
    }

    pub async fn wait_until_ready(&self) {
        // This fails only if the sender is dropped, and `self` holds it.
        let _ = self.is_ready.subscribe().wait_for(|is_ready| *is_ready).await;
    }

    /// Whether this gateway runs the sequencer.
    pub fn is_leader(&self) -> bool {
        self.is_leader.load(Relaxed)
    }

    pub fn set_leader(&self, is_leader: bool) {
        METRICS.is_sequencer.set(is_leader.into());
        self.is_leader.store(is_leader, Relaxed);
    }

    /// Only the leader runs the directory's queries, so it is false elsewhere.
    pub fn set_directory_failing(&self, is_failing: bool) {
        METRICS.is_directory_failing.set(is_failing.into());
    }

    /// How many resources have lost their table or a trigger.
    pub fn unwatched_resources(&self) -> usize {
        self.unwatched_resources.load(Relaxed)
    }

    pub fn set_unwatched_resources(&self, count: usize) {
        METRICS.unwatched_resources.set(count as i64);
        self.unwatched_resources.store(count, Relaxed);
    }
}
