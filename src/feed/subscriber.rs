//! One stream as its tenant holds it: its position in the log, and the frames on their way to its socket.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Notify;

use super::authorizer::{Action, Authorizer};
use super::frame::{CloseReason, Encoder};
use super::index::IndexKey;
use super::queue::{Frame, SendQueue};
use crate::access::Rules;
use crate::metrics::METRICS;
use crate::model::entry::{Body, Entry, Reset};

/// A subscriber with this much unsent stops being live, and is fed only as fast as it reads.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// It is given entries as they are published.
    Live,
    /// Its stream's task reads them from the ring or the log.
    Behind,
    /// Its last frame is in the send queue.
    Finished,
}

/// What the stream's task waits on.
#[derive(Default)]
pub struct Signals {
    pub fell_behind: Notify,
    pub closed: Notify,
}

pub struct Subscriber {
    pub authorizer: Authorizer,
    pub encoder: Encoder,
    pub queue: Arc<SendQueue>,
    pub signals: Arc<Signals>,
    pub phase: Phase,
    /// The last entry processed. A live subscriber has also passed over all others up to the tenant's head.
    pub position: i64,
    /// The tenant's head when the stream connected.
    pub joined_at: i64,
    pub index_keys: Vec<IndexKey>,
    /// The cursor that the client holds.
    last_sent_id: i64,
    /// Frames wait here until [`Self::flush`], so that a batch takes the queue's lock once.
    buffer: Vec<Frame>,
    /// Bytes in the buffer, plus those that were in the queue at the last flush.
    backlog_bytes: usize,
}

impl Subscriber {
    pub fn new(authorizer: Authorizer, encoder: Encoder, position: i64, joined_at: i64) -> Self {
        Self {
            authorizer,
            encoder,
            queue: Arc::default(),
            signals: Arc::default(),
            phase: Phase::Behind,
            position,
            joined_at,
            index_keys: Vec::new(),
            last_sent_id: position,
            buffer: Vec::new(),
            backlog_bytes: 0,
        }
    }

    pub fn is_caught_up(&self, head: i64) -> bool {
        self.position >= head.max(self.joined_at)
    }

    pub fn is_full(&self) -> bool {
        self.backlog_bytes >= MAX_BACKLOG_BYTES
    }

    /// For when the socket has taken all that was queued.
    pub fn clear_backlog(&mut self) {
        self.backlog_bytes = 0;
    }

    pub fn needs_flush(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn push(&mut self, frame: impl Into<Frame>) {
        if self.phase != Phase::Finished {
            let frame = frame.into();
            self.backlog_bytes += frame.bytes.len();
            self.buffer.push(frame);
        }
    }

    pub fn flush(&mut self) {
        // What is only now being queued says nothing yet about how fast the client reads.
        self.backlog_bytes = self.queue.send(&mut self.buffer, self.phase == Phase::Finished);
    }

    pub fn finish(&mut self, last_frame: Bytes) {
        self.push(last_frame);
        self.phase = Phase::Finished;
        self.flush();
    }

    pub fn reset(&mut self, reason: Reset) {
        if self.phase != Phase::Finished {
            METRICS.resets.with_label_values(&[reason.as_str()]).inc();
            self.finish(self.encoder.reset(reason, self.position));
        }
    }

    pub fn close(&mut self, reason: CloseReason) {
        self.finish(self.encoder.closed(reason));
        self.signals.closed.notify_one();
    }

    pub fn fall_behind(&mut self) {
        self.phase = Phase::Behind;
        self.signals.fell_behind.notify_one();
    }

    /// A checkpoint goes with it, so that the cursor of a client that is sent nothing does not expire.
    pub fn send_keepalive(&mut self) {
        if self.position > self.last_sent_id {
            self.last_sent_id = self.position;
            self.push(self.encoder.checkpoint(self.position));
        }
        self.push(self.encoder.keepalive());
        self.flush();
    }

    /// Buffers whatever the entry means for this subscriber. `latest` is the gateway's newest catalog.
    pub fn process(&mut self, entry: &Entry, latest: &Arc<Rules>) {
        let frame = match self.authorizer.process(&entry.body, latest) {
            Action::Skip => None,
            Action::SendChange => self.change_frame(entry, false),
            Action::SendHidden => self.change_frame(entry, true),
            Action::SendRefetch(resources) => Some(self.encoder.access_changed(entry.sequence, &resources).into()),
            Action::Reset(reason) => return self.reset(reason),
            Action::Close(revocation) => return self.close(CloseReason::Revoked(revocation)),
        };
        self.position = entry.sequence;
        if let Some(frame) = frame {
            self.last_sent_id = entry.sequence;
            self.push(frame);
        }
    }

    fn change_frame(&self, entry: &Entry, is_hidden: bool) -> Option<Frame> {
        let Body::Change(change, thin_event) = &entry.body else { return None };
        let is_replayed = entry.sequence <= self.joined_at;
        Some(Frame {
            bytes: self.encoder.change(entry, change, thin_event, is_hidden),
            captured_at: Some(if is_replayed { 0 } else { change.captured_at }),
        })
    }

    /// A subscriber that is behind must not outlast its token while it works its way to this entry.
    pub fn close_if_revoked_by(&mut self, entry: &Entry) {
        if let Body::Access(change) = &entry.body
            && entry.sequence > self.joined_at
            && let Some(revocation) = self.authorizer.revocation_in(change)
        {
            self.close(CloseReason::Revoked(revocation));
        }
    }
}
