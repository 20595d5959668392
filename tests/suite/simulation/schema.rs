//! The application's tables, and the file that serves them.

use super::model::RESOURCES;

pub const RULES: &str = "
    resources.list = { table = 'lists', plural = 'lists', tenant = 'tenant', owner = 'owner', hidden = ['flag'] }
    resources.item = { table = 'items', plural = 'items', parent = { resource = 'list', column = 'parent' }, hidden = ['flag'] }
    resources.note = { table = 'notes', plural = 'notes', parent = { resource = 'item', column = 'parent' }, inherit = false, owner = 'owner', hidden = ['flag'] }";

/// The model's numbers for grants, since their ids are random.
pub const GRANT_NUMBERS: &str = "create table grant_numbers (number int primary key, id text)";

/// Ids below this are in a partitioned table's `_low` partition.
pub const FIRST_HIGH_ID: u32 = 4;

pub fn table(depth: usize) -> String {
    format!("{}s", RESOURCES[depth])
}

/// The column that says where a record belongs.
pub fn placement(depth: usize) -> &'static str {
    if depth == 0 { "tenant" } else { "parent" }
}

pub fn create_table(depth: usize, is_partitioned: bool) -> String {
    let name = table(depth);
    let placement = match depth {
        0 => "tenant text".into(),
        _ => format!("parent int references {} on delete cascade on update cascade", table(depth - 1)),
    };
    let create = format!("create table {name} (id int primary key, {placement}, owner text, flag boolean, name int)");
    if !is_partitioned {
        return create;
    }
    format!(
        "{create} partition by range (id);
         create table {name}_low partition of {name} for values from (minvalue) to ({FIRST_HIGH_ID});
         create table {name}_high partition of {name} for values from ({FIRST_HIGH_ID}) to (maxvalue)"
    )
}
