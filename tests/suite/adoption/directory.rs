//! `[directory]`. The simulation also runs on it.

use nix::sys::signal::Signal;

use crate::support::*;

const SCHEMA: &str = "
    create table people (id text primary key, home int, divisor int not null default 1);
    create table shares (home int, person text, note text, effect text);
    create table notes (id int primary key, home int, body text);
    create index on people (home);
    create index on shares (home);
    insert into people values ('sam', 1), ('kim', 2);
    insert into notes values (1, 1, ''), (2, 2, '');
    insert into shares values (1, 'sam', '1'), (2, 'kim', '2')";

const RULES: &str = r#"
    resources.note = { table = 'notes', plural = 'notes', tenant = 'home' }
    [directory]
    users = "select home as tenant, id, 1 / divisor as one from people; "
    grants = "select home as tenant, 'users/' || person as subject, 'note/' || note as target, effect from shares -- all"
    watch = [{ table = 'people', tenant = 'home' }, { table = 'shares', tenant = 'home' }]"#;

const UNSHARE: &str = "delete from shares where person = 'sam'";
const SHARE: &str = "insert into shares values (1, 'sam', '1')";

async fn status(gateway: &Gateway, tenant: &str, user: &str) -> u16 {
    gateway.get(&format!("/api/aep/notes/{tenant}"), &jwt(tenant, user)).await.status
}

/// The frozen gateway finds all these transactions in one batch.
async fn in_one_batch(world: &World, gateway: &Gateway, transactions: &[&str]) {
    gateway.signal(Signal::SIGSTOP);
    for sql in transactions {
        world.sql(sql).await;
    }
    gateway.signal(Signal::SIGCONT);
}

#[tokio::test]
async fn the_very_next_request_is_judged_by_the_change() {
    let world = World::new(SCHEMA, &format!("capture.notify = false\n{RULES}")).await;
    let (gateway, session) = (world.serve().await, world.session().await);
    for round in 0..15 {
        session.sql(UNSHARE).await;
        assert_eq!(status(&gateway, "1", "sam").await, 404);
        session.sql(SHARE).await;
        assert_eq!(gateway.get("/api/aep/notes", &jwt("1", "sam")).await.json["results"][0]["id"], "1");
        let newcomer = jwt("1", &format!("new{round}"));
        session.sql(&format!("insert into people values ('new{round}', 1)")).await;
        let path = ["/api/aep/notes", &format!("/api/tenants/1/users/new{round}")][round % 2].to_owned();
        assert_eq!(gateway.get(&path, &newcomer).await.status, 200);
        session.sql(&format!("delete from people where id = 'new{round}'")).await;
        assert_eq!(gateway.get("/api/events", &newcomer).await.outcome(), "401 unknown_user");
    }
}

#[tokio::test]
async fn a_change_between_an_unshare_and_a_share_never_arrives() {
    let exact = ["access.changed note", "access.changed note", "updated notes/1"];
    for (table, expected) in [("shares", &exact[..]), ("public.shares", &["stream.reset bulk_change"])] {
        let world = World::new(SCHEMA, &RULES.replace("from shares", &format!("from {table}"))).await;
        let gateway = world.serve().await;
        let (mut sam, mut kim) =
            (gateway.stream(&jwt("1", "sam"), "").await, gateway.stream(&jwt("2", "kim"), "").await);
        let story = [
            UNSHARE,
            "update notes set body = 'secret'",
            "update notes set body = ''",
            SHARE,
            "update notes set body = 'fine'",
        ];
        in_one_batch(&world, &gateway, &story).await;
        let events = sam.drain(&world, "1").await;
        assert_eq!(summary(&events), expected);
        assert!(events.iter().all(|event| !event.raw.contains("secret")));
        assert_eq!(kim.heard(&world, "2").await, ["updated notes/2"; 3]);
    }
}

