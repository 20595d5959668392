//! The model's users, members and grants as an application's own tables, for `[directory]`.

use super::model::{FILTERS, Grant, State};

pub const SCHEMA: &str = "
    create table people (tenant text, id text, is_admin boolean, primary key (tenant, id));
    create table teams (tenant text, team text, person text);
    create table shares (number int primary key, tenant text, subject text, target text, effect text, filter text);
    insert into people select tenant, id, false from unnest('{north,south}'::text[]) tenant, unnest('{a,b,c}'::text[]) id";

pub const RULES: &str = "
    [directory]
    users = 'select tenant, id, is_admin as superuser from people'
    members = 'select tenant, team as group_id, person as user_id from teams'
    grants = 'select tenant, subject, target, effect, filter from shares'
    watch = [{ table = 'people', tenant = 'tenant' }, { table = 'teams' }, { table = 'shares', tenant = 'tenant' }]";

/// The writes that take the tables from one state's access to another's.
pub fn writes(before: &State, after: &State) -> String {
    let mut sql = String::new();
    for (number, _) in before.grants.iter().filter(|(number, grant)| after.grants.get(number) != Some(grant)) {
        sql += &format!("delete from shares where number = {number};\n");
    }
    for (number, grant) in after.grants.iter().filter(|(number, grant)| before.grants.get(number) != Some(grant)) {
        let (Grant { tenant, subject, .. }, target) = (grant, grant.target());
        let effect = if grant.denies { "deny" } else { "allow" };
        let filter = grant.filter.map_or("null".into(), |filter| format!("'{}'", FILTERS[filter]));
        sql += &format!(
            "insert into shares values ({number}, '{tenant}', '{subject}', '{target}', '{effect}', {filter});\n"
        );
    }
    for (tenant, team, person) in before.members.difference(&after.members) {
        sql += &format!("delete from teams where (tenant, team, person) = ('{tenant}', '{team}', '{person}');\n");
    }
    for (tenant, team, person) in after.members.difference(&before.members) {
        sql += &format!("insert into teams values ('{tenant}', '{team}', '{person}');\n");
    }
    for (tenant, id) in before.superusers.symmetric_difference(&after.superusers) {
        sql += &format!("update people set is_admin = not is_admin where (tenant, id) = ('{tenant}', '{id}');\n");
    }
    sql
}
