//! A tenant's latest entries, so that a short absence is made up from memory.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::entry::Entry;

const MOST_ENTRIES: usize = 1000;
pub const OLDEST_MICROSECONDS: i64 = 600 * 1_000_000;

/// Consecutive entries, each with its weight.
#[derive(Default)]
pub struct Ring {
    entries: VecDeque<(Arc<Entry>, usize)>,
    weight: usize,
}

impl Ring {
    pub fn extend(&mut self, entries: &[Arc<Entry>], most_weight: usize) {
        let kept = &entries[entries.len().saturating_sub(MOST_ENTRIES)..];
        if self.entries.back().zip(kept.first()).is_some_and(|((last, _), next)| last.sequence + 1 != next.sequence) {
            *self = Self::default();
        }
        for entry in kept {
            let weight = entry.body.weight();
            self.entries.push_back((entry.clone(), weight));
            self.weight += weight;
        }
        self.trim(most_weight, 0);
    }

    pub fn trim(&mut self, most_weight: usize, now: i64) {
        while let Some((entry, weight)) = self.entries.front()
            && (self.entries.len() > MOST_ENTRIES
                || self.weight > most_weight
                || entry.sequenced_at < now - OLDEST_MICROSECONDS)
        {
            self.weight -= weight;
            self.entries.pop_front();
        }
    }

    /// The entries that follow `position`, if the ring reaches back that far.
    pub fn after(&self, position: i64) -> Option<Vec<Arc<Entry>>> {
        let skipped = usize::try_from(position + 1 - self.entries.front()?.0.sequence)
            .ok()
            .filter(|skipped| *skipped < self.entries.len())?;
        Some(self.entries.range(skipped..).map(|(entry, _)| entry.clone()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
