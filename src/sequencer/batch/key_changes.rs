//! Which record held which key during a transaction. It is the evidence by which grants go or move.
//!
//! A key is held by one record at a time, so its holders form a row: the one that had it before the transaction, if
//! any, and then each that arrived. The first departure from the key ends the first holder's stay, the second the
//! second's, and so on. Pairing by count keeps this right where a trigger of the application's has made a later
//! write be captured first.
//!
//! ```text
//! update 1 -> 7; insert 1      key 1: the original record, then the inserted one
//!                              key 7: the original record of key 1
//! ```

use indexmap::IndexMap;

use crate::model::{Map, RecordId, Set};
use crate::sequencer::resources::{Key, Placement, ResourceIndex};

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub id: RecordId,
    pub placement: Placement,
}

/// An insert has no `from`, and a delete no `to`.
pub struct KeyEvent {
    pub outbox_id: i64,
    pub resource: ResourceIndex,
    pub from: Option<Location>,
    pub to: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// It had the key before the transaction.
    Original,
    Inserted,
    Moved,
}

/// One record's time under one key.
#[derive(Debug)]
pub struct Stay {
    pub arrival: Arrival,
    /// The outbox id of its departure, if it left.
    pub left_at: Option<i64>,
    /// Where it was when its stay began.
    pub first_placement: Placement,
    /// Where the transaction left the record, or `None` if it deleted it.
    pub outcome: Option<Location>,
}

/// Each key's stays, in order.
pub type KeyChanges = IndexMap<Key, Vec<Stay>>;

/// Collects one transaction's events.
#[derive(Default)]
pub struct KeyLog {
    events: Vec<KeyEvent>,
    /// Keys that an update has begun to change in a partitioned table, each with its new id if that is known.
    moving: Map<Key, Option<RecordId>>,
    /// The deletes that are the first half of such a move, as indexes into `events`, by the key that they go to.
    awaited: Map<Key, usize>,
    /// The last of them, until an insert follows. A trigger may yet change the key, so that insert stands in.
    unpaired: Map<ResourceIndex, usize>,
    /// Keys to which a record that matters has moved, in this transaction or an earlier one of the batch.
    followed: Set<Key>,
}

/// Indexes into the events.
#[derive(Default)]
struct EventsOfKey {
    arrivals: Vec<usize>,
    departures: Vec<usize>,
    /// Those that kept the key and changed the placement.
    relocations: Vec<usize>,
    had_holder: bool,
}

impl KeyLog {
    pub fn expect_move(&mut self, from: Key, to: Option<RecordId>) {
        self.moving.insert(from, to);
    }

    /// Keeps the event only if one of its keys may have grants.
    pub fn add(&mut self, mut event: KeyEvent, may_have_grants: impl Fn(&Key) -> bool) {
        if event.from.is_none()
            && let Some(to) = &event.to
        {
            let key = (event.resource, to.id.clone());
            let unpaired = self.unpaired.remove(&event.resource);
            if let Some(delete) = self.awaited.remove(&key).or(unpaired) {
                self.followed.insert(key);
                // If another insert stood in for this one, that was an ordinary insert after all.
                std::mem::swap(&mut self.events[delete].to, &mut event.to);
            }
        }
        let [from, to] = [&event.from, &event.to].map(|side| Some((event.resource, side.as_ref()?.id.clone())));
        let expected_move = from.as_ref().and_then(|key| self.moving.remove(key));
        if !from.iter().chain(&to).any(|key| may_have_grants(key) || self.followed.contains(key)) {
            return;
        }
        match (from, to, expected_move) {
            (Some(_), None, Some(new_id)) => {
                self.unpaired.insert(event.resource, self.events.len());
                self.awaited.extend(new_id.map(|id| ((event.resource, id), self.events.len())));
            }
            (Some(_), Some(to), _) => drop(self.followed.insert(to)),
            _ => {}
        }
        self.events.push(event);
    }

    /// Takes the transaction's events. Its moves have taken grants to new keys, so those are still followed.
    pub fn end_transaction(&mut self) -> Self {
        let followed = std::mem::take(&mut self.followed);
        std::mem::replace(self, Self { followed, ..Self::default() })
    }

