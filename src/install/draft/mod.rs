//! `init`: a first draft of the file's rules, guessed from a database. It grants nothing.

mod names;
mod survey;

use anyhow::Result;
use tokio_postgres::Client;

use self::survey::{Skipped, Table};
use super::shape::{Attribute, ForeignKey};
use crate::db::identifier;
use crate::model::{Map, Set, Text};

/// The tenant of a database that shows no sign of having several.
const ONLY_TENANT: &str = "default";

pub struct Draft {
    pub rules: String,
    pub resources: usize,
    pub skipped: Vec<Skipped>,
}

enum Placement<'a> {
    Column(&'a Text),
    Parent(&'a Table, &'a Text),
    OnlyTenant,
}

struct Guesses<'a> {
    tables: &'a [Table],
    people: Option<&'a Table>,
    /// By table OID, as are the names: singular and plural.
    placements: Map<u32, Placement<'a>>,
    names: Map<u32, (String, String)>,
}

pub async fn draft(client: &Client) -> Result<Draft> {
    let (tables, mut skipped) = survey::tables(client).await?;
    let guesses = Guesses::new(&tables);
    let mut rules = guesses.directory();
    for table in &tables {
        match guesses.placements.get(&table.shape.oid) {
            Some(placement) => rules += &guesses.resource(table, placement),
            None => skipped.push((table.spelt.clone(), "no column or foreign key leads to a tenant".into())),
        }
    }
    rules += "\n# There are no grants, so a record is read by its owner alone. To share a resource within each tenant:\n#\n\
              # [[grants]]\n# subject = \"everyone\"\n# target = \"RESOURCE\"\n";
    for (table, reason) in &skipped {
        rules += &format!(
            "\n# Skipped {}: {}.",
            table.replace(char::is_control, " "),
            reason.replace(char::is_control, " ")
        );
    }
    Ok(Draft { rules: rules + "\n", resources: guesses.placements.len(), skipped })
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", "))
}

impl<'a> Guesses<'a> {
    fn new(tables: &'a [Table]) -> Self {
        let named = |name: &&str| {
            tables.iter().find(|table| table.key.len() == 1 && names::words(&table.name).join("_") == *name)
        };
        let people = names::PEOPLE.iter().find_map(named);
        let mut guesses = Self { tables, people, placements: Map::default(), names: Map::default() };
        guesses.place();
        let mut taken = Set::from_iter(["stream".to_owned()]);
        for table in tables {
            let slug = names::slug(&table.name);
            let mut options = (1..).map(|n| if n == 1 { slug.clone() } else { format!("{slug}-{n}") });
            let plural = options.find(|plural| taken.insert(names::singular(plural))).unwrap_or_default();
            guesses.names.insert(table.shape.oid, (names::singular(&plural), plural));
        }
        guesses
    }

    fn place(&mut self) {
        let users_of = |name: &&&str| self.tables.iter().filter(|table| table.first_of(&[name]).is_some()).count();
        let tenant = names::TENANTS.iter().rev().max_by_key(users_of).filter(|name| users_of(name) > 0);
        for table in self.tables {
            let Some(column) = tenant.and_then(|name| table.first_of(&[name])) else { continue };
            self.placements.insert(table.shape.oid, Placement::Column(column));
            // The table of tenants is in each tenant by its own key.
            for (_, above) in self.references(table).filter(|(key, _)| key.column == *column) {
                self.placements.entry(above.shape.oid).or_insert(Placement::Column(&above.key[0]));
            }
        }
        // A person is a parent only where nothing else leads to a tenant.
        while let Some((table, placement)) = self.child(false).or_else(|| match tenant {
            Some(_) => self.child(true),
            None => {
                Some((self.unplaced().min_by_key(|table| self.parents(table, false).count())?, Placement::OnlyTenant))
            }
        }) {
            self.placements.insert(table.shape.oid, placement);
        }
    }

