//! One tenant's streams on this gateway.

use std::sync::Arc;

use bytes::Bytes;
use slab::Slab;
use tokio::sync::Notify;

use super::frame::{Closure, Encoder};
use super::index::{Heading, Index};
use super::outlet::{Frame, Outlet};
use super::ring::Ring;
use super::viewer::{Sight, Viewer};
use crate::access::Rules;
use crate::metrics::METRICS;
use crate::model::entry::{Body, Entry, Reset};
use crate::model::{Map, UserId};

/// A stream with this much pending leaves the live path, and is fed only as fast as it reads.
const PENDING_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Live,
    /// Reading the ring or the log.
    Behind,
    /// Its last frame is in the outlet.
    Finished,
}

/// What a stream's own task waits on.
#[derive(Default)]
pub struct Signals {
    pub fell_behind: Notify,
    pub closed: Notify,
}

pub struct Seat {
    pub viewer: Viewer,
    pub encoder: Encoder,
    pub outlet: Arc<Outlet>,
    pub signals: Arc<Signals>,
    pub phase: Phase,
    /// The last entry dealt with. A live stream has also dealt with all up to the tenant's head.
    pub position: i64,
    /// The tenant's head when the stream connected.
    pub joined_at: i64,
    /// The cursor that the client holds.
    pub last_id: i64,
    headings: Vec<Heading>,
    staged: Vec<Frame>,
    /// Staged bytes, plus those that were pending in the outlet when last seen.
    load: usize,
}

pub struct Tenant {
    pub head: i64,
    pub ring: Ring,
    pub seats: Slab<Seat>,
    /// The gateway's newest catalog.
    pub rules: Arc<Rules>,
    /// Set when the hub lets go of this tenant, at an epoch's end or at shutdown.
    pub is_retired: bool,
    /// Microseconds since 1970.
    pub last_left_at: i64,
    index: Index,
    per_user: Map<UserId, usize>,
}

impl Seat {
    pub fn new(viewer: Viewer, encoder: Encoder, position: i64, joined_at: i64) -> Self {
        let (outlet, signals) = Default::default();
        Self {
            viewer,
            encoder,
            outlet,
            signals,
            phase: Phase::Behind,
            position,
            joined_at,
            last_id: position,
            headings: Vec::new(),
            staged: Vec::new(),
            load: 0,
        }
    }

    pub fn stage(&mut self, frame: impl Into<Frame>) {
        let frame = frame.into();
        if self.phase != Phase::Finished {
            self.load += frame.bytes.len();
            self.staged.push(frame);
        }
    }

    pub fn flush(&mut self) {
        let fresh: usize = self.staged.iter().map(|frame| frame.bytes.len()).sum();
        let pending = self.outlet.send(&mut self.staged, self.phase == Phase::Finished);
        // What has only just been sent says nothing yet about how fast the client reads.
        self.load = pending - fresh;
    }

    pub fn finish(&mut self, last_frame: Bytes) {
        self.stage(last_frame);
        self.phase = Phase::Finished;
        self.flush();
    }

    pub fn reset(&mut self, reason: Reset) {
        if self.phase != Phase::Finished {
            METRICS.resets.with_label_values(&[reason.as_str()]).inc();
            self.finish(self.encoder.reset(reason, self.position));
        }
    }

    pub fn close(&mut self, closure: Closure) {
        self.finish(self.encoder.closed(closure));
        self.signals.closed.notify_one();
    }

    fn fall_behind(&mut self) {
        self.phase = Phase::Behind;
        self.signals.fell_behind.notify_one();
    }

    fn take(&mut self, entry: &Entry, latest: &Arc<Rules>) {
        let frame = match (self.viewer.see(&entry.body, latest), &entry.body) {
            (sight @ (Sight::Change | Sight::Hidden), Body::Change(change, thin_event)) => Some(Frame {
                bytes: self.encoder.change(entry, change, thin_event, matches!(sight, Sight::Hidden)),
                captured_at: Some(if entry.sequence > self.joined_at { change.captured_at } else { 0 }),
            }),
            (Sight::Refetch(resources), _) => Some(self.encoder.access_changed(entry.sequence, &resources).into()),
            (Sight::Reset(reason), _) => return self.reset(reason),
            (Sight::Revoked(revocation), _) => return self.close(Closure::Revoked(revocation)),
            _ => None,
        };
        self.position = entry.sequence;
        if let Some(frame) = frame {
            self.last_id = entry.sequence;
            self.stage(frame);
        }
    }
}

