//! The order of a batch's transactions, and where that order is in doubt.
//!
//! Transactions are ordered by their last outbox row, which is commit order only for those that did
//! not overlap. One that may revoke access therefore records a snapshot: every earlier transaction
//! that the snapshot does not see may have committed after the revocation, and races it.

use std::collections::BTreeMap;

/// A transaction's place in its batch.
pub type Place = u32;

/// Just before or just after a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u32);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u32::MAX);

    pub fn before(place: Place) -> Self {
        Self(place * 2)
    }

    pub fn after(place: Place) -> Self {
        Self(place * 2 + 1)
    }

    pub fn place(self) -> Place {
        self.0 / 2
    }
}

pub struct Snapshot {
    first_unstarted: u64,
    in_progress: Vec<u64>,
}

impl Snapshot {
    /// Reads `xmin:xmax:xip,xip`. Anything else sees nothing.
    pub fn parse(text: &str) -> Self {
        let mut numbers = text.split([':', ',']).skip(1).filter_map(|number| number.parse().ok());
        Self { first_unstarted: numbers.next().unwrap_or(0), in_progress: numbers.collect() }
    }

    fn sees(&self, xid: u64) -> bool {
        xid < self.first_unstarted && self.in_progress.binary_search(&xid).is_err()
    }
}

#[derive(Default)]
pub struct Order {
    pub xids: Vec<u64>,
    pub snapshots: BTreeMap<Place, Snapshot>,
    /// For each place, the last one that could race it. It keeps a long backlog linear.
    horizons: Vec<Place>,
}

impl Order {
    /// Call once every transaction is known.
    pub fn find_races(&mut self) {
        if self.snapshots.is_empty() {
            return;
        }
        let mut by_xid: Vec<(u64, Place)> = self.xids.iter().copied().zip(0..).collect();
        by_xid.sort_unstable();
        let mut earliest_from: Vec<Place> = by_xid.iter().map(|(_, place)| *place).collect();
        for index in (1..earliest_from.len()).rev() {
            earliest_from[index - 1] = earliest_from[index - 1].min(earliest_from[index]);
        }
        self.horizons = vec![0; self.xids.len()];
        for (&place, snapshot) in &self.snapshots {
            let unstarted =
                earliest_from.get(by_xid.partition_point(|(xid, _)| *xid < snapshot.first_unstarted)).copied();
            let running = snapshot
                .in_progress
                .iter()
                .filter_map(|xid| by_xid.binary_search_by_key(xid, |(xid, _)| *xid).ok())
                .map(|index| by_xid[index].1);
            if let Some(first_unseen) = running.chain(unstarted).min() {
                self.horizons[first_unseen as usize] = place;
            }
        }
        for index in 1..self.horizons.len() {
            self.horizons[index] = self.horizons[index].max(self.horizons[index - 1]);
        }
    }

    pub fn is_raced(&self, place: Place) -> bool {
        self.horizon(place) > place
    }

    pub fn horizon(&self, place: Place) -> Place {
        self.horizons.get(place as usize).copied().unwrap_or(0)
    }

    pub fn races(&self, place: Place, later: Place) -> bool {
        later > place && self.snapshots.get(&later).is_some_and(|snapshot| !snapshot.sees(self.xids[place as usize]))
    }
}
