//! The guesses, written as TOML.

use super::guess::{Guesses, Name, Placement};
use super::names;
use super::tables::{Skipped, Table};
use crate::db::identifier;
use crate::schema::shape::Attribute;

/// The tenant of a database that shows no sign of having several.
const ONLY_TENANT: &str = "default";

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", "))
}

/// A line break in a name must not end the comment that holds it.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn directory(guesses: &Guesses<'_>) -> String {
    let (users, tenant, watched) = match guesses.user_table.map(|table| (table, guesses.placement(table))) {
        Some((table, Some(Placement::Column(name)))) => {
            (table, identifier(name), format!(", tenant = {}", quoted(name)))
        }
        Some((table, Some(Placement::OnlyTenant))) => (table, format!("'{ONLY_TENANT}'"), String::new()),
        _ => {
            return "\n# No table looks like each tenant's users. Add a [directory], or call rowcast.put_user.\n"
                .into();
        }
    };
    let name =
        users.find_column(&names::DISPLAY_NAME_COLUMNS).map(|name| format!(", {} as display_name", identifier(name)));
    let id = identifier(&users.key[0]);
    let sql = format!("select {tenant} as tenant, {id} as id{} from {}", name.unwrap_or_default(), users.sql_name);
    format!(
        "\n[directory]\nusers = {}  # guess\nwatch = [{{ table = {}{watched} }}]\n",
        quoted(&sql),
        quoted(&users.sql_name)
    )
}

pub fn resource<'a>(guesses: &Guesses<'a>, table: &'a Table, placement: &Placement<'_>) -> String {
    let Name { singular, plural } = guesses.name(table);
    let mut lines =
        vec![format!("\n[resources.{singular}]\ntable = {}\nplural = {}", quoted(&table.sql_name), quoted(plural))];
    if !table.has_primary_key {
        lines.push(format!("key = {}  # guess: a unique index", list(&table.key)));
    }
    lines.push(placement_line(guesses, placement));
    if !matches!(placement, Placement::Parent(..))
        && let Some(line) = owner_line(guesses, table)
    {
        lines.push(line);
    }
    if let Some(column) = table.find_column(&["deleted_at"])
        && column.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        lines.push(format!("deleted_when = \"{column} != null\"  # guess"));
    }
    lines.extend(column_lines(table));
    lines.join("\n") + "\n"
}

fn placement_line(guesses: &Guesses<'_>, placement: &Placement<'_>) -> String {
    match placement {
        Placement::Column(column) => format!("tenant = {}  # guess", quoted(column)),
        Placement::OnlyTenant => format!("tenant_id = \"{ONLY_TENANT}\"  # guess: no column looks like a tenant"),
        Placement::Parent(above, column) => format!(
            "parent = {{ resource = {}, column = {} }}  # guess: a foreign key",
            quoted(&guesses.name(above).singular),
            quoted(column)
        ),
    }
}

fn owner_line<'a>(guesses: &Guesses<'a>, table: &'a Table) -> Option<String> {
    let owner =
        if guesses.is_user_table(table) { Some(&table.key[0]) } else { table.find_column(&names::OWNER_COLUMNS) };
    if let Some(owner) = owner {
        return Some(format!("owner = {}  # guess", quoted(owner)));
    }
    // Someone that a row merely mentions, such as its assignee, is offered and not assumed.
    guesses.user_reference(table).map(|column| format!("# owner = {}", quoted(&one_line(column))))
}

fn column_lines(table: &Table) -> Vec<String> {
    let is_secret = |column: &&Attribute| {
        (names::looks_secret(&column.name) || column.base_type == "bytea") && !table.key.contains(&column.name)
    };
    let (secret, shown): (Vec<&Attribute>, Vec<&Attribute>) = table.shape.columns.iter().partition(is_secret);
    let mut lines = vec![format!("columns = {}", list(shown.iter().map(|column| &column.name)))];
    if !secret.is_empty() {
        let left_out = list(secret.iter().map(|column| one_line(&column.name)));
        lines.push(format!("# guess: left out, as secret or binary: {left_out}"));
    }
    // Every record has an `id` and a `path` of Rowcast's own.
    let clashing = shown.iter().filter(|column| column.name == "path" || (column.name == "id" && table.key != ["id"]));
    let renames: Vec<String> = clashing.map(|column| format!("{0} = \"row_{0}\"", column.name)).collect();
    if !renames.is_empty() {
        lines.push(format!("rename = {{ {} }}", renames.join(", ")));
    }
    lines
}

pub fn footer(skipped: &[Skipped]) -> String {
    let mut text = String::from(
        "\n# There are no grants, so a record is read by its owner alone. To share a resource within each tenant:\n#\n\
         # [[grants]]\n# subject = \"everyone\"\n# target = \"RESOURCE\"\n",
    );
    for (table, reason) in skipped {
        text += &format!("\n# Skipped {}: {}.", one_line(table), one_line(reason));
    }
    text + "\n"
}
