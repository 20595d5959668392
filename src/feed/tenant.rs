//! One tenant's subscribers on this gateway, and the delivery of its entries to them.

use std::sync::Arc;

use slab::Slab;

use super::index::{Index, SubscriberId};
use super::ring::Ring;
use super::subscriber::{Phase, Subscriber};
use crate::access::Rules;
use crate::model::entry::{Body, Entry};
use crate::model::{Map, UserId};

pub struct Tenant {
    /// The newest sequence that was published here.
    pub head: i64,
    pub ring: Ring,
    /// The gateway's newest catalog.
    pub rules: Arc<Rules>,
    /// Set when the hub lets go of this tenant, at an epoch's end or at shutdown.
    pub is_retired: bool,
    /// When a subscriber last left, in microseconds since 1970.
    pub last_left_at: i64,
    subscribers: Slab<Subscriber>,
    index: Index,
    streams_per_user: Map<UserId, usize>,
}

impl Tenant {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            head: 0,
            ring: Ring::default(),
            rules,
            is_retired: false,
            last_left_at: 0,
            subscribers: Slab::new(),
            index: Index::default(),
            streams_per_user: Map::default(),
        }
    }

    pub fn streams(&self) -> usize {
        self.subscribers.len()
    }

    pub fn streams_of(&self, user: &UserId) -> usize {
        self.streams_per_user.get(user).copied().unwrap_or(0)
    }

    pub fn subscribe(&mut self, mut subscriber: Subscriber) -> SubscriberId {
        *self.streams_per_user.entry(subscriber.authorizer.principal.identity.user.clone()).or_default() += 1;
        subscriber.index_keys = self.index.insert(self.subscribers.vacant_key(), &subscriber.authorizer);
        let id = self.subscribers.insert(subscriber);
        // This sends its first frames, and makes it live if it has nothing to replay.
        self.catch_up(id, &[]);
        if self.subscribers[id].phase == Phase::Behind {
            self.subscribers[id].fall_behind();
        }
        id
    }

    pub fn unsubscribe(&mut self, id: SubscriberId) {
        let subscriber = self.subscribers.remove(id);
        self.last_left_at = jiff::Timestamp::now().as_microsecond();
        self.index.remove(id, &subscriber.index_keys);
        let user = &subscriber.authorizer.principal.identity.user;
        if let Some(count) = self.streams_per_user.get_mut(user) {
            *count -= 1;
            if *count == 0 {
                self.streams_per_user.remove(user);
            }
        }
    }

    /// Brings the position up to date first, since publishing does not visit those whom an entry does not concern.
    pub fn subscriber(&mut self, id: SubscriberId) -> &mut Subscriber {
        let subscriber = &mut self.subscribers[id];
        if subscriber.phase == Phase::Live {
            subscriber.position = subscriber.position.max(self.head);
        }
        subscriber
    }

    pub fn for_each_subscriber(&mut self, act: impl Fn(&mut Subscriber)) {
        let ids: Vec<SubscriberId> = self.subscribers.iter().map(|(id, _)| id).collect();
        for id in ids {
            act(self.subscriber(id));
        }
    }

    /// Delivers consecutive entries to the live subscribers, and keeps them in the ring for the others.
    pub fn publish(&mut self, entries: &[Arc<Entry>], ring_bytes: usize) {
        let entries = &entries[entries.partition_point(|entry| entry.sequence <= self.head)..];
        let Some(first) = entries.first() else { return };
        if first.sequence != self.head + 1 {
            self.handle_gap_before(first.sequence);
        }
        let mut candidates = Vec::new();
        let mut to_flush = Vec::new();
        for entry in entries {
            self.index.find_candidates(&self.rules, &entry.body, &mut candidates);
            for id in candidates.drain(..) {
                self.offer(id, entry, &mut to_flush);
            }
            self.head = entry.sequence;
        }
        for id in to_flush {
            self.subscribers[id].flush();
        }
        self.ring.extend(entries, ring_bytes);
    }

    /// Whoever has not seen the missing entries must read them from the log.
    fn handle_gap_before(&mut self, sequence: i64) {
        self.for_each_subscriber(|subscriber| {
            if subscriber.phase == Phase::Live && subscriber.position + 1 < sequence {
                subscriber.fall_behind();
            }
        });
    }

    /// Gives a new entry to one candidate, and adds the candidate to `to_flush` with its first buffered frame.
    fn offer(&mut self, id: SubscriberId, entry: &Entry, to_flush: &mut Vec<SubscriberId>) {
        let subscriber = &mut self.subscribers[id];
        if subscriber.position >= entry.sequence {
            return;
        }
        if subscriber.phase != Phase::Live {
            return subscriber.close_if_revoked_by(entry);
        }
        let is_listed = subscriber.needs_flush();
        let subscriber = self.deliver(id, entry);
        if !is_listed && subscriber.needs_flush() {
            to_flush.push(id);
        }
        if subscriber.phase == Phase::Live && subscriber.is_full() {
            subscriber.fall_behind();
        }
    }

    /// Indexes the subscriber afresh if the entry changes its rights.
    fn deliver(&mut self, id: SubscriberId, entry: &Entry) -> &mut Subscriber {
        let subscriber = &mut self.subscribers[id];
        let indexed_rights = Arc::as_ptr(&subscriber.authorizer.principal);
        subscriber.process(entry, &self.rules);
        if indexed_rights != Arc::as_ptr(&subscriber.authorizer.principal) {
            self.index.remove(id, &subscriber.index_keys);
            subscriber.index_keys = self.index.insert(id, &subscriber.authorizer);
        }
        subscriber
    }

    /// Feeds a subscriber that is behind as much as it has room for, and makes it live if that was all.
    pub fn catch_up(&mut self, id: SubscriberId, entries: &[Arc<Entry>]) {
        self.subscribers[id].clear_backlog();
        let position = self.subscribers[id].position;
        for entry in entries.iter().filter(|entry| entry.sequence > position) {
            let subscriber = &mut self.subscribers[id];
            if subscriber.phase != Phase::Behind || subscriber.is_full() {
                break;
            }
            let changes_rights = matches!(entry.body, Body::Access(_) | Body::Catalog { .. });
            if changes_rights && entry.sequence <= subscriber.joined_at {
                // The rights that it joined with already include this.
                subscriber.position = entry.sequence;
            } else {
                self.deliver(id, entry);
            }
        }
        let subscriber = &mut self.subscribers[id];
        if subscriber.phase == Phase::Behind && subscriber.is_caught_up(self.head) {
            subscriber.phase = Phase::Live;
        }
        subscriber.flush();
    }
}
