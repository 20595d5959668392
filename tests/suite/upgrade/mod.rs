//! From one version of Rowcast's own schema to the next.

use nix::sys::signal::Signal;

use crate::support::*;

const ACCESS: &str = "
    select rowcast.put_user('t', name, display_name => upper(name)) from unnest('{ann,bob,eve,old}'::text[]) name;
    select rowcast.add_member('t', 'team', 'bob'), rowcast.end_sessions('t', 'old');
    insert into notes select n, 't', 'ann' from generate_series(1, 4) n;
    insert into parts values (1, 't', 'ann');
    select rowcast.allow('t', 'users/eve', '*');
    select rowcast.allow('t', 'groups/team', target), rowcast.deny('t', 'users/eve', target)
    from unnest('{note/1,note/2,note/3,part/1}'::text[]) target";

/// What a gateway of version 1 leaves once it has sequenced everything.
const SEQUENCED: &str = "
    insert into rowcast.batches select 1, pg_current_snapshot(), cluster, outbox from rowcast.latest_batch;
    insert into rowcast.log (tenant, last_sequence, batch, page) values ('t', 1, 1, '\\x0100');
    insert into rowcast.epoch default values returning replace(id, '-', '')";

const UNDRAINED: [&str; 7] = [
    "delete from notes where id = 1",
    r#"insert into notes values (1, 't', 'ann', '{"nul": "\u0000"}')"#,
    r#"update notes set id = 7, meta = '"\u0000"' where id = 2"#,
    "update parts set id = 11",
    "delete from notes where id = 4; insert into notes values (4, 't', 'ann')",
    "select rowcast.allow('t', 'groups/team', 'note/4')",
    "insert into people values ('new', 't'); update shares set person = 'new' where note = 4",
];

/// As the release of version 1 installed it. Its directory lists dan, with shares of notes 3 and 4.
async fn version_1() -> World {
    let people = "insert into people values ('dan', 't'); insert into shares values ('t', 'dan', 3), ('t', 'dan', 4)";
    let world = World::bare(&CLUSTER, &format!("{}{people}", include_str!("schema.sql"))).await;
    let mut script =
        include_str!("version_1.sql").replace("{migration}", include_str!("../../../migrations/0001_schema.sql"));
    for table in ["notes", "parts"] {
        script = script.replace(&format!("{{{table}}}"), &world.sql(&format!("select '{table}'::regclass::oid")).await);
    }
    world.sql(&script).await;
    world.sql(ACCESS).await;
    world.configure(include_str!("rowcast.toml"));
    world
}

async fn team_and_eves_grants(world: &World) -> String {
    let sql = "select string_agg(concat(effect, ' ', resource, record, case when is_suspended then '?' end), ', '
                   order by effect, resource, record)
               from rowcast.live_grants where record is not null and not is_listed";
    world.settle().await.sql(sql).await
}

#[tokio::test]
async fn version_1_upgrades_whole_with_its_undrained_outbox() {
    let world = version_1().await;
    let token = "select secret, rowcast.allow('t', 'tokens/' || id, 'note') from rowcast.create_token('t', $USER, 'x')";
    let bobs_token = world.sql(&token.replace("$USER", "'bob'")).await;
    let dans_token = world.sql(&token.replace("$USER", "'dan'")).await;
    let key = world.sql("select secret from rowcast.create_service_key('backend')").await;
    let epoch = world.sql(SEQUENCED).await;
    for sql in UNDRAINED {
        world.sql(sql).await;
    }
    assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), "rowcast migrate");
    assert_contains(&world.rowcast(&["migrate"]).await.unwrap(), "installed version 2 of the rowcast schema");
    let gateway = world.serve().await;

    // Version 1 wrote a move between partitions as it wrote a MERGE, so that allow is in doubt.
    let grants = "allow note3, allow note4, allow note7, allow part11?, deny note3, deny note7, deny part11";
    assert_eq!(team_and_eves_grants(&world).await, grants);
    for (token, readable) in [
        (jwt("t", "ann"), "notes/1 notes/3 notes/4 notes/7 parts/11"),
        (jwt("t", "bob"), "notes/3 notes/4 notes/7"),
        (bobs_token, "notes/3 notes/4 notes/7"),
        (jwt("t", "eve"), "notes/1 notes/4"),
        (dans_token, "notes/3"),
        (jwt("t", "new"), "notes/4"),
    ] {
        for path in ["notes/1", "notes/3", "notes/4", "notes/7", "parts/11"] {
            let status = gateway.get(&format!("/api/aep/{path}"), &token).await.status;
            assert_eq!(status, if readable.contains(path) { 200 } else { 404 }, "{path} among {readable}");
        }
    }
    assert_eq!(gateway.get("/api/aep/notes", &jwt_from_before("old")).await.status, 401);
    assert_eq!(gateway.get("/api/tenants/t/users/ann", &key).await.json["display_name"], "ANN");

    for cursor in [format!("{epoch}.0"), format!("{epoch}.1")] {
        assert!(!gateway.resume(&jwt("t", "bob"), &cursor).await.resumed());
    }
    let mut bob = gateway.stream(&jwt("t", "bob"), "").await;
    world.sql("update notes set meta = '1' where id in (1, 7); update parts set author = 'eve'").await;
    assert_eq!(bob.heard(&world, "t").await, ["updated notes/7"]);
    assert_contains(&world.rowcast(&["migrate"]).await.unwrap(), "nothing changed");
    assert_contains(&world.rowcast(&["doctor"]).await.unwrap(), "1 allow(s) on records of part are suspended");
}

