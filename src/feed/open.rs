//! StreamRequest a stream: the caller's rights, the place to start from, the limits and the first frame.

use std::sync::Arc;

use super::authorizer::Authorizer;
use super::frame::Encoder;
use super::hub::Hub;
use super::queue::EventBody;
use super::stream::{Stream, StreamOptions};
use super::subscriber::Subscriber;
use super::subscription::Subscription;
use super::tenant::Tenant;
use crate::access::{Credential, Generation, Identity, Resolution, Resolver, Revocation, SequencerWait};
use crate::db::DbError;
use crate::filter::FilterError;
use crate::metrics::METRICS;
use crate::model::ResourceName;
use crate::model::catalog::{Catalog, Health};
use crate::model::config::Limits;
use crate::model::cursor::{Cursor, Feed};
use crate::model::entry::Reset;

pub struct StreamRequest<'a> {
    pub identity: &'a Identity,
    pub credential: Credential,
    pub feed: Feed,
    /// Names, separated by commas.
    pub resources: Option<&'a str>,
    pub filter: Option<&'a str>,
    pub side_effects: bool,
    pub cursor: Option<&'a str>,
    /// A browser repeats its URL on every reconnection, so it cannot be made to forget such a cursor.
    pub is_cursor_in_url: bool,
}

pub enum OpenError {
    Revoked(Revocation),
    FilterNeedsOneResource,
    Filter(FilterError),
    /// Whose limit was reached: `user` or `tenant`.
    TooManyStreams(&'static str),
    Database(DbError),
}

impl From<DbError> for OpenError {
    fn from(error: DbError) -> Self {
        Self::Database(error)
    }
}

impl StreamRequest<'_> {
    pub async fn open(
        self,
        hub: &Arc<Hub>,
        resolver: &Resolver,
        limits: &Limits,
        options: StreamOptions,
    ) -> Result<EventBody, OpenError> {
        let mut wait = SequencerWait::default();
        let mut has_waited = false;
        loop {
            // Holding the tenant before the rights are read means that no entry can fall between the two.
            let (generation, tenant) = hub.tenant(&self.identity.tenant).ok_or(DbError::Behind)?;
            let lease = hub.database().lease().await?;
            let resolution = resolver.resolve(&lease, &generation, self.identity, self.cursor_in(&generation)).await?;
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
            let subscriber = self.subscriber(&generation, resolution)?;
            let mut locked = tenant.lock();
            if locked.is_retired {
                continue;
            }
            self.check_limits(&locked, limits)?;
            let body = EventBody(subscriber.queue.clone());
            let stream = Stream {
                hub: hub.clone(),
                tenant_id: self.identity.tenant.clone(),
                tenant: tenant.clone(),
                queue: subscriber.queue.clone(),
                signals: subscriber.signals.clone(),
                options,
                is_unwatched: is_unwatched(&subscriber.authorizer.subscription, &generation.rules.catalog),
                id: locked.subscribe(subscriber),
            };
            drop(locked);
            stream.spawn();
            return Ok(body);
        }
    }

    /// The cursor's sequence, unless it is malformed or of another epoch.
    fn cursor_in(&self, generation: &Generation) -> Option<i64> {
        Cursor::parse(self.cursor?).filter(|cursor| cursor.epoch == generation.epoch).map(|cursor| cursor.sequence)
    }

    fn check_limits(&self, tenant: &Tenant, limits: &Limits) -> Result<(), OpenError> {
        if tenant.streams_of(&self.identity.user) >= limits.streams_per_user {
            return Err(OpenError::TooManyStreams("user"));
        }
        if tenant.streams() >= limits.streams_per_tenant {
            return Err(OpenError::TooManyStreams("tenant"));
        }
        Ok(())
    }

    /// With its first frames buffered.
    fn subscriber(&self, generation: &Generation, resolution: Resolution) -> Result<Subscriber, OpenError> {
        let Resolution { principal, head, can_resume, .. } = resolution;
        if let Some(revocation) = principal.revocation_or_expiry(self.credential) {
            return Err(OpenError::Revoked(revocation));
        }
        let catalog = &generation.rules.catalog;
        let mut subscription = self.unfiltered_subscription();
        let unknown_resources = subscription.unknown_resources(catalog);
        self.add_filter(&mut subscription, catalog)?;
        let resumed_from =
            if can_resume && !is_unwatched(&subscription, catalog) { self.cursor_in(generation) } else { None };

        let authorizer = Authorizer::new(generation.rules.clone(), principal, self.credential, subscription);
        let encoder = Encoder { feed: self.feed, epoch: generation.epoch };
        let mut subscriber = Subscriber::new(authorizer, encoder, resumed_from.unwrap_or(head), head);
        subscriber.push(encoder.ready(head, resumed_from.is_some(), &unknown_resources));
        if resumed_from.is_some() {
            METRICS.resumes.with_label_values(&["resumed"]).inc();
        } else if self.cursor.is_some() {
            self.refuse_cursor(&mut subscriber, head);
        }
        Ok(subscriber)
    }

    fn unfiltered_subscription(&self) -> Subscription {
        let names = self.resources.unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: Vec<ResourceName> = names.map(ResourceName::from).collect();
        let resources = if names.is_empty() { None } else { Some(names) };
        Subscription { feed: self.feed, resources, filter: None, side_effects: self.side_effects }
    }

    fn add_filter(&self, subscription: &mut Subscription, catalog: &Catalog) -> Result<(), OpenError> {
        let Some(source) = self.filter.filter(|source| !source.trim().is_empty()) else { return Ok(()) };
        let resources: Vec<_> = subscription.resources_in(catalog).collect();
        let [resource] = resources.as_slice() else { return Err(OpenError::FilterNeedsOneResource) };
        subscription.set_filter(resource, source).map_err(OpenError::Filter)
    }

    /// The record feed has said so in `stream.ready`, and goes on. The thin feed ends with a reset.
    fn refuse_cursor(&self, subscriber: &mut Subscriber, head: i64) {
        METRICS.resumes.with_label_values(&["refused"]).inc();
        if self.feed == Feed::Record {
            return;
        }
        METRICS.resets.with_label_values(&[Reset::ReplayUnavailable.as_str()]).inc();
        let mut frames = subscriber.encoder.reset(Reset::ReplayUnavailable, head).to_vec();
        if self.is_cursor_in_url {
            frames.extend_from_slice(&subscriber.encoder.bare_id(head));
        }
        subscriber.finish(frames.into());
    }
}

/// Whether some of the changes that were asked for may go uncaptured.
fn is_unwatched(subscription: &Subscription, catalog: &Catalog) -> bool {
    subscription.resources_in(catalog).any(|resource| resource.health == Health::Unwatched)
}
