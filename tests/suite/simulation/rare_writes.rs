//! The writes that the ordinary author never makes, as SQL and as changes to the model.
//!
//! They pick on records that have grants, since those are where a fault would show. `None` means that the dice asked
//! for something impossible, and that nothing has changed.

use rand::seq::{IteratorRandom, SliceRandom};

use super::author::{Author, IDS, TENANTS, values};
use super::model::{Grant, Key, Row, STRANGER};
use super::schema::{FIRST_HIGH_ID, placement, table};

/// Filler makes a transaction large. Its ids begin here, so no other write picks on it.
const FIRST_FILLER_ID: u32 = 100;

impl Author {
    /// Rolls the dice until they ask for something possible.
    pub fn until_possible(&mut self, mut write: impl FnMut(&mut Self) -> Option<String>) -> String {
        (0..1000).find_map(|_| write(self)).expect("the write is never possible") + ";\n"
    }

    /// Leaves each table with three to five records, and some allows and denies on single records.
    pub fn replenish(&mut self) -> String {
        let mut sql = String::new();
        for depth in 0..3 {
            while self.count(depth) > 5 {
                sql += &self.until_possible(|author| author.existing(depth).map(|key| author.delete(key)));
            }
            while self.count(depth) < 3 {
                sql += &self.until_possible(|author| author.vacant(depth).and_then(|key| author.insert(key)));
            }
        }
        for (depth, denies) in [(0, false), (0, true), (1, true), (2, false), (2, true)] {
            let is_such = |grant: &Grant| {
                grant.own_record().is_some_and(|key| key.0 == depth) && grant.denies == denies && !grant.is_suspended
            };
            if !self.state.grants.values().any(is_such) {
                let key = self.existing(depth).unwrap();
                let subject = if denies { "users/b" } else { "everyone" };
                sql += &self.grant_on(key, self.state.tenant(key), subject, denies);
            }
        }
        sql
    }

    fn count(&self, depth: usize) -> usize {
        self.state.rows.keys().filter(|key| key.0 == depth).count()
    }

    fn grant_on(&mut self, key: Key, tenant: &'static str, subject: &str, denies: bool) -> String {
        let (subject, depth, record) = (subject.into(), Some(key.0), Some(key.1));
        self.add_grant(Grant { tenant, subject, depth, record, denies, filter: None, is_suspended: false }) + ";\n"
    }

    /// A record with a grant, if the table has any.
    pub fn granted(&mut self, depth: usize) -> Option<Key> {
        let keys = self.state.grants.values().filter_map(Grant::key);
        let granted = keys.filter(|key| key.0 == depth && self.state.rows.contains_key(key));
        granted.choose(&mut self.random).or_else(|| self.existing(depth))
    }

    /// A child's row names no tenant, so a stranger's allow on its id may rightly be suspended if its parent is not
    /// known. Children therefore get denies, which nothing may touch.
    pub fn strangers_grant(&mut self, key: Key) -> String {
        let denies = key.0 > 0 || self.pick([true, false, false]);
        self.grant_on(key, STRANGER, "everyone", denies)
    }

    /// The record gives up its id, which another may take at once.
    pub fn displace(&mut self, key: Key) -> String {
        let mut sql = match self.vacant(key.0) {
            Some(to) if self.pick([true, false]) => self.change_key(key, to),
            _ => self.delete(key),
        };
        match (self.pick(0..3), self.existing(key.0)) {
            (0, _) => sql = format!("{sql};\n{}", self.insert(key).unwrap()),
            (1, Some(other)) => sql = format!("{sql};\n{}", self.change_key(other, key)),
            _ => {}
        }
        sql + ";\n"
    }

    /// The list gets a new id, and the other tenant takes its old one.
    pub fn hand_over(&mut self, list: Key) -> Option<String> {
        let (to, row) = (self.vacant(0)?, self.state.rows.get(&list)?.clone());
        let tenant = TENANTS.into_iter().find(|tenant| *tenant != row.tenant)?;
        Some(format!("{};\n{};\n", self.change_key(list, to), self.insert_all(vec![(list, Row { tenant, ..row })])))
    }

    pub fn displace_any(&mut self) -> String {
        let depth = self.pick(0..3);
        self.granted(depth).map(|key| self.displace(key)).unwrap_or_default()
    }

    /// An update that needs no lock on any other table.
    pub fn edit(&mut self, depth: usize) -> Option<String> {
        let (key, Row { owner, flag, name, .. }) = (self.existing(depth)?, self.row(depth)?);
        let row = self.state.rows.get_mut(&key)?;
        (row.owner, row.flag, row.name) = (owner, flag, name);
        Some(format!(
            "update {} set (owner, flag, name) = ('{owner}', {flag}, {name}) where id = {}",
            table(depth),
            key.1
        ))
    }

    fn two_records(&mut self, depth: usize) -> Option<(Key, Key)> {
        Some((self.granted(depth)?, self.existing(depth)?)).filter(|(first, second)| first != second)
    }

    fn two_vacancies(&mut self, depth: usize) -> Option<(Key, Key)> {
        Some((self.vacant(depth)?, self.vacant(depth)?)).filter(|(first, second)| first != second)
    }

