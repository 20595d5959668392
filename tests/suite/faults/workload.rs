//! Writers that note, in the same transaction, each change and who may read it.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowcast::db::Target;
use tokio_util::sync::CancellationToken;

use crate::support::*;

pub const TENANTS: [&str; 2] = ["north", "south"];
/// Only the last one's groups change.
pub const USERS: [&str; 4] = ["a", "b", "c", "drifter"];
pub const WRITERS: usize = 4;

pub const SCHEMA: &str = "
    create table notes (id text primary key, tenant text, writer int, owner text, shared boolean, step bigint);
    create table journal (writer int, step bigint, tenant text, verb text, readers text[], primary key (writer, step));
    create table steps (writer int primary key, step bigint not null default 0)";
pub const RULES: &str = "
    resources.note = { table = 'notes', plural = 'notes', tenant = 'tenant', owner = 'owner' }
    grants = [{ subject = 'everyone', target = 'note', filter = 'shared' }]";
/// A change's `origin` is its writer and its step. No transaction changes a record twice.
pub const SETUP: &str = "
    insert into steps select generate_series(0, 3);
    select rowcast.put_user(t, u) from unnest('{north,south}'::text[]) t, unnest('{a,b,c,drifter}'::text[]) u;
    select rowcast.allow(t, 'groups/' || w, 'note', filter => 'writer == ' || w) from unnest('{north,south}'::text[]) t, generate_series(0, 3) w;
    create function change(w int, t text, dice int) returns void language plpgsql as $$
    declare n bigint; note notes; verb text := 'updated'; key text;
    begin
        update steps set step = step + 1 where writer = w returning step into n;
        key := format('%s-%s-%s', t, w, n % 64);
        perform rowcast.act_as('a', w || '-' || n);
        if dice % 5 = 0 then
            delete from notes where id = key returning * into note;
            verb := 'deleted';
        else
            update notes set step = n where id = key returning * into note;
        end if;
        if not found then
            insert into notes values (key, t, w, (array['a', 'b', 'c'])[dice % 3 + 1], dice % 2 = 0, n) returning * into note;
            verb := 'created';
        end if;
        insert into journal select w, n, t, verb, array(
            select u from unnest('{a,b,c,drifter}'::text[]) u where note.shared or note.owner = u
            or exists (select from rowcast.members where (tenant, user_id, group_id) = (t, u, w::text)));
    end $$";

pub struct Committed {
    pub writer: usize,
    pub step: u64,
    pub tenant: String,
    pub verb: String,
    pub readers: Vec<String>,
}

pub async fn journal(world: &World) -> Vec<Committed> {
    let sql = "select writer, step, tenant, verb, array_to_string(readers, ' ') from journal order by 1, 2";
    let rows = world.session().await.attempt(sql).await.unwrap();
    let read = |row: &Vec<String>| Committed {
        writer: row[0].parse().unwrap(),
        step: row[1].parse().unwrap(),
        tenant: row[2].clone(),
        verb: row[3].clone(),
        readers: row[4].split(' ').map(String::from).collect(),
    };
    rows.iter().map(read).collect()
}

pub async fn write(url: String, writer: usize, seed: u64, is_calm: CancellationToken) {
    let (mut random, target) = (StdRng::seed_from_u64(seed * 100 + writer as u64), Target::parse(&url).unwrap());
    while !is_calm.is_cancelled() {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let Ok(session) = target.connect().await.map(Session) else { continue };
        while !is_calm.is_cancelled() {
            let tenant = TENANTS[random.random_range(0..2)];
            let work = match random.random_range(0..200) {
                0 => format!("select rowcast.add_member('{tenant}', '{writer}', 'drifter')"),
                1 => format!("select rowcast.remove_member('{tenant}', '{writer}', 'drifter')"),
                dice => {
                    format!("select change({writer}, '{tenant}', {dice} + n) from generate_series(0, {}) n", dice % 9)
                }
            };
            let (pause, end) =
                (random.random_range(0..20), if random.random_bool(0.1) { "rollback" } else { "commit" });
            if session.attempt(&format!("begin; {work}; select pg_sleep({pause} / 1000.0); {end}")).await.is_err() {
                break;
            }
        }
    }
}