#[tokio::test]
async fn nothing_written_while_unshared_is_seen_by_racing_streams_or_requests() {
    let world = World::new(SCHEMA, RULES).await;
    let (gateway, is_done) = (world.serve().await, std::cell::Cell::new(false));
    let trial = async |home: &str, user: &str| {
        let (token, session) = (jwt(home, user), world.session().await);
        let mut stream = gateway.stream(&token, "").await;
        let write = async {
            for round in 0..60 {
                let set = |body: &str| format!("update notes set body = '{body} {round}' where home = {home}");
                let share = format!("insert into shares values ({home}, '{user}', '{home}')");
                for sql in [
                    &format!("delete from shares where home = {home}"),
                    &set("secret"),
                    &set("blank"),
                    &share,
                    &set("open"),
                ] {
                    session.sql(sql).await;
                    tokio::time::sleep(std::time::Duration::from_millis(round % 4 * 3)).await;
                }
            }
            is_done.set(true);
        };
        let read = async {
            while !is_done.get() {
                for path in [&format!("/api/aep/notes/{home}"), "/api/aep/notes"] {
                    let reply = gateway.get(path, &token).await;
                    assert!([200, 404].contains(&reply.status) && !reply.text.contains("secret"), "{reply:?}");
                }
            }
        };
        tokio::join!(write, read);
        let events = stream.drain(&world, home).await;
        assert!(events.iter().all(|event| !event.raw.contains("secret") && !event.raw.contains("blank")));
        assert!(events.iter().any(|event| event.raw.contains("open") || event.name == "stream.reset"));
    };
    tokio::join!(trial("1", "sam"), trial("2", "kim"));
}

#[tokio::test]
async fn a_repeated_row_of_a_keyless_table_is_wound_back_alone() {
    let deny = "insert into shares values (1, 'sam', '1', 'deny')";
    let world = World::new(&format!("{SCHEMA}; {deny}"), RULES).await;
    let gateway = world.serve().await;
    let mut sam = gateway.stream(&jwt("1", "sam"), "").await;
    in_one_batch(&world, &gateway, &[SHARE, "update notes set body = 'secret'", deny]).await;
    assert_eq!(sam.heard(&world, "1").await, NOTHING);
}

#[tokio::test]
async fn a_revocation_wins_against_a_write_that_began_earlier() {
    let world = World::new(SCHEMA, RULES).await;
    let (gateway, slow) = (world.serve().await, world.session().await);
    let mut sam = gateway.stream(&jwt("1", "sam"), "").await;
    gateway.signal(Signal::SIGSTOP);
    slow.sql("begin; update notes set body = 'secret'").await;
    world.sql(UNSHARE).await;
    slow.sql("commit").await;
    gateway.signal(Signal::SIGCONT);
    assert_eq!(sam.heard(&world, "1").await, ["access.changed note"]);
}

#[tokio::test]
async fn a_query_that_fails_denies_until_it_works_again() {
    let world = World::new(&format!("{SCHEMA}; create table other ()"), RULES).await;
    world.sql("select rowcast.put_user('1', 'guest'), rowcast.allow('1', 'users/guest', '*')").await;
    let gateway = world.serve().await;
    let all = async || {
        [status(&gateway, "1", "sam").await, status(&gateway, "1", "guest").await, status(&gateway, "2", "kim").await]
    };
    for (fault, cure, kim) in [
        ("update people set divisor = home - 1", "update people set divisor = 1", 200),
        (
            "update people set divisor = home - 1; truncate shares; insert into shares values (1, 'sam', '1'), (2, 'kim', '2')",
            "update people set divisor = 1",
            200,
        ),
        ("alter table shares rename person to who", "alter table shares rename who to person", 401),
        ("alter table shares disable trigger user", "", 401),
    ] {
        let mut sam = gateway.stream(&jwt("1", "sam"), "").await;
        world.sql(fault).await;
        assert_eq!(sam.next().await.summary(), "stream.closed user_removed", "{fault}");
        assert_eq!(all().await, [401, 404, kim], "{fault}");
        assert_ne!(world.sql("select directory_fault from rowcast.observed").await, "");
        world.sql(cure).await;
        world.rowcast(&["migrate"]).await.unwrap();
        eventually("the directory works again", async || all().await == [200; 3]).await;
    }
    assert_eq!(world.sql("select directory_fault from rowcast.observed").await, "");
}

