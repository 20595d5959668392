//! Random transactions, as SQL and as changes to the model.

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::model::{Caller, FILTERS, Grant, Key, Row, State};
use super::schema::{placement, table};

pub const TENANTS: [&str; 2] = ["north", "south"];
pub const USERS: [&str; 3] = ["a", "b", "c"];
const GROUPS: [&str; 2] = ["g", "h"];
/// Few enough that ids are reused all the time.
pub const IDS: u32 = 7;

pub struct Author {
    pub random: StdRng,
    pub state: State,
    tokens: Vec<Caller>,
    grants_made: u32,
    uses_directory: bool,
}

pub fn values(key: Key, row: &Row) -> String {
    let place = if key.0 == 0 { format!("'{}'", row.tenant) } else { row.parent.to_string() };
    format!("({}, {place}, '{}', {}, {})", key.1, row.owner, row.flag, row.name)
}

impl Author {
    pub fn new(seed: u64, callers: &[Caller], uses_directory: bool) -> Self {
        let tokens = callers.iter().filter(|caller| caller.token.is_some()).cloned().collect();
        Self { random: StdRng::seed_from_u64(seed), state: State::default(), tokens, grants_made: 0, uses_directory }
    }

    pub fn transaction(&mut self) -> String {
        let before = self.state.clone();
        let sql = self.statements();
        sql + &self.conclude(&before)
    }

    pub fn statements(&mut self) -> String {
        let mut sql = String::new();
        for _ in 0..self.pick([1, 1, 2, 4, 8]) {
            let statement = std::iter::repeat_with(|| self.statement()).flatten().next().unwrap();
            if !(self.uses_directory && statement.contains("rowcast.")) {
                sql += &(statement + ";\n");
            }
        }
        sql
    }

    /// The last statements of a transaction that began at `before`.
    pub fn conclude(&mut self, before: &State) -> String {
        let mut sql = String::new();
        // A list that leaves its tenant loses its grants by itself. The contract is silent on the rest.
        for (number, grant) in self.state.grants.clone() {
            let Some(key) = grant.own_record().filter(|key| self.state.tenant(*key) != grant.tenant) else {
                continue;
            };
            let stood = before.grants.get(&number).is_some_and(|earlier| earlier.record == grant.record);
            let revocation = self.revoke(number);
            sql += if self.uses_directory || (key.0 == 0 && stood) { "" } else { &revocation };
        }
        if self.uses_directory { sql + &super::directory::writes(before, &self.state) } else { sql }
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        choices.into_iter().choose(&mut self.random).unwrap()
    }

    pub fn existing(&mut self, depth: usize) -> Option<Key> {
        self.state.rows.keys().copied().filter(|key| key.0 == depth && key.1 <= IDS).choose(&mut self.random)
    }

    pub fn vacant(&mut self, depth: usize) -> Option<Key> {
        (1..=IDS).map(|id| (depth, id)).filter(|key| !self.state.rows.contains_key(key)).choose(&mut self.random)
    }

    pub fn row(&mut self, depth: usize) -> Option<Row> {
        let (tenant, parent) = match depth {
            0 => (self.pick(["north", "north", "north", "south"]), 0),
            _ => ("", self.existing(depth - 1)?.1),
        };
        Some(Row { tenant, parent, owner: self.pick(USERS), flag: self.pick([true, false]), name: self.pick(0..9) })
    }

    /// `None` if the dice asked for something impossible.
    fn statement(&mut self) -> Option<String> {
        let depth = self.pick(0..3);
        match self.random.random_range(0..20) {
            0..4 => {
                let key = self.vacant(depth)?;
                self.insert(key)
            }
            4..9 => self.update(depth),
            9 => {
                let key = self.existing(depth)?;
                Some(self.delete(key))
            }
            10 if self.random.random_bool(0.5) => {
                let key = self.existing(depth)?;
                Some(format!("{}; {}", self.delete(key), self.insert(key).unwrap()))
            }
            11 => self.rekey(depth),
            12..15 => self.grant(depth),
            15..17 => {
                let number = *self.state.grants.keys().choose(&mut self.random)?;
                Some(self.revoke(number))
            }
            17..19 => Some(self.toggle_member()),
            19 => Some(self.toggle_superuser()),
            _ => None,
        }
    }

    pub fn insert(&mut self, key: Key) -> Option<String> {
        let row = self.row(key.0)?;
        let sql = format!("insert into {} values {}", table(key.0), values(key, &row));
        self.state.rows.insert(key, row);
        Some(sql)
    }

