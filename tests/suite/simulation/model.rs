//! The contract's access rules, written again as plainly as possible. It shares no code with the product.

use std::collections::{BTreeMap, BTreeSet};

/// By depth.
pub const RESOURCES: [&str; 3] = ["list", "item", "note"];
pub const FILTERS: [&str; 2] = ["flag == false", "owner == subject.id || name < 3"];

/// A tenant with no records, whose grants name the ids of the others' records.
pub const STRANGER: &str = "west";

/// A depth and an id.
pub type Key = (usize, u32);

#[derive(Clone, PartialEq)]
pub struct Row {
    /// Lists only.
    pub tenant: &'static str,
    /// All but lists.
    pub parent: u32,
    pub owner: &'static str,
    pub flag: bool,
    pub name: u32,
}

#[derive(Clone, PartialEq)]
pub struct Grant {
    pub tenant: &'static str,
    pub subject: String,
    pub depth: Option<usize>,
    pub record: Option<u32>,
    pub denies: bool,
    pub filter: Option<usize>,
    pub is_suspended: bool,
}

impl Grant {
    /// The id that it names, whoever has that.
    pub fn key(&self) -> Option<Key> {
        self.depth.zip(self.record)
    }

    /// The record that it goes and moves with.
    pub fn own_record(&self) -> Option<Key> {
        self.key().filter(|_| self.tenant != STRANGER)
    }

    pub fn target(&self) -> String {
        let record = self.record.map_or(String::new(), |id| format!("/{id}"));
        self.depth.map_or("*".into(), |depth| RESOURCES[depth].to_owned() + &record)
    }
}

#[derive(Clone, Default)]
pub struct State {
    pub rows: BTreeMap<Key, Row>,
    /// By a number that names the grant.
    pub grants: BTreeMap<u32, Grant>,
    /// Tenant, group, user.
    pub members: BTreeSet<(&'static str, &'static str, &'static str)>,
    pub superusers: BTreeSet<(&'static str, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: &'static str,
    pub user: &'static str,
    pub token: Option<String>,
    pub side_effects: bool,
}

impl State {
    /// The record, then its ancestors.
    pub fn lineage(&self, key: Key) -> Vec<Key> {
        std::iter::successors(Some(key), |key| Some((key.0.checked_sub(1)?, self.rows[key].parent))).collect()
    }

    pub fn tenant(&self, key: Key) -> &'static str {
        self.rows[self.lineage(key).last().unwrap()].tenant
    }

    pub fn path(&self, key: Key) -> String {
        let parts: Vec<_> =
            self.lineage(key).iter().rev().map(|(depth, id)| format!("{}s/{id}", RESOURCES[*depth])).collect();
        parts.join("/")
    }

    pub fn reads(&self, caller: &Caller, key: Key) -> bool {
        if !self.rows.contains_key(&key) || self.tenant(key) != caller.tenant {
            return false;
        }
        let granted = |subjects: &[String], denies: bool, keys: &[Key]| {
            let matches = |grant: &Grant, key: &Key| {
                let row = &self.rows[key];
                grant.depth.is_none_or(|depth| depth == key.0)
                    && grant.record.is_none_or(|id| id == key.1)
                    && grant.filter.is_none_or(|filter| [!row.flag, row.owner == caller.user || row.name < 3][filter])
            };
            let own = |grant: &&Grant| {
                grant.tenant == caller.tenant && grant.denies == denies && subjects.contains(&grant.subject)
            };
            self.grants
                .values()
                .filter(|grant| !grant.is_suspended)
                .filter(own)
                .any(|grant| keys.iter().any(|key| matches(grant, key)))
        };
        let groups = self.members.iter().filter(|(tenant, _, user)| (*tenant, *user) == (caller.tenant, caller.user));
        let mut subjects: Vec<String> = groups.map(|(_, group, _)| format!("groups/{group}")).collect();
        subjects.extend(["everyone".into(), format!("users/{}", caller.user)]);
        let lineage = self.lineage(key);
        let decider = if key.0 == 1 { lineage[1] } else { key };
        let user_may = self.superusers.contains(&(caller.tenant, caller.user))
            || (!granted(&subjects, true, &lineage)
                && (self.rows[&decider].owner == caller.user || granted(&subjects, false, &[decider])));
        user_may
            && caller.token.as_ref().is_none_or(|token| {
                let subjects = [format!("tokens/{token}")];
                granted(&subjects, false, &lineage) && !granted(&subjects, true, &lineage)
            })
    }

    /// Where it cannot be told what became of these records, their denies stay and their allows are suspended.
    pub fn doubt(&mut self, is_in_doubt: impl Fn(Key) -> bool) {
        for grant in self.grants.values_mut().filter(|grant| !grant.denies && grant.key().is_some_and(&is_in_doubt)) {
            grant.is_suspended = true;
        }
    }

    /// Each readable record's path and name.
    pub fn view(&self, caller: &Caller) -> BTreeMap<String, u64> {
        let readable = self.rows.iter().filter(|(key, _)| self.reads(caller, **key));
        readable.map(|(key, row)| (self.path(*key), row.name.into())).collect()
    }

    /// The record events of the transaction that led from `self` to `after`, sorted.
    pub fn events(&self, after: &Self, caller: &Caller) -> Vec<String> {
        let changed = |key: &&Key| self.rows.get(key) != after.rows.get(key);
        let mut events = Vec::new();
        for &key in self.rows.keys().chain(after.rows.keys()).filter(changed).collect::<BTreeSet<_>>() {
            let (could, can) = (self.reads(caller, key), after.reads(caller, key));
            let place = |state: &Self| state.rows.contains_key(&key).then(|| (state.tenant(key), state.path(key)));
            if place(self) == place(after) {
                let shows = Row { flag: after.rows[&key].flag, ..self.rows[&key].clone() } != after.rows[&key];
                events.extend((can && (shows || !could)).then(|| format!("updated {}", after.path(key))));
                events.extend((could && !can).then(|| format!("hidden {}", self.path(key))));
                continue;
            }
            let went_with_parent = || {
                let parent = self.lineage(key).get(1).copied();
                !after.rows.contains_key(&key)
                    && parent.is_some_and(|parent| !after.rows.contains_key(&parent) && self.reads(caller, parent))
            };
            events.extend(
                (could && (caller.side_effects || !went_with_parent())).then(|| format!("deleted {}", self.path(key))),
            );
            events.extend(can.then(|| format!("created {}", after.path(key))));
        }
        events.sort();
        events
    }
}
