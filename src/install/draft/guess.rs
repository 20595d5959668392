//! Guesses at each table's place in a tenant, its resource's name, and the table of users.

use super::names;
use super::tables::Table;
use crate::model::{Map, Set, Text};
use crate::schema::shape::ForeignKey;

pub enum Placement<'a> {
    Column(&'a Text),
    /// The parent's table, and the column that refers to it.
    Parent(&'a Table, &'a Text),
    /// The database shows no sign of having several tenants.
    OnlyTenant,
}

pub struct Name {
    pub singular: String,
    pub plural: String,
}

pub struct Guesses<'a> {
    tables: &'a [Table],
    pub user_table: Option<&'a Table>,
    /// By table OID, as are the names.
    placements: Map<u32, Placement<'a>>,
    names: Map<u32, Name>,
}

impl<'a> Guesses<'a> {
    pub fn new(tables: &'a [Table]) -> Self {
        let user_table = names::USER_TABLES.iter().find_map(|name| {
            tables.iter().find(|table| table.key.len() == 1 && names::words(&table.name).join("_") == *name)
        });
        let mut guesses = Self { tables, user_table, placements: Map::default(), names: resource_names(tables) };
        let tenant_column = commonest_tenant_column(tables);
        if let Some(name) = tenant_column {
            guesses.place_by_column(name);
        }
        while let Some((table, placement)) = guesses.next_placement(tenant_column.is_some()) {
            guesses.placements.insert(table.shape.oid, placement);
        }
        guesses
    }

    /// `None` if nothing leads from the table to a tenant.
    pub fn placement(&self, table: &Table) -> Option<&Placement<'a>> {
        self.placements.get(&table.shape.oid)
    }

    pub fn name(&self, table: &Table) -> &Name {
        &self.names[&table.shape.oid]
    }

    /// The first of its columns that refers to a user.
    pub fn user_reference(&self, table: &'a Table) -> Option<&'a Text> {
        self.references(table).find(|(_, above)| self.is_user_table(above)).map(|(key, _)| &key.column)
    }

    fn place_by_column(&mut self, name: &str) {
        for table in self.tables {
            let Some(column) = table.find_column(&[name]) else { continue };
            self.placements.insert(table.shape.oid, Placement::Column(column));
            // The table of tenants is in each tenant by its own key.
            for (_, above) in self.references(table).filter(|(key, _)| key.column == *column) {
                self.placements.entry(above.shape.oid).or_insert(Placement::Column(&above.key[0]));
            }
        }
    }

    fn next_placement(&self, has_tenants: bool) -> Option<(&'a Table, Placement<'a>)> {
        if let Some(child) = self.child(false) {
            return Some(child);
        }
        if has_tenants {
            // A user is a parent only where nothing else leads to a tenant.
            return self.child(true);
        }
        // The table with the fewest parents becomes a root, which also breaks circles.
        let root = self.unplaced().min_by_key(|table| self.parents(table, false).count())?;
        Some((root, Placement::OnlyTenant))
    }

    fn unplaced(&self) -> impl Iterator<Item = &'a Table> {
        self.tables.iter().filter(|table| !self.placements.contains_key(&table.shape.oid))
    }

    /// A table that can be placed under one that has been.
    fn child(&self, allow_user_table: bool) -> Option<(&'a Table, Placement<'a>)> {
        self.unplaced().find_map(|table| {
            let mut parents = self.parents(table, allow_user_table);
            let (key, above) = parents.find(|(_, above)| self.placements.contains_key(&above.shape.oid))?;
            Some((table, Placement::Parent(above, &key.column)))
        })
    }

    fn parents(&self, table: &'a Table, allow_user_table: bool) -> impl Iterator<Item = (&'a ForeignKey, &'a Table)> {
        self.references(table).filter(move |(key, above)| {
            table.column(&key.column).is_some_and(|column| !column.nullable)
                && above.shape.oid != table.shape.oid
                && (allow_user_table || !self.is_user_table(above))
        })
    }

    /// Its foreign keys to other tables' whole keys.
    fn references(&self, table: &'a Table) -> impl Iterator<Item = (&'a ForeignKey, &'a Table)> + use<'a> {
        let tables = self.tables;
        table.foreign_keys.iter().filter_map(move |key| {
            Some((key, tables.iter().find(|other| other.shape.oid == key.table && other.key == [key.to.clone()])?))
        })
    }

    pub fn is_user_table(&self, table: &Table) -> bool {
        self.user_table.is_some_and(|users| users.shape.oid == table.shape.oid)
    }
}

fn commonest_tenant_column(tables: &[Table]) -> Option<&'static str> {
    let count = |name: &&str| tables.iter().filter(|table| table.find_column(&[name]).is_some()).count();
    // Reversed, because a tie goes to the last.
    names::TENANT_COLUMNS.into_iter().rev().max_by_key(count).filter(|name| count(name) > 0)
}

/// A number is added to a name that is taken.
fn resource_names(tables: &[Table]) -> Map<u32, Name> {
    // `stream.` begins the names of the feeds' own events.
    let mut taken = Set::from_iter(["stream".to_owned()]);
    let mut by_oid = Map::default();
    for table in tables {
        let slug = names::slug(&table.name);
        let mut options = (1..).map(|n| if n == 1 { slug.clone() } else { format!("{slug}-{n}") });
        let plural = options.find(|plural| taken.insert(names::singular(plural))).unwrap_or_default();
        by_oid.insert(table.shape.oid, Name { singular: names::singular(&plural), plural });
    }
    by_oid
}
