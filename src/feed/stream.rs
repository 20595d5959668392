//! One stream's life: opening, catching up, keepalives, and the watchdog that ends it on time.
//!
//! The watchdog is a task of its own because a body is not polled while its client does not read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Hub;
use super::frame::{Closure, Encoder};
use super::outlet::{EventBody, Outlet};
use super::tenant::{Phase, Seat, Signals, Tenant};
use super::viewer::{Scope, Viewer};
use crate::access::{Credential, Generation, Identity, Resolution, Resolver, Revocation, SequencerWait};
use crate::db::DbError;
use crate::filter::{Filter, FilterError, Vocabulary};
use crate::metrics::METRICS;
use crate::model::catalog::Health;
use crate::model::config::Limits;
use crate::model::cursor::{Cursor, Feed};
use crate::model::entry::{Entry, Reset};
use crate::model::{ResourceName, TenantId};

/// A client that is behind the ring and takes nothing for this long is told to reconnect.
const STALL: Duration = Duration::from_secs(1);
/// How long a closed stream's client has to read its last frame.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// While a watched table has no trigger, streams are reset this often, so that none sits in silence.
const UNWATCHED_PERIOD: Duration = Duration::from_secs(3);

pub struct Opening<'a> {
    pub identity: &'a Identity,
    pub credential: Credential,
    pub feed: Feed,
    pub resources: Option<&'a str>,
    pub filter: Option<&'a str>,
    pub side_effects: bool,
    pub cursor: Option<&'a str>,
    /// A browser repeats its URL on every reconnection, so it cannot be made to forget such a cursor.
    pub is_cursor_in_url: bool,
}

pub struct Supervision {
    pub keepalive: Duration,
    /// Asked at each keepalive for a reason to end.
    pub recheck: Box<dyn Fn() -> BoxFuture<'static, Option<Closure>> + Send + Sync>,
    /// Drops the connection, where it carries nothing but this stream.
    pub hang_up: Option<Arc<Notify>>,
}

pub enum Refusal {
    Revoked(Revocation),
    FilterNeedsOneResource,
    Filter(FilterError),
    TooManyStreams(&'static str),
    Database(DbError),
}

impl From<DbError> for Refusal {
    fn from(error: DbError) -> Self {
        Self::Database(error)
    }
}

impl Opening<'_> {
    pub async fn open(
        self,
        hub: &Arc<Hub>,
        resolver: &Resolver,
        limits: &Limits,
        supervision: Supervision,
    ) -> Result<EventBody, Refusal> {
        let cursor = self.cursor.and_then(Cursor::parse);
        let (mut wait, mut has_waited) = (SequencerWait::default(), false);
        loop {
            let (generation, tenant) = hub.tenant(&self.identity.tenant).ok_or(DbError::Behind)?;
            let resume_after = cursor.filter(|cursor| cursor.epoch == generation.epoch).map(|cursor| cursor.sequence);
            let lease = hub.database().lease().await?;
            let resolution = resolver.resolve(&lease, &generation, self.identity, resume_after).await?;
            lease.release();
            let Some(resolution) = resolution else {
                wait.pause().await?;
                continue;
            };
            // A stream's rights must be exactly those at its starting point in the log.
            let pending = [&resolution.pending[..], &resolution.pending_directory].concat();
            if !pending.is_empty() && (resolution.is_ahead || !has_waited) {
                Resolver::await_sequenced(hub.database(), &self.identity.tenant, &pending, &mut wait).await?;
                has_waited = true;
                continue;
            }
            let (seat, is_unwatched) = self.seat(&generation, resolution, resume_after)?;
            let mut locked = tenant.lock();
            if locked.is_retired {
                continue;
            } else if locked.streams_of(&self.identity.user) >= limits.streams_per_user {
                return Err(Refusal::TooManyStreams("user"));
            } else if locked.seats.len() >= limits.streams_per_tenant {
                return Err(Refusal::TooManyStreams("tenant"));
            }
            let (outlet, signals) = (seat.outlet.clone(), seat.signals.clone());
            let number = locked.join(seat);
            drop(locked);
            METRICS.streams.inc();
            let stream = Stream {
                hub: hub.clone(),
                name: self.identity.tenant.clone(),
                tenant,
                number,
                outlet: outlet.clone(),
                signals,
                supervision,
                is_unwatched,
            };
            tokio::spawn(stream.run());
            return Ok(EventBody(outlet));
        }
    }

    fn seat(
        &self,
        generation: &Generation,
        resolution: Resolution,
        resume_after: Option<i64>,
    ) -> Result<(Seat, bool), Refusal> {
        let Resolution { principal, head, can_resume, .. } = resolution;
        if let Some(revocation) = principal.revocation_or_expiry(self.credential) {
            return Err(Refusal::Revoked(revocation));
        }
        let names: Vec<ResourceName> = self
            .resources
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(ResourceName::from)
            .collect();
        let known = &generation.rules.catalog.resources;
        let unknown: Vec<String> = names
            .iter()
            .filter(|name| !known.keys().any(|key| key.eq_ignore_ascii_case(name)))
            .map(ResourceName::to_string)
            .collect();
        let mut scope = Scope {
            feed: self.feed,
            resources: (!names.is_empty()).then_some(names),
            filter: None,
            side_effects: self.side_effects,
        };
        let watched: Vec<_> = known.values().filter(|resource| scope.watches(&resource.name)).collect();
        if let Some(source) = self.filter.filter(|source| !source.trim().is_empty()) {
            let [resource] = watched.as_slice() else { return Err(Refusal::FilterNeedsOneResource) };
            let filter = Filter::compile(source, Vocabulary::Exposed(resource)).map_err(Refusal::Filter)?;
            (scope.filter, scope.resources) =
                (Some(Box::new((source.into(), filter))), Some(vec![resource.name.clone()]));
        }
        let is_unwatched = watched.iter().any(|resource| resource.health == Health::Unwatched);
        let resumed_from = resume_after.filter(|_| can_resume && !is_unwatched);
        let encoder = Encoder { feed: self.feed, epoch: generation.epoch };
        let mut seat = Seat::new(
            Viewer::new(generation.rules.clone(), principal, self.credential, scope),
            encoder,
            resumed_from.unwrap_or(head),
            head,
        );
        seat.stage(encoder.ready(head, resumed_from.is_some(), &unknown));
        if self.cursor.is_some() {
            METRICS.resumes.with_label_values(&[if resumed_from.is_some() { "resumed" } else { "refused" }]).inc();
            if resumed_from.is_none() && self.feed == Feed::Thin {
                METRICS.resets.with_label_values(&[Reset::ReplayUnavailable.as_str()]).inc();
                let replacement = if self.is_cursor_in_url { encoder.bare_id(head) } else { Default::default() };
                seat.finish([encoder.reset(Reset::ReplayUnavailable, head), replacement].concat().into());
            }
        }
        Ok((seat, is_unwatched))
    }
}