impl Tenant {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            head: 0,
            ring: Ring::default(),
            seats: Slab::new(),
            rules,
            is_retired: false,
            last_left_at: 0,
            index: Index::default(),
            per_user: Map::default(),
        }
    }

    pub fn streams_of(&self, user: &UserId) -> usize {
        self.per_user.get(user).copied().unwrap_or(0)
    }

    pub fn join(&mut self, mut seat: Seat) -> usize {
        *self.per_user.entry(seat.viewer.principal.identity.user.clone()).or_default() += 1;
        seat.headings = self.index.insert(self.seats.vacant_key(), &seat.viewer);
        let number = self.seats.insert(seat);
        self.catch_up(number, &[]);
        if self.seats[number].phase == Phase::Behind {
            self.seats[number].fall_behind();
        }
        number
    }

    pub fn leave(&mut self, number: usize) {
        let seat = self.seats.remove(number);
        self.last_left_at = jiff::Timestamp::now().as_microsecond();
        self.index.remove(number, &seat.headings);
        let user = &seat.viewer.principal.identity.user;
        if self.per_user.get_mut(user).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            self.per_user.remove(user);
        }
    }

    /// A seat whose position is exact, whatever its phase.
    pub fn seat(&mut self, number: usize) -> &mut Seat {
        let seat = &mut self.seats[number];
        if seat.phase == Phase::Live {
            seat.position = seat.position.max(self.head);
        }
        seat
    }

    pub fn for_each_seat(&mut self, act: impl Fn(&mut Seat)) {
        for number in self.seats.iter().map(|(number, _)| number).collect::<Vec<_>>() {
            act(self.seat(number));
        }
    }

    pub fn publish(&mut self, entries: &[Arc<Entry>], ring_weight: usize) {
        let entries = &entries[entries.partition_point(|entry| entry.sequence <= self.head)..];
        let Some(first) = entries.first().map(|entry| entry.sequence) else { return };
        if first != self.head + 1 {
            self.for_each_seat(|seat| {
                if seat.phase == Phase::Live && seat.position + 1 < first {
                    seat.fall_behind();
                }
            });
        }
        let (mut nominees, mut touched) = (Vec::new(), Vec::new());
        for entry in entries {
            self.index.nominate(&self.rules, &entry.body, &mut nominees);
            for number in nominees.drain(..) {
                let seat = &mut self.seats[number];
                if seat.position >= entry.sequence {
                    continue;
                }
                if seat.phase == Phase::Live {
                    let was_idle = seat.staged.is_empty();
                    self.deliver(number, entry);
                    let seat = &mut self.seats[number];
                    touched.extend((was_idle && !seat.staged.is_empty()).then_some(number));
                    if seat.phase == Phase::Live && seat.load >= PENDING_BYTES {
                        seat.fall_behind();
                    }
                } else if let Body::Access(change) = &entry.body
                    && let Some(revocation) = seat.viewer.foresee(change).filter(|_| entry.sequence > seat.joined_at)
                {
                    seat.close(Closure::Revoked(revocation));
                }
            }
            self.head = entry.sequence;
        }
        touched.into_iter().for_each(|number| self.seats[number].flush());
        self.ring.extend(entries, ring_weight);
    }

    fn deliver(&mut self, number: usize, entry: &Entry) {
        let seat = &mut self.seats[number];
        let filed_as = Arc::as_ptr(&seat.viewer.principal);
        seat.take(entry, &self.rules);
        if filed_as != Arc::as_ptr(&seat.viewer.principal) {
            self.index.remove(number, &seat.headings);
            seat.headings = self.index.insert(number, &seat.viewer);
        }
    }

    /// Feeds a stream that is behind as much as it has room for, and makes it live if that was all.
    pub fn catch_up(&mut self, number: usize, entries: &[Arc<Entry>]) {
        self.seats[number].load = 0;
        let position = self.seats[number].position;
        for entry in entries.iter().filter(|entry| entry.sequence > position) {
            let seat = &self.seats[number];
            if seat.phase != Phase::Behind || seat.load >= PENDING_BYTES {
                break;
            }
            // The rights that it joined with already include these.
            match entry.body {
                Body::Access(_) | Body::Catalog { .. } if entry.sequence <= seat.joined_at => {
                    self.seats[number].position = entry.sequence
                }
                _ => self.deliver(number, entry),
            }
        }
        let seat = &mut self.seats[number];
        if seat.phase == Phase::Behind && seat.position >= self.head.max(seat.joined_at) {
            seat.phase = Phase::Live;
        }
        seat.flush();
    }
}
