//! Users and shares that come from the application's tables.

use super::*;

const SCHEMA: &str = "
    create table people (id text primary key, home text, delay float not null default 0, age int);
    create table shares (home text, person text, note int);
    create table notes (id int primary key, home text, author text, body text);
    insert into people values ('bob', 't1'), ('kim', 't2');
    insert into notes values (1, 't1', ''), (2, 't2', ''), (3, 't1', 'bob');
    insert into shares values ('t1', 'bob', 1), ('t2', 'kim', 2)";
const RULES: &str = r#"
    resources.note = { table = 'notes', plural = 'notes', tenant = 'home', owner = 'author' }
    [directory]
    users = "select home as tenant, id from people"
    grants = "select home as tenant, 'users/' || person as subject, 'note/' || note as target from shares"
    watch = [{ table = 'people', tenant = 'home' }, { table = 'shares', tenant = 'home' }]"#;
const TOKEN: &str =
    "select secret, rowcast.allow('t1', 'tokens/' || id, '*') from rowcast.create_token('t1', 'bob', 'script')";

async fn listed(rules: &str) -> (Site, Gateway) {
    let world = World::new(SCHEMA, rules).await;
    let gateway = world.serve().await;
    (Site { session: world.session().await, world }, gateway)
}

#[tokio::test]
async fn a_token_does_not_revive_for_the_next_person_with_its_users_id() {
    let (leave, join) = ("delete from people where id = 'bob'", "insert into people values ('bob', 't1')");
    let at_once = format!("{leave}; {join}");
    for (limits, steps, is_frozen) in [
        ("", &[leave, join][..], false),
        ("", &[leave, join], true),
        ("", &[&at_once], false),
        ("", &["update people set id = 'rob' where id = 'bob'", join], true),
        ("", &["truncate people", join], true),
        ("tuning.rewind_bytes = 1", &[leave, join], true),
    ] {
        let (site, gateway) = listed(&format!("{limits}\n{RULES}")).await;
        let token = site.session.sql(TOKEN).await;
        assert_eq!(gateway.get("/api/aep/notes/3", &token).await.status, 200);
        if is_frozen {
            site.run_frozen(&gateway, steps).await;
        } else {
            site.run(steps).await;
        }
        for _ in 0..2 {
            let status = gateway.get("/api/aep/notes/3", &token).await.status;
            assert!([401, 404].contains(&status), "{status} after {steps:?} {limits}");
            site.settle().await;
        }
        assert_eq!(gateway.get("/api/aep/notes/3", &jwt("t1", "bob")).await.status, 200);
    }
}

#[tokio::test]
async fn a_table_that_is_rewritten_while_it_is_listed_loses_no_one() {
    let (site, gateway) = listed(RULES).await;
    let token = site.session.sql(TOKEN).await;
    site.settle().await;
    let (mut bob, migration) = (gateway.stream(&token, "").await, site.world.session().await);
    let waiting = "select count(*) > 0 from pg_locks where relation = 'people'::regclass and not granted";
    for rewrite in ["alter age type bigint", "add uid uuid default gen_random_uuid()"] {
        migration.sql(&format!("begin; alter table people {rewrite}")).await;
        site.run(&["insert into shares values ('t1', 'other', 1)"]).await;
        eventually("the sequencer waits for the table", async || site.session.sql(waiting).await == "t").await;
        migration.sql("commit").await;
        site.settle().await;
        site.run(&["update notes set body = gen_random_uuid() where id = 1"]).await;
        assert_eq!(site.heard(&mut bob, "bob").await, ["updated notes/1"], "{rewrite}");
        assert_eq!(gateway.get("/api/aep/notes/1", &token).await.status, 200, "{rewrite}");
    }
}

#[tokio::test]
async fn a_moment_that_cannot_be_rebuilt_resets_its_tenant_alone() {
    let story = [
        "delete from shares where person = 'bob'",
        "update notes set body = 'not for bob' where id < 3",
        "update notes set body = '' where id < 3",
        "insert into shares values ('t1', 'bob', 1)",
    ];
    let (exact, reset) = (&["access.changed note"; 2][..], &["stream.reset bulk_change"][..]);
    for (limits, expected) in [
        ("batch_bytes = 1", exact),
        ("rewind_bytes = 1", reset),
        ("rewind_milliseconds = 0", reset),
        ("batch_bytes = 1, rewind_bytes = 1", reset),
    ] {
        let (site, gateway) = listed(&format!("tuning = {{ {limits} }}\n{RULES}")).await;
        let (mut bob, mut kim) = (listen(&gateway, "bob").await, listen(&gateway, "kim").await);
        site.run_frozen(&gateway, &story).await;
        assert_eq!(site.heard(&mut bob, "bob").await, expected, "{limits}");
        assert_eq!(site.heard(&mut kim, "kim").await, ["updated notes/2"; 2], "{limits}");
        assert_eq!(site.stored().await, "allow 1, deny", "{limits}");
    }
}

#[tokio::test]
async fn a_query_that_times_out_denies_until_it_recovers_and_costs_no_token() {
    let slow = RULES.replace("id from people", "id from people where pg_sleep(delay) is not null");
    let (site, gateway) = listed(&format!("tuning.directory_milliseconds = 500\n{slow}")).await;
    let token = site.session.sql(TOKEN).await;
    site.run(&["update people set delay = 20 where id = 'bob'; delete from shares where person = 'bob'"]).await;
    site.settle().await;
    assert_ne!(gateway.get("/api/aep/notes/1", &token).await.status, 200);
    assert_eq!(gateway.get("/api/aep/notes/2", &jwt("t2", "kim")).await.status, 200);
    assert_contains(&site.command("doctor").await.unwrap_err(), "timeout");
    site.run(&["update people set delay = 0"]).await;
    assert_eq!(gateway.get("/api/aep/notes/3", &token).await.status, 200);
    assert_eq!(gateway.get("/api/aep/notes/1", &token).await.status, 404);
}

#[tokio::test]
async fn an_id_given_out_again_at_once_ends_its_tokens_whichever_way_it_is_unique() {
    for key in [
        "alter table people add primary key (home, id)",
        "alter table people add number serial primary key, add unique (id)",
    ] {
        let world =
            World::new(&format!("{SCHEMA}; alter table people drop constraint people_pkey; {key}"), RULES).await;
        let (gateway, token) = (world.serve().await, world.sql(TOKEN).await);
        world.sql("delete from people where id = 'kim'; update people set age = 1").await;
        if key.contains("home") {
            world.sql("insert into people values ('bob', 't2'); delete from people where home = 't2'").await;
        }
        assert_eq!(gateway.get("/api/aep/notes/3", &token).await.status, 200, "{key}");
        world.sql("delete from people; insert into people values ('bob', 't1')").await;
        assert_eq!(gateway.get("/api/aep/notes/3", &token).await.status, 401, "{key}");
    }
}

#[tokio::test]
async fn a_renamed_enum_label_reruns_the_queries() {
    let schema =
        format!("{SCHEMA}; create type role as enum ('admin'); alter table people add role role default 'admin'");
    let world =
        World::new(&schema, &RULES.replace("id from people", "id, role::text = 'admin' as superuser from people"))
            .await;
    world.sql("insert into notes values (4, 't1', 'ann')").await;
    let gateway = world.serve().await;
    assert_eq!(status(&gateway, "bob", "notes/4").await, 200);
    world.sql("alter type role rename value 'admin' to 'former'").await;
    eventually("bob is no superuser", async || status(&gateway, "bob", "notes/4").await == 404).await;
}