    fn unplaced(&self) -> impl Iterator<Item = &'a Table> {
        self.tables.iter().filter(|table| !self.placements.contains_key(&table.shape.oid))
    }

    /// A table that can be placed under one that has been.
    fn child(&self, through_people: bool) -> Option<(&'a Table, Placement<'a>)> {
        self.unplaced().find_map(|table| {
            let mut parents = self.parents(table, through_people);
            let (key, above) = parents.find(|(_, above)| self.placements.contains_key(&above.shape.oid))?;
            Some((table, Placement::Parent(above, &key.column)))
        })
    }

    fn parents(&self, table: &'a Table, through_people: bool) -> impl Iterator<Item = (&'a ForeignKey, &'a Table)> {
        self.references(table).filter(move |(key, above)| {
            table.column(&key.column).is_some_and(|column| !column.nullable)
                && above.shape.oid != table.shape.oid
                && (through_people || !self.is_people(above))
        })
    }

    /// Its foreign keys to other tables' whole keys.
    fn references(&self, table: &'a Table) -> impl Iterator<Item = (&'a ForeignKey, &'a Table)> + use<'a> {
        let tables = self.tables;
        table.foreign_keys.iter().filter_map(move |key| {
            Some((key, tables.iter().find(|other| other.shape.oid == key.table && other.key == [key.to.clone()])?))
        })
    }

    fn is_people(&self, table: &Table) -> bool {
        self.people.is_some_and(|people| people.shape.oid == table.shape.oid)
    }

    fn directory(&self) -> String {
        let (people, tenant, watched) = match self.people.map(|table| (table, self.placements.get(&table.shape.oid))) {
            Some((table, Some(Placement::Column(name)))) => {
                (table, identifier(name), format!(", tenant = {}", quoted(name)))
            }
            Some((table, Some(Placement::OnlyTenant))) => (table, format!("'{ONLY_TENANT}'"), String::new()),
            _ => {
                return "\n# No table looks like each tenant's users. Add a [directory], or call rowcast.put_user.\n"
                    .into();
            }
        };
        let name = people.first_of(&names::DISPLAY_NAMES).map(|name| format!(", {} as display_name", identifier(name)));
        let id = identifier(&people.key[0]);
        let sql = format!("select {tenant} as tenant, {id} as id{} from {}", name.unwrap_or_default(), people.spelt);
        format!(
            "\n[directory]\nusers = {}  # guess\nwatch = [{{ table = {}{watched} }}]\n",
            quoted(&sql),
            quoted(&people.spelt)
        )
    }

    fn resource(&self, table: &'a Table, placement: &Placement<'_>) -> String {
        let (name, plural) = &self.names[&table.shape.oid];
        let mut lines =
            vec![format!("\n[resources.{name}]\ntable = {}\nplural = {}", quoted(&table.spelt), quoted(plural))];
        lines.extend((!table.has_primary_key).then(|| format!("key = {}  # guess: a unique index", list(&table.key))));
        lines.push(match placement {
            Placement::Column(column) => format!("tenant = {}  # guess", quoted(column)),
            Placement::OnlyTenant => format!("tenant_id = \"{ONLY_TENANT}\"  # guess: no column looks like a tenant"),
            Placement::Parent(above, column) => format!(
                "parent = {{ resource = {}, column = {} }}  # guess: a foreign key",
                quoted(&self.names[&above.shape.oid].0),
                quoted(column)
            ),
        });
        let by_reference =
            || self.references(table).find(|(_, above)| self.is_people(above)).map(|(key, _)| &key.column);
        let owner = if self.is_people(table) { Some(&table.key[0]) } else { table.first_of(&names::OWNERS) };
        // Someone that a row merely mentions, such as its assignee, is offered and not assumed.
        match (owner, by_reference()) {
            _ if matches!(placement, Placement::Parent(..)) => {}
            (Some(owner), _) => lines.push(format!("owner = {}  # guess", quoted(owner))),
            (None, Some(mention)) => {
                lines.push(format!("# owner = {}", quoted(&mention.replace(char::is_control, " "))))
            }
            (None, None) => {}
        }
        let deleted =
            table.first_of(&["deleted_at"]).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        lines.extend(deleted.map(|column| format!("deleted_when = \"{column} != null\"  # guess")));

        let is_secret = |column: &&Attribute| {
            (names::looks_secret(&column.name) || column.base_type == "bytea") && !table.key.contains(&column.name)
        };
        let (secret, shown): (Vec<&Attribute>, Vec<&Attribute>) = table.shape.columns.iter().partition(is_secret);
        lines.push(format!("columns = {}", list(shown.iter().map(|column| &column.name))));
        let left_out = list(secret.iter().map(|column| column.name.replace(char::is_control, " ")));
        lines.extend((!secret.is_empty()).then(|| format!("# guess: left out, as secret or binary: {left_out}")));
        let clashing =
            shown.iter().filter(|column| column.name == "path" || (column.name == "id" && table.key != ["id"]));
        let renames: Vec<String> = clashing.map(|column| format!("{0} = \"row_{0}\"", column.name)).collect();
        lines.extend((!renames.is_empty()).then(|| format!("rename = {{ {} }}", renames.join(", "))));
        lines.join("\n") + "\n"
    }
}