    pub fn update(&mut self, depth: usize) -> Option<String> {
        let (key, other, column) = (self.existing(depth)?, self.row(depth)?, self.pick(0..5));
        let row = self.state.rows.get_mut(&key)?;
        match column {
            0 => (row.tenant, row.parent) = (other.tenant, other.parent),
            1 => row.owner = other.owner,
            2 => row.flag = !row.flag,
            _ => row.name = other.name,
        }
        let place = placement(depth);
        Some(format!(
            "update {} set (id, {place}, owner, flag, name) = {} where id = {}",
            table(depth),
            values(key, row),
            key.1
        ))
    }

    pub fn delete(&mut self, key: Key) -> String {
        let gone: Vec<Key> =
            self.state.rows.keys().copied().filter(|other| self.state.lineage(*other).contains(&key)).collect();
        self.state.rows.retain(|key, _| !gone.contains(key));
        self.state.grants.retain(|_, grant| grant.own_record().is_none_or(|key| !gone.contains(&key)));
        format!("delete from {} where id = {}", table(key.0), key.1)
    }

    fn rekey(&mut self, depth: usize) -> Option<String> {
        let (from, to) = (self.existing(depth)?, self.vacant(depth)?);
        Some(self.change_key(from, to))
    }

    pub fn change_key(&mut self, from: Key, to: Key) -> String {
        let (depth, row) = (from.0, self.state.rows.remove(&from).unwrap());
        self.state.rows.insert(to, row);
        for (_, child) in self.state.rows.iter_mut().filter(|(key, row)| key.0 == depth + 1 && row.parent == from.1) {
            child.parent = to.1;
        }
        for grant in self.state.grants.values_mut().filter(|grant| grant.own_record() == Some(from)) {
            grant.record = Some(to.1);
        }
        format!("update {} set id = {} where id = {}", table(depth), to.1, from.1)
    }

    pub fn grant(&mut self, depth: usize) -> Option<String> {
        let (depth, record, tenant) = match self.pick(0..7) {
            0 => (None, None, self.pick(TENANTS)),
            1..3 => (Some(depth), None, self.pick(TENANTS)),
            _ => self.existing(depth).map(|key| (Some(depth), Some(key.1), self.state.tenant(key)))?,
        };
        let token = self.tokens.iter().filter(|caller| caller.tenant == tenant).choose(&mut self.random);
        let token = format!("tokens/{}", token?.token.as_ref()?);
        let (user, group) = (format!("users/{}", self.pick(USERS)), format!("groups/{}", self.pick(GROUPS)));
        let subject = self.pick(["everyone".into(), user, group, token]);
        let (denies, filter) = (self.random.random_bool(0.2), self.pick([None, None, Some(0), Some(1)]));
        if depth == Some(1) && !denies && !subject.starts_with("tokens/") {
            return None;
        }
        Some(self.add_grant(Grant { tenant, subject, depth, record, denies, filter, is_suspended: false }))
    }

    pub fn add_grant(&mut self, grant: Grant) -> String {
        let (Grant { tenant, subject, denies, filter, .. }, target) = (grant.clone(), grant.target());
        self.grants_made += 1;
        let sql = format!(
            "insert into grant_numbers select {}, rowcast.{}('{tenant}', '{subject}', '{target}', filter => {})",
            self.grants_made,
            if denies { "deny" } else { "allow" },
            filter.map_or("null".into(), |filter| format!("'{}'", FILTERS[filter])),
        );
        self.state.grants.insert(self.grants_made, grant);
        sql
    }

    pub fn revoke(&mut self, number: u32) -> String {
        self.state.grants.remove(&number);
        format!("select rowcast.revoke(id) from grant_numbers where number = {number};")
    }

    fn toggle_member(&mut self) -> String {
        let member @ (tenant, group, user) = (self.pick(TENANTS), self.pick(GROUPS), self.pick(USERS));
        let joins = !self.state.members.remove(&member) && self.state.members.insert(member);
        format!("select rowcast.{}_member('{tenant}', '{group}', '{user}')", if joins { "add" } else { "remove" })
    }

    fn toggle_superuser(&mut self) -> String {
        let person @ (tenant, user) = (self.pick(TENANTS), "c");
        let is_superuser = !self.state.superusers.remove(&person) && self.state.superusers.insert(person);
        format!("select rowcast.put_user('{tenant}', '{user}', superuser => {is_superuser})")
    }
}