    /// What came before a truncate no longer says who holds a key.
    pub fn forget(&mut self, resource: ResourceIndex) {
        self.awaited.clear();
        self.unpaired.clear();
        self.events.retain(|event| event.resource != resource);
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// `has_both_sides` says whether the transaction's net effect on a key has an old and a new row.
    pub fn finish(self, has_both_sides: impl Fn(&Key) -> bool) -> KeyChanges {
        let mut keys: IndexMap<Key, EventsOfKey> = IndexMap::new();
        for (index, event) in self.events.iter().enumerate() {
            let key = |location: &Location| (event.resource, location.id.clone());
            match (&event.from, &event.to) {
                (Some(from), Some(to)) if from.id == to.id => keys.entry(key(to)).or_default().relocations.push(index),
                (from, to) => {
                    if let Some(from) = from {
                        keys.entry(key(from)).or_default().departures.push(index);
                    }
                    if let Some(to) = to {
                        keys.entry(key(to)).or_default().arrivals.push(index);
                    }
                }
            }
        }
        for (key, events) in &mut keys {
            events.had_holder = match events.departures.len().cmp(&events.arrivals.len()) {
                std::cmp::Ordering::Equal => {
                    events.departures.first() <= events.arrivals.first() || has_both_sides(key)
                }
                more_or_fewer => more_or_fewer.is_gt(),
            };
        }
        let mut trace = Trace { events: &self.events, keys: &keys, outcomes: Map::default() };
        keys.iter().map(|(key, events)| (key.clone(), trace.stays(events))).collect()
    }
}

struct Trace<'a> {
    events: &'a [KeyEvent],
    keys: &'a IndexMap<Key, EventsOfKey>,
    /// By departure. It keeps a record that moves many times linear.
    outcomes: Map<usize, Option<Location>>,
}

