//! An open stream's task: it sends keepalives, ends the stream on time, and catches up a client that is behind.
//!
//! It is a task of its own because a response body is not polled while its client does not read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::frame::CloseReason;
use super::hub::Hub;
use super::index::SubscriberId;
use super::queue::SendQueue;
use super::subscriber::{Phase, Signals, Subscriber};
use super::tenant::Tenant;
use crate::access::Revocation;
use crate::metrics::METRICS;
use crate::model::TenantId;
use crate::model::entry::{Entry, Reset};

/// A client that is behind the ring and reads nothing for this long is told to reconnect.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a closed stream's client has to read its last frame.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// While a table has no trigger, its streams are reset this often, so that no client takes silence for no change.
const UNWATCHED_RESET_PERIOD: Duration = Duration::from_secs(3);
const LOG_RETRY_PERIOD: Duration = Duration::from_millis(250);

/// Gives a reason to close if the caller's token is no longer accepted.
pub type Reauthenticate = Box<dyn Fn() -> BoxFuture<'static, Option<CloseReason>> + Send + Sync>;

pub struct StreamOptions {
    pub keepalive: Duration,
    /// Called at each keepalive.
    pub reauthenticate: Reauthenticate,
    /// Drops the connection. `None` if that may carry other requests too.
    pub disconnect: Option<Arc<Notify>>,
}

/// Dropping it unsubscribes.
pub struct Stream {
    pub hub: Arc<Hub>,
    pub tenant_id: TenantId,
    pub tenant: Arc<Mutex<Tenant>>,
    pub id: SubscriberId,
    pub queue: Arc<SendQueue>,
    pub signals: Arc<Signals>,
    pub options: StreamOptions,
    pub is_unwatched: bool,
}

/// Where the next entries are, for a subscriber that is behind.
enum Backlog {
    InRing(Vec<Arc<Entry>>),
    InLog { epoch: Uuid, position: i64 },
}

impl Stream {
    pub fn spawn(self) {
        METRICS.streams.inc();
        tokio::spawn(self.run());
    }

    /// Made for each piece of work that can log, so that an idle stream holds none.
    fn span(&self) -> Span {
        tracing::warn_span!("stream", tenant = %self.tenant_id, subscriber = self.id)
    }

    fn with_subscriber<T>(&self, act: impl FnOnce(&mut Subscriber) -> T) -> T {
        act(self.tenant.lock().subscriber(self.id))
    }

    async fn run(self) {
        tokio::select! {
            () = self.queue.disconnected.notified() => return,
            () = self.signals.closed.notified() => {}
            never = self.run_timers() => match never {},
            never = self.catch_up_when_behind() => match never {},
        }
        if timeout(CLOSE_GRACE, self.queue.disconnected.notified()).await.is_err()
            && let Some(disconnect) = &self.options.disconnect
        {
            disconnect.notify_one();
        }
    }

    /// Wakes for each keepalive, and when the token expires.
    async fn run_timers(&self) -> Infallible {
        let period = if self.is_unwatched { UNWATCHED_RESET_PERIOD } else { self.options.keepalive };
        let mut next_keepalive = Instant::now() + period;
        loop {
            sleep(self.until_expiry().min(next_keepalive.saturating_duration_since(Instant::now()))).await;
            let is_keepalive_due = Instant::now() >= next_keepalive;
            let mut close_reason = if is_keepalive_due { self.reauthenticate().await } else { None };
            if self.until_expiry().is_zero() {
                close_reason = Some(CloseReason::Revoked(Revocation::TokenExpired));
            }
            if let Some(reason) = close_reason {
                self.with_subscriber(|subscriber| subscriber.close(reason));
                return std::future::pending().await;
            }
            if is_keepalive_due {
                self.keep_alive();
                next_keepalive = Instant::now() + period;
            }
        }
    }

    /// Read afresh each time, since a personal token's expiry can be changed.
    fn until_expiry(&self) -> Duration {
        let seconds = self.with_subscriber(|subscriber| subscriber.authorizer.time_left());
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok()).unwrap_or(Duration::MAX)
    }

    async fn reauthenticate(&self) -> Option<CloseReason> {
        // A slow answer must not keep the stream open past its token's expiry.
        let answer = timeout(self.until_expiry(), (self.options.reauthenticate)().instrument(self.span()));
        answer.await.ok().flatten()
    }

    fn keep_alive(&self) {
        if self.is_unwatched {
            self.with_subscriber(|subscriber| subscriber.reset(Reset::ObserverFailed));
        } else {
            self.with_subscriber(Subscriber::send_keepalive);
        }
    }

    async fn catch_up_when_behind(&self) -> Infallible {
        loop {
            self.signals.fell_behind.notified().await;
            // Boxed, so that an idle stream does not carry its state.
            Box::pin(self.catch_up().instrument(self.span())).await;
        }
    }

    /// Feeds the subscriber as fast as its client reads, until it is live or finished.
    async fn catch_up(&self) {
        // One read of the log may be more than the subscriber takes at once.
        let mut last_read: Arc<[Arc<Entry>]> = Arc::default();
        loop {
            let is_stalled = timeout(STALL_TIMEOUT, self.queue.wait_until_empty()).await.is_err();
            let Some(backlog) = self.backlog() else { return };
            match backlog {
                // The ring is kept anyway, so waiting for this client costs nothing.
                Backlog::InRing(_) if is_stalled => continue,
                Backlog::InRing(entries) => self.feed(&entries),
                Backlog::InLog { .. } if is_stalled => self.overflow(),
                Backlog::InLog { position, .. } if last_read.last().is_some_and(|last| last.sequence > position) => {
                    self.feed(&last_read);
                }
                Backlog::InLog { epoch, position } => match self.hub.read_log(epoch, &self.tenant_id, position).await {
                    Ok(Some(entries)) => {
                        self.feed(&entries);
                        last_read = entries;
                    }
                    Ok(None) => self.overflow(),
                    Err(error) => {
                        tracing::debug!(%error, "cannot read the log; will try again");
                        sleep(LOG_RETRY_PERIOD).await;
                    }
                },
            }
            tokio::task::consume_budget().await;
        }
    }

    /// `None` if the subscriber is no longer behind.
    fn backlog(&self) -> Option<Backlog> {
        let mut tenant = self.tenant.lock();
        let head = tenant.head;
        let subscriber = tenant.subscriber(self.id);
        if subscriber.phase != Phase::Behind {
            return None;
        }
        if subscriber.is_caught_up(head) {
            return Some(Backlog::InRing(Vec::new()));
        }
        let epoch = subscriber.encoder.epoch;
        let position = subscriber.position;
        Some(tenant.ring.after(position).map_or(Backlog::InLog { epoch, position }, Backlog::InRing))
    }

    fn feed(&self, entries: &[Arc<Entry>]) {
        self.tenant.lock().catch_up(self.id, entries);
    }

    fn overflow(&self) {
        self.with_subscriber(|subscriber| subscriber.reset(Reset::SubscriberOverflow));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.tenant.lock().unsubscribe(self.id);
        METRICS.streams.dec();
    }
}
