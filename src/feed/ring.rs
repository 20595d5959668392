//! A tenant's latest entries, so that a client that was briefly away catches up from memory.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::entry::Entry;

const MAX_ENTRIES: usize = 1000;
pub const MAX_AGE_MICROSECONDS: i64 = 600 * 1_000_000;

/// The entries are always consecutive.
#[derive(Default)]
pub struct Ring {
    slots: VecDeque<Slot>,
    bytes: usize,
}

struct Slot {
    entry: Arc<Entry>,
    bytes: usize,
}

impl Ring {
    /// After a gap, the ring starts afresh.
    pub fn extend(&mut self, entries: &[Arc<Entry>], max_bytes: usize) {
        let kept = &entries[entries.len().saturating_sub(MAX_ENTRIES)..];
        if let (Some(last), Some(next)) = (self.slots.back(), kept.first())
            && last.entry.sequence + 1 != next.sequence
        {
            *self = Self::default();
        }
        for entry in kept {
            let bytes = entry.body.weight();
            self.slots.push_back(Slot { entry: entry.clone(), bytes });
            self.bytes += bytes;
        }
        // Age is left to the hub's sweep, which spares this path a look at the clock.
        self.trim(max_bytes, 0);
    }

    /// Drops the oldest entries until the rest are within the limits. `now` is in microseconds since 1970.
    pub fn trim(&mut self, max_bytes: usize, now: i64) {
        while let Some(oldest) = self.slots.front()
            && (self.slots.len() > MAX_ENTRIES
                || self.bytes > max_bytes
                || oldest.entry.sequenced_at < now - MAX_AGE_MICROSECONDS)
        {
            self.bytes -= oldest.bytes;
            self.slots.pop_front();
        }
    }

    /// The entries that follow `position`, or `None` if the ring lacks the first of them.
    pub fn after(&self, position: i64) -> Option<Vec<Arc<Entry>>> {
        let start = usize::try_from(position + 1 - self.slots.front()?.entry.sequence).ok()?;
        if start >= self.slots.len() {
            return None;
        }
        Some(self.slots.range(start..).map(|slot| slot.entry.clone()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}