#[tokio::test]
async fn a_change_in_one_of_many_tenants_runs_that_tenants_query_alone() {
    let many = "create sequence rows_read; insert into people select n, n from generate_series(3, 10000) n; analyze;
                create function count_row() returns int language plpgsql stable as 'begin perform nextval(''rows_read''); return 1; end'";
    let world = World::new(
        &format!("{SCHEMA}; {many}"),
        &RULES.replace("1 / divisor", "case when id <> '' then count_row() end"),
    )
    .await;
    let gateway = world.serve().await;
    let rows_read = async || world.settle().await.sql("select last_value from rows_read").await.parse::<u32>().unwrap();
    let before = rows_read().await;
    world.sql("insert into people values ('lee', 777)").await;
    assert_eq!(gateway.get("/api/aep/notes", &jwt("777", "lee")).await.status, 200);
    assert_eq!(rows_read().await - before, 2);
}

#[tokio::test]
async fn tables_that_the_queries_read_are_watched_even_if_not_listed() {
    let view = "create view sharing as select * from shares";
    let rules = RULES.replace("from shares", "from sharing").replace(", { table = 'shares', tenant = 'home' }", "");
    let world = World::new(&format!("{SCHEMA}; {view}"), &rules).await;
    let gateway = world.serve().await;
    world.sql(UNSHARE).await;
    assert_eq!(status(&gateway, "1", "sam").await, 404);

    // Ids are spelt as records spell them, and one that no record could have harms nothing.
    world.sql("insert into shares values (1, 'sam', 'junk'), (1, null, '1'), (1, 'sam', '01')").await;
    assert_eq!(gateway.get("/api/aep/notes", &jwt("1", "sam")).await.json["results"][0]["id"], "1");
    let refusal = world.session().await.attempt("select rowcast.remove_user('1', 'sam')").await.unwrap_err();
    assert_contains(&refusal, "comes from [directory]");

    world.migrate(rules.split("[directory]").next().unwrap()).await;
    assert_eq!(status(&gateway, "1", "sam").await, 401);
    assert_eq!(world.sql("select count(*) from pg_trigger where tgname like 'rowcast_watch%'").await, "0");
}

#[tokio::test]
async fn a_file_saved_on_windows_holds_the_same_queries() {
    let world = super::example("kitchen", "").await;
    let file = std::fs::read_to_string(source("examples/kitchen/rowcast.toml")).unwrap();
    std::fs::write(world.config_file(), format!("\u{feff}{}", file.replace('\n', "\r\n"))).unwrap();
    let said = Program::run(world.command(&["migrate"]).env("ROWCAST_DATABASE_URL", &world.url)).await;
    assert!(said.starts_with("up to date"), "{said}");
}

#[tokio::test]
async fn mistakes_are_named_by_migrate() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    for (right, wrong, complaint) in [
        ("home as tenant, id", "home, id", "directory.users: the query has no column `tenant`"),
        ("from people", "from persons", "directory.users: relation \"persons\" does not exist"),
        ("effect from", "effect as efect from", "did you mean `effect`?"),
        (
            "tenant = 'home' }\n",
            "tenant = 'home', deleted_when = 'id\u{a0}== 1' }\n",
            r"'\u{a0}' cannot stand outside quotes",
        ),
        ("as one", "as superuser", "`superuser` must be a boolean"),
        (
            "'shares', tenant = 'home'",
            "'shares', tenant = 'hone'",
            "directory.watch[1]: public.shares has no column `hone`",
        ),
        ("from people;", "from people; drop table notes", "directory.users: syntax error"),
    ] {
        world.configure(&RULES.replace(right, wrong));
        assert_contains(&world.rowcast(&["migrate"]).await.unwrap_err(), complaint);
    }
}