struct Stream {
    hub: Arc<Hub>,
    name: TenantId,
    tenant: Arc<Mutex<Tenant>>,
    number: usize,
    outlet: Arc<Outlet>,
    signals: Arc<Signals>,
    supervision: Supervision,
    is_unwatched: bool,
}

impl Stream {
    fn with_seat<T>(&self, act: impl FnOnce(&mut Seat) -> T) -> T {
        act(self.tenant.lock().seat(self.number))
    }

    async fn run(self) {
        tokio::select! {
            () = self.outlet.gone.notified() => return,
            () = self.signals.closed.notified() => {}
            never = self.keep_watch() => match never {},
            never = self.keep_up() => match never {},
        }
        if timeout(LAST_WORDS, self.outlet.gone.notified()).await.is_err() {
            self.supervision.hang_up.iter().for_each(|connection| connection.notify_one());
        }
    }

    async fn keep_watch(&self) -> Infallible {
        let period = if self.is_unwatched { UNWATCHED_PERIOD } else { self.supervision.keepalive };
        let mut next_keepalive = Instant::now() + period;
        let time_left = |seat: &mut Seat| seat.viewer.principal.time_left(seat.viewer.credential).unwrap_or(f64::MAX);
        loop {
            let until_keepalive = next_keepalive.saturating_duration_since(Instant::now()).as_secs_f64();
            sleep(Duration::from_secs_f64(self.with_seat(time_left).clamp(0.0, until_keepalive))).await;
            let is_due = Instant::now() >= next_keepalive;
            // A slow answer must not keep the stream open past its token's expiry.
            let until_expiry = Duration::try_from_secs_f64(self.with_seat(time_left).max(0.0)).unwrap_or(Duration::MAX);
            let disowned =
                if is_due { timeout(until_expiry, (self.supervision.recheck)()).await.ok().flatten() } else { None };
            let closure = self.with_seat(|seat| {
                let closure =
                    (time_left(seat) <= 0.0).then_some(Closure::Revoked(Revocation::TokenExpired)).or(disowned);
                match closure {
                    Some(closure) => seat.close(closure),
                    None if is_due && self.is_unwatched => seat.reset(Reset::ObserverFailed),
                    None if is_due => keep_alive(seat),
                    None => {}
                }
                closure
            });
            if closure.is_some() {
                return std::future::pending().await;
            } else if is_due {
                next_keepalive = Instant::now() + period;
            }
        }
    }

    async fn keep_up(&self) -> Infallible {
        loop {
            self.signals.fell_behind.notified().await;
            // Boxed, so that an idle stream does not carry its state.
            Box::pin(self.catch_up()).await;
        }
    }

    async fn catch_up(&self) {
        let mut from_log: Arc<[Arc<Entry>]> = Arc::default();
        loop {
            let has_room = timeout(STALL, self.outlet.drain()).await.is_ok();
            let (position, epoch, from_ring) = {
                let tenant = self.tenant.lock();
                let seat = &tenant.seats[self.number];
                if seat.phase != Phase::Behind {
                    return;
                }
                let is_level = seat.position >= tenant.head.max(seat.joined_at);
                (
                    seat.position,
                    seat.encoder.epoch,
                    if is_level { Some(Vec::new()) } else { tenant.ring.after(seat.position) },
                )
            };
            let entries = match (from_ring, has_room) {
                (Some(_), false) => continue,
                (Some(entries), true) => Some(entries.into()),
                (None, false) => None,
                (None, true) if from_log.last().is_some_and(|last| last.sequence > position) => Some(from_log.clone()),
                (None, true) => match self.hub.read_log(epoch, &self.name, position).await {
                    Ok(entries) => entries.inspect(|entries| from_log = entries.clone()),
                    Err(error) => {
                        tracing::debug!(%error, "cannot read the log; will try again");
                        sleep(Duration::from_millis(250)).await;
                        continue;
                    }
                },
            };
            match entries {
                Some(entries) => self.tenant.lock().catch_up(self.number, &entries),
                None => self.with_seat(|seat| seat.reset(Reset::SubscriberOverflow)),
            }
            tokio::task::consume_budget().await;
        }
    }
}

fn keep_alive(seat: &mut Seat) {
    if seat.position > seat.last_id {
        seat.last_id = seat.position;
        seat.stage(seat.encoder.checkpoint(seat.position));
    }
    seat.stage(seat.encoder.keepalive());
    seat.flush();
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.tenant.lock().leave(self.number);
        METRICS.streams.dec();
    }
}
