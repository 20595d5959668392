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

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;
    use crate::model::entry::{Body, Reset};
    use crate::model::fixtures;

    fn body() -> Body {
        Body::Reset { reason: Reset::BulkChange, resources: Vec::new() }
    }

    /// Each is sequenced at the microsecond of its own number.
    fn entries(sequences: RangeInclusive<i64>) -> Vec<Arc<Entry>> {
        sequences.map(|sequence| fixtures::entry(sequence, sequence, body())).collect()
    }

    fn ring(sequences: RangeInclusive<i64>) -> Ring {
        let mut ring = Ring::default();
        ring.extend(&entries(sequences), usize::MAX);
        ring
    }

    fn after(ring: &Ring, position: i64) -> Option<Vec<i64>> {
        Some(ring.after(position)?.iter().map(|entry| entry.sequence).collect())
    }

    #[test]
    fn it_answers_only_if_it_has_the_very_next_entry() {
        let ring = ring(5..=7);
        assert_eq!(after(&ring, 3), None);
        assert_eq!(after(&ring, 4), Some(vec![5, 6, 7]));
        assert_eq!(after(&ring, 6), Some(vec![7]));
        assert_eq!(after(&ring, 7), None);
        assert_eq!(after(&Ring::default(), 0), None);
    }

    #[test]
    fn it_joins_consecutive_batches_and_starts_afresh_after_a_gap() {
        let mut ring = ring(1..=2);
        ring.extend(&[], usize::MAX);
        ring.extend(&entries(3..=3), usize::MAX);
        assert_eq!(after(&ring, 0), Some(vec![1, 2, 3]));
        // There is room for both only if the dropped entries no longer count.
        ring.extend(&entries(5..=6), 2 * body().weight());
        assert_eq!(after(&ring, 2), None);
        assert_eq!(after(&ring, 4), Some(vec![5, 6]));
    }

    #[test]
    fn it_keeps_the_newest_thousand_however_they_arrive() {
        for split in [1, 600, 1499] {
            let mut ring = ring(1..=split);
            ring.extend(&entries(split + 1..=1500), usize::MAX);
            assert_eq!(after(&ring, 499), None);
            assert_eq!(after(&ring, 500), Some((501..=1500).collect()));
        }
    }

    #[test]
    fn it_keeps_within_its_bytes_even_if_nothing_then_fits() {
        let mut ring = ring(1..=3);
        ring.extend(&entries(4..=4), 2 * body().weight());
        assert_eq!(after(&ring, 1), None);
        assert_eq!(after(&ring, 2), Some(vec![3, 4]));
        ring.trim(body().weight() - 1, 0);
        assert!(ring.is_empty());
    }

    #[test]
    fn it_drops_entries_that_are_too_old() {
        let mut ring = ring(1..=3);
        ring.trim(usize::MAX, MAX_AGE_MICROSECONDS + 2);
        assert_eq!(after(&ring, 0), None);
        assert_eq!(after(&ring, 1), Some(vec![2, 3]));
    }
}
