//! A transaction's net effect on each record.
//!
//! Each write takes away one version of a row, adds one, or both. A version that was both added and taken away
//! cancels out, and what remains is each record's first and last state. The order does not matter, which is needed
//! because an application's trigger that rewrites its own row is captured before the write that fired it:
//!
//! ```text
//! captured   -milk +MILK   +milk        (an update by the trigger, then the insert)
//! net              +MILK
//! ```

use std::collections::hash_map::Entry;

use crate::model::Map;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

pub struct Net<V> {
    /// The digest that names the record.
    pub key: u64,
    pub old: Option<V>,
    pub new: Option<V>,
}

struct Uncancelled<V> {
    key: u64,
    side: Side,
    version: V,
}

/// Records and their contents are known by digests, so that a large transaction takes little memory.
pub struct Fold<V> {
    versions: Vec<Option<Uncancelled<V>>>,
    by_content: Map<u64, u32>,
}

impl<V> Default for Fold<V> {
    fn default() -> Self {
        Self { versions: Vec::new(), by_content: Map::default() }
    }
}

impl<V> Fold<V> {
    /// Returns the earlier version that this one cancelled, if it did. `version` is called only if it did not.
    pub fn add(&mut self, key: u64, content: u64, side: Side, version: impl FnOnce() -> V) -> Option<V> {
        if let Entry::Occupied(equal) = self.by_content.entry(content)
            && let Some(opposite) = self.versions[*equal.get() as usize].take_if(|earlier| earlier.side != side)
        {
            equal.remove();
            return Some(opposite.version);
        }
        self.by_content.insert(content, self.versions.len() as u32);
        self.versions.push(Some(Uncancelled { key, side, version: version() }));
        None
    }

    /// How many versions have been added, cancelled or not.
    pub fn size(&self) -> usize {
        self.versions.len()
    }

    /// Ends the transaction, and gives its records in the order of their first uncancelled write.
    pub fn finish(&mut self, keeps: impl Fn(&V) -> bool) -> impl Iterator<Item = Net<V>> {
        const SMALL: usize = 1024;
        // The map's memory now serves to bring each record's versions together, at the index of its first.
        let first_indexes = &mut self.by_content;
        first_indexes.clear();
        let mut next_indexes = vec![0u32; self.versions.len()];
        for (index, slot) in self.versions.iter_mut().enumerate().rev() {
            slot.take_if(|uncancelled| !keeps(&uncancelled.version));
            if let Some(uncancelled) = slot {
                next_indexes[index] = first_indexes.insert(uncancelled.key, index as u32).unwrap_or(0);
            }
        }
        first_indexes.clear();
        first_indexes.shrink_to(SMALL);

        let mut versions = std::mem::take(&mut self.versions);
        (0..versions.len()).filter_map(move |first| {
            versions[first].as_ref()?;
            let indexes = std::iter::successors(Some(first), |index| {
                Some(next_indexes[*index] as usize).filter(|next| *next > 0)
            });
            Some(net_of(indexes.filter_map(|index| versions[index].take())))
        })
    }
}

/// A record has more than one version left on a side only if its columns changed within the transaction. Then the
/// order decides, and the counts say whether it came or went.
fn net_of<V>(versions: impl Iterator<Item = Uncancelled<V>>) -> Net<V> {
    let mut net = Net { key: 0, old: None, new: None };
    let mut balance = 0;
    for Uncancelled { key, side, version } in versions {
        net.key = key;
        if side == Side::New {
            balance += 1;
            net.new = Some(version);
        } else {
            balance -= 1;
            net.old.get_or_insert(version);
        }
    }
    if balance > 0 {
        net.old = None;
    } else if balance < 0 {
        net.new = None;
    }
    net
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;

    use super::*;

    /// A version is a number whose tens name its record, and is negative where it is taken away.
    fn fold(writes: &[i32]) -> Vec<(Option<u64>, Option<u64>)> {
        let mut fold = Fold::default();
        for write in writes {
            let content = u64::from(write.unsigned_abs());
            fold.add(content / 10, content, if *write < 0 { Side::Old } else { Side::New }, || content);
        }
        fold.finish(|content| *content != 99).map(|net| (net.old, net.new)).collect()
    }

    #[test]
    fn a_record_keeps_its_first_and_last_state_in_the_order_of_first_writes() {
        assert_eq!(fold(&[-20, 10, 21, -21, 22, -30]), [(Some(20), Some(22)), (None, Some(10)), (Some(30), None)]);
    }

    #[test]
    fn what_is_undone_within_the_transaction_leaves_nothing() {
        assert_eq!(fold(&[10, -10, -20, 21, -21, 20]), []);
    }

    #[test]
    fn the_order_of_capture_does_not_matter() {
        let mut writes = [-10, 11, -11, 12, -12, 13, 20, -20, 21];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            writes.shuffle(&mut random);
            let mut nets = fold(&writes);
            nets.sort_unstable();
            assert_eq!(nets, [(None, Some(21)), (Some(10), Some(13))], "{writes:?}");
        }
    }

    #[test]
    fn versions_that_no_longer_match_still_show_whether_the_record_came_or_went() {
        assert_eq!(fold(&[10, -11, 12]), [(None, Some(12))]);
        assert_eq!(fold(&[-10, 11, -12]), [(Some(10), None)]);
    }

    #[test]
    fn a_version_that_is_not_kept_leaves_the_other_side() {
        assert_eq!(fold(&[-90, 99]), [(Some(90), None)]);
    }
}
