//! The order of a batch's transactions, and where that order is not certain.
//!
//! Transactions are ordered by their last outbox row. That is commit order only for those that did not overlap.
//! Say a write is captured, then a revocation is captured and commits, and only then does the write commit. The
//! write comes first here, though the revoked user must not hear of it. The revocation's outbox row holds a
//! snapshot, and that snapshot does not see the write: the revocation *races* it. An event must pass the access
//! that stood at its position, and also the access that the transactions racing it left.

use std::collections::BTreeMap;

use super::Map;

/// A transaction's id in PostgreSQL.
pub type Xid = u64;

/// A transaction's index in its batch.
pub type Position = u32;

/// Just before or just after a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u32);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u32::MAX);

    pub fn before(position: Position) -> Self {
        Self(position * 2)
    }

    pub fn after(position: Position) -> Self {
        Self(position * 2 + 1)
    }

    pub fn position(self) -> Position {
        self.0 / 2
    }
}

/// Which transactions had ended at some instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    first_unstarted: Xid,
    in_progress: Vec<Xid>,
}

impl Snapshot {
    /// Reads `xmin:xmax:xip,xip`. Anything else sees nothing.
    pub fn parse(text: &str) -> Self {
        let mut numbers = text.split([':', ',']).skip(1).filter_map(|number| number.parse().ok());
        Self { first_unstarted: numbers.next().unwrap_or(0), in_progress: numbers.collect() }
    }

    pub fn sees(&self, xid: Xid) -> bool {
        xid < self.first_unstarted && self.in_progress.binary_search(&xid).is_err()
    }
}

#[derive(Default)]
pub struct CommitOrder {
    xids: Vec<Xid>,
    positions: Map<Xid, Position>,
    /// Of the transactions that may have changed access.
    snapshots: BTreeMap<Position, Snapshot>,
    /// For each position, one beyond which nothing races it. It keeps the search for racers short.
    horizons: Vec<Position>,
}

impl CommitOrder {
    pub fn new(xids: Vec<Xid>, snapshots: BTreeMap<Position, Snapshot>) -> Self {
        let positions = xids.iter().copied().zip(0..).collect();
        let mut order = Self { xids, positions, snapshots, horizons: Vec::new() };
        if !order.snapshots.is_empty() {
            order.horizons = order.find_horizons();
        }
        order
    }

    /// Each snapshot's position is noted at the first transaction that it does not see, and carried forward from there.
    fn find_horizons(&self) -> Vec<Position> {
        // By id, each with the earliest position among the transactions that have that id or a higher one.
        let mut earliest: Vec<(Xid, Position)> = self.xids.iter().copied().zip(0..).collect();
        earliest.sort_unstable();
        for index in (1..earliest.len()).rev() {
            earliest[index - 1].1 = earliest[index - 1].1.min(earliest[index].1);
        }
        let mut horizons = vec![0; self.xids.len()];
        for (&position, snapshot) in &self.snapshots {
            let unstarted = earliest.get(earliest.partition_point(|(xid, _)| *xid < snapshot.first_unstarted));
            let running = snapshot.in_progress.iter().filter_map(|xid| self.position_of(*xid));
            if let Some(first_unseen) = running.chain(unstarted.map(|(_, position)| *position)).min() {
                horizons[first_unseen as usize] = position;
            }
        }
        for index in 1..horizons.len() {
            horizons[index] = horizons[index].max(horizons[index - 1]);
        }
        horizons
    }

    /// The position that follows the last transaction.
    pub fn end(&self) -> Position {
        self.xids.len() as Position
    }

    /// The transactions from this position on.
    pub fn xids_from(&self, position: Position) -> &[Xid] {
        self.xids.get(position as usize..).unwrap_or_default()
    }

    pub fn position_of(&self, xid: Xid) -> Option<Position> {
        self.positions.get(&xid).copied()
    }

    pub fn may_be_raced(&self, position: Position) -> bool {
        self.horizon(position) > position
    }

    pub fn horizon(&self, position: Position) -> Position {
        self.horizons.get(position as usize).copied().unwrap_or(0)
    }

    /// Whether the transaction at `later` may have changed access before the one at `position` committed.
    pub fn races(&self, position: Position, later: Position) -> bool {
        later > position
            && self.snapshots.get(&later).is_some_and(|snapshot| !snapshot.sees(self.xids[position as usize]))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_revocation_races_only_the_earlier_transactions_that_it_did_not_see() {
        let order = CommitOrder::new(vec![10, 11, 14, 12, 15], [(3, Snapshot::parse("11:13:11"))].into());
        assert_eq!([0, 1, 2, 3, 4].map(|position| order.races(position, 3)), [false, true, true, false, false]);
        assert!(!order.may_be_raced(0) && !order.may_be_raced(3));
    }

    #[test]
    fn no_racer_lies_beyond_the_horizon() {
        let mut random = StdRng::seed_from_u64(1);
        let mut races = 0;
        for _ in 0..500 {
            let mut xids: Vec<Xid> = (1..12).collect();
            xids.shuffle(&mut random);
            let snapshots = (0..3).map(|_| {
                let first_unstarted = random.random_range(1..14);
                let in_progress = (1..first_unstarted).filter(|_| random.random_bool(0.2)).collect();
                (random.random_range(0..11), Snapshot { first_unstarted, in_progress })
            });
            let order = CommitOrder::new(xids, snapshots.collect());
            for (position, later) in (0..11).flat_map(|position| (0..11).map(move |later| (position, later))) {
                races += usize::from(order.races(position, later));
                assert!(!order.races(position, later) || later <= order.horizon(position));
            }
        }
        assert!(races > 1000);
    }

    #[test]
    fn a_snapshot_that_cannot_be_read_sees_nothing() {
        assert!(!Snapshot::parse("junk").sees(1));
    }
}