impl Trace<'_> {
    fn stays(&mut self, of_key: &EventsOfKey) -> Vec<Stay> {
        let mut beginnings = Vec::new();
        if of_key.had_holder {
            let first = of_key.departures.iter().chain(&of_key.relocations).min();
            beginnings.extend(first.and_then(|index| Some((Arrival::Original, self.events[*index].from.as_ref()?))));
        }
        for event in of_key.arrivals.iter().map(|index| &self.events[*index]) {
            let arrival = if event.from.is_some() { Arrival::Moved } else { Arrival::Inserted };
            beginnings.extend(event.to.as_ref().map(|to| (arrival, to)));
        }
        let stays = beginnings.into_iter().enumerate().map(|(holder, (arrival, location))| {
            let departure = of_key.departures.get(holder).copied();
            Stay {
                arrival,
                left_at: departure.map(|index| self.events[index].outbox_id),
                first_placement: location.placement.clone(),
                outcome: match departure {
                    Some(index) => self.outcome_of(index),
                    None => self.last_location(of_key),
                },
            }
        });
        stays.collect()
    }

    /// Follows a record from key to key, until it is deleted or stays.
    fn outcome_of(&mut self, mut departure: usize) -> Option<Location> {
        let mut path = Vec::new();
        let outcome = loop {
            if let Some(known) = self.outcomes.get(&departure) {
                break known.clone();
            }
            // Events that contradict each other could go round in a circle.
            self.outcomes.insert(departure, None);
            path.push(departure);
            let event = &self.events[departure];
            let Some(to) = &event.to else { break None };
            let of_key = &self.keys[&(event.resource, to.id.clone())];
            let holder =
                of_key.arrivals.partition_point(|arrival| *arrival < departure) + usize::from(of_key.had_holder);
            match of_key.departures.get(holder) {
                Some(next) => departure = *next,
                None => break self.last_location(of_key),
            }
        };
        self.outcomes.extend(path.into_iter().map(|departure| (departure, outcome.clone())));
        outcome
    }

    /// Where the key's last holder ends up: the one place that it came to and did not leave, whatever the order.
    fn last_location(&self, of_key: &EventsOfKey) -> Option<Location> {
        let relocations = of_key.relocations.iter().filter(|index| Some(*index) > of_key.departures.last());
        let reached = of_key.arrivals.last().into_iter().chain(relocations.clone());
        let reached: Vec<&Location> = reached.filter_map(|index| self.events[*index].to.as_ref()).collect();
        let mut balances: Map<&Placement, i32> = Map::default();
        for location in &reached {
            *balances.entry(&location.placement).or_default() += 1;
        }
        for left in relocations.filter_map(|index| self.events[*index].from.as_ref()) {
            *balances.entry(&left.placement).or_default() -= 1;
        }
        reached
            .iter()
            .find(|location| balances[&location.placement] > 0)
            .or(reached.last())
            .map(|found| (*found).clone())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// `1` is the record 1 in the tenant `t`, and `1@u` the same in `u`.
    fn location(text: &str) -> Option<Location> {
        let (id, tenant) = text.split_once('@').unwrap_or((text, "t"));
        let placement = if tenant == "?" { Placement::Nowhere } else { Placement::Tenant(tenant.into()) };
        (!id.is_empty()).then(|| Location { id: id.into(), placement })
    }

    /// `>1` inserts, `1>` deletes, `1>2` changes a key, and `~1` begins a move to 12. Outbox ids count in tens.
    /// The key 9 is always free before and after.
    pub fn key_changes(writes: &str, has_both_sides: bool) -> KeyChanges {
        let mut log = KeyLog::default();
        for (write, number) in writes.split(' ').zip(1..) {
            match write.split_once('>') {
                Some((from, to)) => log.add(
                    KeyEvent { outbox_id: number * 10, resource: 0, from: location(from), to: location(to) },
                    |_| true,
                ),
                None => log.expect_move((0, write[1..].into()), Some("12".into())),
            }
        }
        log.finish(|key| has_both_sides && key.1 != "9")
    }

    /// Where each holder of the key ends up.
    fn outcomes(writes: &str, has_both_sides: bool, id: &str) -> Vec<Option<Location>> {
        let mut changes = key_changes(writes, has_both_sides);
        changes.swap_remove(&(0, id.into())).unwrap().into_iter().map(|stay| stay.outcome).collect()
    }

    #[test]
    fn records_are_followed_through_a_swap() {
        assert_eq!(outcomes("1>9 2>1 9>2", true, "1"), [location("2"), location("1")]);
        assert_eq!(outcomes("1>9 2>1 9>2", true, "2"), [location("1"), location("2")]);
    }

    #[test]
    fn a_delete_and_an_insert_are_a_move_only_after_an_update_began_one() {
        assert_eq!(outcomes("~1 1> >12", false, "1"), [location("12")]);
        assert_eq!(outcomes("~2 2>3 1> >12", false, "1"), [None]);
        assert_eq!(outcomes("~1 1>3 >1 1> >12", false, "1"), [location("3"), None]);
    }

    #[test]
    fn a_move_is_paired_by_its_new_key_or_else_with_the_next_insert() {
        assert_eq!(outcomes("~1 1> >512 >12", false, "1"), [location("12")]);
        assert_eq!(outcomes("~1 1> >512 >12", false, "512"), [location("512")]);
        assert_eq!(outcomes("~1 1> >13 >14", false, "1"), [location("13")]);
    }

    #[test]
    fn a_move_that_was_captured_before_the_delete_that_made_room_keeps_its_record() {
        assert_eq!(outcomes("1>2 2>", true, "1"), [location("2")]);
        assert_eq!(outcomes("1>2 2>", false, "1"), [None]);
    }

    #[test]
    fn the_last_tenant_is_found_whatever_the_order_of_capture() {
        assert_eq!(outcomes("1@b>1@c 1@a>1@b", true, "1"), [location("1@c")]);
        assert_eq!(outcomes("1@a>1@b >1@a", false, "1"), [location("1@b")]);
        assert_eq!(outcomes("1@a>1@b 1@b>1@a", false, "1"), [location("1@a")]);
    }

    #[test]
    fn only_keys_with_grants_and_those_that_they_move_to_are_kept() {
        let mut log = KeyLog::default();
        for (from, to) in [("5", ""), ("1", "2"), ("2", "")] {
            log.add(KeyEvent { outbox_id: 0, resource: 0, from: location(from), to: location(to) }, |key| key.1 == "1");
        }
        let changes = log.finish(|_| false);
        assert_eq!(changes.keys().map(|key| key.1.as_str()).collect::<Vec<_>>(), ["1", "2"]);
        assert_eq!(changes[0][0].outcome, None);
    }

    #[test]
    fn a_key_that_a_grant_moved_to_is_followed_in_later_transactions() {
        let mut log = KeyLog::default();
        let kept = [("1", "2"), ("2", "")].map(|(from, to)| {
            log.add(KeyEvent { outbox_id: 0, resource: 0, from: location(from), to: location(to) }, |key| key.1 == "1");
            !log.end_transaction().is_empty()
        });
        assert_eq!(kept, [true, true]);
    }
}