    /// One statement that deletes a record, inserts another, and updates a third, perhaps in its key.
    pub fn merge(&mut self, depth: usize) -> Option<String> {
        let ((deleted, updated), (inserted, vacant)) = (self.two_records(depth)?, self.two_vacancies(depth)?);
        let (new_key, name) = (self.pick([updated, vacant]), self.pick(0..9));
        self.delete(deleted);
        self.change_key(updated, new_key);
        self.state.rows.get_mut(&new_key)?.name = name;
        self.insert(inserted);
        let mut ids = [deleted.1, inserted.1, updated.1];
        ids.shuffle(&mut self.random);
        Some(format!(
            "merge into {} t using unnest(array{ids:?}) s (id) on t.id = s.id
             when matched and t.id = {} then update set id = {}, name = {name}
             when matched then delete when not matched then insert values {}",
            table(depth),
            updated.1,
            new_key.1,
            values(inserted, &self.state.rows[&inserted])
        ))
    }

    /// Two records get new keys in one statement. A second statement may then give each the other's old key.
    pub fn change_keys(&mut self, depth: usize) -> Option<String> {
        let (from, to) = (self.two_records(depth)?, self.two_vacancies(depth)?);
        let sql = self.change_two_keys(from, to);
        if self.pick([true, false]) {
            return Some(sql);
        }
        Some(format!("{sql};\n{}", self.change_two_keys(to, (from.1, from.0))))
    }

    fn change_two_keys(&mut self, (a, b): (Key, Key), (new_a, new_b): (Key, Key)) -> String {
        self.change_key(a, new_a);
        self.change_key(b, new_b);
        let (table, [a, b, new_a, new_b]) = (table(a.0), [a, b, new_a, new_b].map(|key| key.1));
        format!("update {table} set id = case id when {a} then {new_a} else {new_b} end where id in ({a}, {b})")
    }

    /// Inserts `count` records in one place, and `children` under each. `padding` widens the former.
    pub fn fill(&mut self, depth: usize, count: u32, children: u32, padding: usize) -> Option<String> {
        let row = Row { owner: "nobody", ..self.row(depth)? };
        let ids = FIRST_FILLER_ID..FIRST_FILLER_ID + count;
        let sql = self.insert_all(ids.clone().map(|id| ((depth, id), row.clone())).collect());
        let sql = sql.replace("'nobody'", &format!("'nobody' || repeat('.', {padding})"));
        if children == 0 {
            return Some(sql);
        }
        let parents = ids.flat_map(|id| (0..children).map(move |_| id));
        let rows = parents.zip(FIRST_FILLER_ID..);
        let rows = rows.map(|(parent, id)| ((depth + 1, id), Row { tenant: "", parent, ..row.clone() }));
        Some(format!("{sql};\n{}", self.insert_all(rows.collect())))
    }

    fn insert_all(&mut self, rows: Vec<(Key, Row)>) -> String {
        let depth = rows[0].0.0;
        let listed: Vec<String> = rows.iter().map(|(key, row)| values(*key, row)).collect();
        self.state.rows.extend(rows);
        format!(
            "insert into {} (id, {}, owner, flag, name) values {}",
            table(depth),
            placement(depth),
            listed.join(",")
        )
    }

    pub fn delete_filler(&mut self) -> String {
        self.state.rows.retain(|key, _| key.1 <= IDS);
        (0..3).map(|depth| format!("delete from {} where id > {IDS};\n", table(depth))).collect()
    }

    /// Every record's grants go with it. A stranger's allow was for no record, so it cannot be told what it meant.
    pub fn truncate(&mut self, depth: usize) -> String {
        self.state.rows.retain(|key, _| key.0 < depth);
        self.state.grants.retain(|_, grant| grant.own_record().is_none_or(|key| key.0 < depth));
        self.state.doubt(|key| key.0 >= depth);
        format!("truncate {} cascade;\n", table(depth))
    }

    /// Nothing says which records a partition held, and a missing row is no evidence.
    pub fn truncate_partition(&mut self) -> String {
        let allows = self.state.grants.values().filter(|grant| !grant.denies && !grant.is_suspended);
        let shared = allows.filter_map(Grant::own_record).find(|key| key.0 == 2);
        let is_low = shared.is_none_or(|key| key.1 < FIRST_HIGH_ID);
        let is_in_it = |key: Key| key.0 == 2 && (key.1 < FIRST_HIGH_ID) == is_low;
        self.state.rows.retain(|key, _| !is_in_it(*key));
        self.state.doubt(is_in_it);
        format!("truncate notes_{};\n", if is_low { "low" } else { "high" })
    }

    /// Displaces a record while its table has no triggers, so that table's grants stay where they were.
    pub fn displace_unseen(&mut self, depth: usize) -> String {
        let mut unmoved = self.state.grants.clone();
        unmoved.retain(|_, grant| grant.depth == Some(depth));
        let sql = self.granted(depth).map(|key| self.displace(key)).unwrap_or_default();
        self.state.grants.extend(unmoved);
        sql
    }

    /// What an operator does after a time of doubt: revoke the grants that have no record, and resume some others.
    pub fn review_grants(&mut self) -> String {
        let mut sql = String::new();
        for (number, grant) in self.state.grants.clone() {
            let is_stray = |key| !self.state.rows.contains_key(&key) || self.state.tenant(key) != grant.tenant;
            if grant.own_record().is_some_and(is_stray) {
                sql += &self.revoke(number);
            } else if grant.is_suspended && self.pick([true, true, false]) {
                self.state.grants.insert(number, Grant { is_suspended: false, ..grant });
                sql += &format!("select rowcast.resume(id) from grant_numbers where number = {number};\n");
            }
        }
        sql
    }
}
