//! Writes to the directory's watched tables: whose directory each may have changed, and how to undo it.

use std::collections::BTreeMap;

use super::sql;
use crate::model::directory::{Directory, Watch};
use crate::model::order::Position;
use crate::model::row::Row;
use crate::model::{Map, Set, TenantId, UserId};

/// One tenant, or (`None`) all of them.
pub type Scope = Option<TenantId>;

/// One side of a write.
pub struct WatchedImage<'a> {
    /// `None` if it cannot be read.
    pub row: Option<Row>,
    /// `None` unless it is just what a query would make of the row today.
    pub text: Option<&'a str>,
}

#[derive(Clone)]
struct Version {
    /// The position of its transaction, or the number of its cut.
    at: u32,
    table: usize,
    image: String,
    /// 1 if it was added, and -1 if it was taken away.
    count: i32,
}

/// Evidence that the holder of a user's id has gone.
pub struct Departure {
    pub position: Position,
    pub scope: Scope,
    /// `None` if the table was emptied or replaced, so that any user may have.
    pub user: Option<UserId>,
}

pub struct WatchedChanges {
    pub(super) scopes: BTreeMap<Position, Set<Scope>>,
    pub(super) departures: Vec<Departure>,
    pub(super) has_deletes: bool,
    versions: Vec<Version>,
    bytes_left: usize,
    /// Some image is missing, so no earlier state can be rebuilt.
    is_incomplete: bool,
}

/// The same for the part of a backlog that is yet to be sequenced, by cut.
#[derive(Clone, Default)]
pub struct LaterChanges {
    last_cuts: Map<Scope, u32>,
    versions: Vec<Version>,
    /// The last cut of which an image is missing.
    last_incomplete: Option<u32>,
}

impl WatchedChanges {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            scopes: BTreeMap::new(),
            departures: Vec::new(),
            has_deletes: false,
            versions: Vec::new(),
            bytes_left: most_bytes,
            is_incomplete: false,
        }
    }

    pub fn add_truncate(&mut self, watch: &Watch, position: Position) {
        self.scopes.entry(position).or_default().insert(None);
        self.is_incomplete = true;
        if watch.user_key.is_some() {
            self.departures.push(Departure { position, scope: None, user: None });
        }
    }

    pub fn add(
        &mut self,
        table: usize,
        watch: &Watch,
        position: Position,
        old: Option<WatchedImage<'_>>,
        new: Option<WatchedImage<'_>>,
    ) {
        self.has_deletes |= old.is_some();
        if let Some(user) = old.as_ref().and_then(|old| old.user(watch))
            && new.as_ref().is_none_or(|new| new.user(watch).is_some_and(|same| same != user))
        {
            self.departures.push(Departure { position, scope: user.0, user: Some(user.1) });
        }
        for (side, count) in [(old, -1), (new, 1)] {
            let Some(side) = side else { continue };
            self.scopes.entry(position).or_default().extend(side.scope(watch));
            match side.text.filter(|text| !self.is_incomplete && text.len() <= self.bytes_left) {
                Some(image) => {
                    self.bytes_left -= image.len();
                    self.versions.push(Version { at: position, table, image: image.into(), count });
                }
                None => self.is_incomplete = true,
            }
        }
    }

    /// Adds the rest of the backlog as one more transaction, as far as it bears on these changes.
    pub(super) fn append(&mut self, later: &LaterChanges, position: Position) {
        let overtaken = self.scopes.values().flatten().filter(|scope| later.touches(scope));
        let mut overtaken: Set<Scope> = overtaken.cloned().collect();
        if overtaken.remove(&None) {
            overtaken.extend(later.last_cuts.keys().cloned());
        }
        if !overtaken.is_empty() {
            self.scopes.insert(position, overtaken);
        }
        self.is_incomplete |= later.last_incomplete.is_some();
        if !self.is_incomplete {
            self.versions.extend(later.versions.iter().map(|version| Version { at: position, ..version.clone() }));
        }
    }

    /// The transactions whose outcome a later one may have overwritten, in order.
    pub(super) fn overtaken(&self) -> Vec<Position> {
        let mut later: Set<&Scope> = Set::default();
        let mut positions = Vec::new();
        for (position, scopes) in self.scopes.iter().rev() {
            let is_overtaken = |scope: &Scope| match scope {
                Some(_) => later.contains(scope) || later.contains(&None),
                None => !later.is_empty(),
            };
            if scopes.iter().any(is_overtaken) {
                positions.push(*position);
            }
            later.extend(scopes);
        }
        positions.reverse();
        positions
    }

    /// A `with` clause that shows the watched tables as they stood just before this position, if it can be made.
    pub(super) fn tables_before(&self, directory: &Directory, position: Position) -> Option<String> {
        if self.is_incomplete || !directory.can_rewind || directory.is_unwatched {
            return None;
        }
        Some(sql::stand_ins(directory, |table, watch| {
            let mut added: Map<&str, i32> = Map::default();
            for version in self.versions.iter().filter(|version| version.at >= position && version.table == table) {
                *added.entry(&version.image).or_default() += version.count;
            }
            if added.is_empty() { None } else { Some(sql::table_before(watch, &added)) }
        }))
    }
}

impl WatchedImage<'_> {
    /// `None` for a row whose tenant is null, which is in nobody's directory.
    fn scope(&self, watch: &Watch) -> Option<Scope> {
        match (&self.row, &watch.tenant) {
            (Some(row), Some(column)) if row.get(column).is_some() => Some(Some(row.text(column)?.into())),
            _ => Some(None),
        }
    }

    /// The user whom this row is, in one tenant or in all.
    fn user(&self, watch: &Watch) -> Option<(Scope, UserId)> {
        let row = self.row.as_ref()?;
        let id = row.text(watch.user_key.as_ref()?)?.into();
        match &watch.user_tenant {
            Some(column) => Some((Some(row.text(column)?.into()), id)),
            None => Some((None, id)),
        }
    }
}

impl LaterChanges {
    pub fn add(&mut self, cut: u32, changes: WatchedChanges, most_bytes: usize) {
        self.last_cuts.extend(changes.scopes.into_values().flatten().map(|scope| (scope, cut)));
        self.versions.extend(changes.versions.into_iter().map(|version| Version { at: cut, ..version }));
        if changes.is_incomplete || self.versions.iter().map(|version| version.image.len()).sum::<usize>() > most_bytes
        {
            self.last_incomplete = Some(cut);
            self.versions.clear();
        }
    }

    pub fn forget_through(&mut self, cut: u32) {
        self.last_cuts.retain(|_, last| *last > cut);
        self.versions.retain(|version| version.at > cut);
        self.last_incomplete = self.last_incomplete.filter(|last| *last > cut);
    }

    pub(super) fn touches(&self, scope: &Scope) -> bool {
        match scope {
            Some(_) => self.last_cuts.contains_key(scope) || self.last_cuts.contains_key(&None),
            None => !self.last_cuts.is_empty(),
        }
    }
}