fn jwt_from_before(user: &str) -> String {
    sign(json!({"tenant": "t", "sub": user, "iat": now() - 3600, "exp": now() + 3600}))
}

#[tokio::test]
async fn what_version_1_did_not_watch_is_suspended_by_the_upgrade() {
    let suspended =
        "allow note1?, allow note2?, allow note3?, allow part1, deny note1, deny note2, deny note3, deny part1";
    for damage in
        ["alter table notes disable trigger user", "drop table notes; create table notes (like parts including all)"]
    {
        let world = version_1().await;
        world.sql(SEQUENCED).await;
        world.sql(damage).await;
        world.rowcast(&["migrate"]).await.unwrap();
        let _gateway = world.serve().await;
        assert_eq!(team_and_eves_grants(&world).await, suspended, "{damage}");
    }
}

#[tokio::test]
async fn an_upgraded_schema_is_the_same_as_a_new_one() {
    let (upgraded, new) = (version_1().await, World::bare(&CLUSTER, include_str!("schema.sql")).await);
    let objects = "
        select oid::regprocedure::text from pg_proc where pronamespace = 'rowcast'::regnamespace
        union all select concat_ws(' ', table_name, column_name, data_type, column_default)
        from information_schema.columns where table_schema = 'rowcast'
        union all select indexdef from pg_indexes where schemaname = 'rowcast'
        union all select concat_ws(' ', tgrelid::regclass, tgname, tgenabled) from pg_trigger where not tgisinternal
        order by 1";
    let mut schemas = Vec::new();
    for world in [upgraded, new] {
        world.migrate(include_str!("rowcast.toml")).await;
        schemas.push(world.session().await.attempt(objects).await.unwrap());
    }
    for (one, other) in [(0, 1), (1, 0)] {
        let extra: Vec<_> = schemas[one].iter().filter(|object| !schemas[other].contains(object)).collect();
        assert!(extra.is_empty(), "only in schema {one}: {extra:?}");
    }
}

#[tokio::test]
async fn version_1s_statements_fail_even_where_they_were_prepared() {
    let statements = [
        "select s.xid from (select position from rowcast.latest_batch) b, rowcast.outbox_since(b.position) s,
             lateral (select old, new from rowcast.outbox where xid = s.xid) o",
        "select b.number, b.outbox = 'rowcast.outbox'::regclass from rowcast.latest_batch b",
        "insert into rowcast.batches select number + 1, pg_current_snapshot(), cluster, outbox from rowcast.latest_batch",
        "select rowcast.clean_up(60::float8)",
    ];
    let world = version_1().await;
    let session = world.session().await;
    for (n, statement) in statements.iter().enumerate() {
        session.sql(&format!("prepare old{n} as {statement}; execute old{n}")).await;
    }
    world.rowcast(&["migrate"]).await.unwrap();
    for (n, statement) in statements.iter().enumerate() {
        assert!(session.attempt(&format!("execute old{n}")).await.is_err(), "{statement}");
    }
}

#[tokio::test]
async fn gateways_exit_and_sequence_nothing_once_the_schema_has_moved_on() {
    let world = World::household("").await;
    let gateways = [world.serve().await, world.serve().await];
    let session = world.session().await;
    session
        .sql("insert into rowcast.migrations values (3); update groceries set name = 'x'; notify rowcast_outbox")
        .await;
    for mut gateway in gateways {
        // A running process ignores this signal, so it only waits for the exit.
        assert_eq!(gateway.stop(Signal::SIGCONT).await.code(), Some(1));
        eventually("it says why", async || gateway.log().contains("another version of Rowcast")).await;
    }
    assert_ne!(session.sql("select waiting from rowcast.backlog()").await, "0");
    assert_contains(&world.rowcast(&["migrate"]).await.unwrap_err(), "a newer Rowcast");
    assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), "Rowcast");
}
