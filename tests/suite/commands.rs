//! `migrate` and `serve`: what they change, and what they refuse.

use crate::support::*;

const SCHEMA: &str = "
    create table groceries (id int primary key, household_id text, name text);
    create table keyless (id int, household_id text);
    create table deferred (id int primary key deferrable, household_id text);
    create table paths (id int primary key, household_id text, path text);
    create table guarded (id int primary key, household_id text);
    alter table guarded enable row level security, force row level security;
    create view a_view as select * from groceries";
const GROCERY: &str = "[resources.grocery]\ntable = 'groceries'\nplural = 'groceries'\ntenant = 'household_id'\n";

#[tokio::test]
async fn migrate_is_safe_to_print_race_and_repeat() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    world.configure(GROCERY);
    assert_contains(
        &world.rowcast(&["migrate", "--print"]).await.unwrap(),
        "create or replace trigger rowcast_capture",
    );
    assert_eq!(world.sql("select to_regnamespace('rowcast')").await, "");

    let outputs = futures_util::future::try_join_all((0..4).map(|_| world.rowcast(&["migrate"]))).await.unwrap();
    assert_eq!(
        outputs.iter().filter(|output| output.contains("installed the triggers on public.groceries")).count(),
        1
    );
    assert_eq!(outputs.iter().filter(|output| output.contains("nothing changed")).count(), 3);
    assert_contains(&outputs[0], r#"create index on public.groceries ("household_id", "id");"#);

    let another =
        "resources.other = { table = 'paths', plural = 'others', tenant = 'household_id', hidden = ['path'] }";
    assert_contains(&world.migrate(another).await, "removed the triggers");
    assert_eq!(world.sql("select count(*) from pg_trigger where tgrelid = 'groceries'::regclass").await, "0");
}

#[tokio::test]
async fn the_printed_sql_installs_the_same_thing() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    world.configure(GROCERY);
    world.sql(&world.rowcast(&["migrate", "--print"]).await.unwrap()).await;
    assert_contains(&world.rowcast(&["migrate"]).await.unwrap(), "nothing changed");
}

#[tokio::test]
async fn a_mistake_in_the_file_is_named_with_its_place() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    let table = |name: &str| GROCERY.replace("table = 'groceries'", &format!("table = '{name}'"));
    for (rules, complaint) in [
        (table("grocerys"), "resources.grocery.table: there is no table `grocerys`; did you mean `groceries`?"),
        (table("a_view"), "not an ordinary or partitioned table"),
        (table("keyless"), "has no primary key"),
        (table("deferred"), "deferrable"),
        (table("guarded"), "row security"),
        (table("paths"), "hide the column or add rename"),
        (table("groceries; drop table groceries"), "resources.grocery.table"),
        (
            format!("{GROCERY}hidden = ['nmae']"),
            "resources.grocery.hidden: public.groceries has no column `nmae`; did you mean `name`?",
        ),
        (format!("{GROCERY}hiden = ['name']"), "did you mean `hidden`?"),
        (
            format!("{GROCERY}[[grants]]\nsubject = 'everyone'\ntarget = 'grocry'"),
            "grants[0].target: there is no resource `grocry`",
        ),
        (format!("{GROCERY}[[grants]]\nsubject = 'all'\ntarget = 'grocery'"), "grants[0].subject"),
        ("replay.retention = 'soon'".into(), "not a length of time"),
        (
            "database.url = 'postgres://app:hunter2@127.0.0.1:1/app'".into(),
            "check database.url and that PostgreSQL is running",
        ),
        ("database.url = 'mysql://app:hunter2@127.0.0.1/app'".into(), "the database URL is not valid"),
    ] {
        world.configure(&rules);
        let error = world.rowcast(&["migrate"]).await.unwrap_err();
        assert_contains(&error, complaint);
        assert!(!error.contains("hunter2"));
    }
    assert_eq!(world.sql("select to_regnamespace('rowcast')").await, "");
    assert_contains(
        &world.rowcast(&["migrate", "--config", "absent.toml"]).await.unwrap_err(),
        "cannot read absent.toml",
    );
}

#[tokio::test]
async fn a_file_with_a_byte_order_mark_and_crlf_is_the_same_file() {
    let world = World::new(SCHEMA, GROCERY).await;
    let text = std::fs::read_to_string(world.config_file()).unwrap();
    std::fs::write(world.config_file(), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_contains(&world.rowcast(&["migrate"]).await.unwrap(), "nothing changed");
}

#[tokio::test]
async fn serve_refuses_what_it_cannot_serve_safely() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    world.configure(GROCERY);
    assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), "run `rowcast migrate`");
    world.migrate(GROCERY).await;
    for (rules, complaint) in [
        (format!("{GROCERY}hidden = ['name']"), "differ from those in the database"),
        (format!("auth.jwt_secret = 'short'\n{GROCERY}"), "32 bytes or more"),
        (format!("server.listen = '127.0.0.1:{}'\n{GROCERY}", CLUSTER.port), "change server.listen"),
    ] {
        world.configure(&rules);
        assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), complaint);
    }
}

#[tokio::test]
async fn a_running_gateway_follows_a_later_migrate() {
    let grant = "[[grants]]\nsubject = 'everyone'\ntarget = 'grocery'";
    let world = World::new(SCHEMA, &format!("{GROCERY}{grant}")).await;
    world.sql("select rowcast.put_user('maple', 'sam')").await;
    let gateway = world.serve().await;
    let mut stream = gateway.stream(&jwt("maple", "sam"), "").await;
    world.migrate(&format!("{GROCERY}hidden = ['name']\n{grant}")).await;
    world.sql("insert into groceries values (1, 'maple', 'Milk')").await;
    let events = stream.drain(&world, "maple").await;
    assert_eq!(summary(&events), ["access.changed grocery", "created groceries/1"]);
    assert_eq!(events[1].data["record"], json!({"id": "1", "path": "groceries/1", "household_id": "maple"}));
}
