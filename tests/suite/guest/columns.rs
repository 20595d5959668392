//! Writes to a table whose columns are not what the trigger was made for.

use nix::sys::signal::Signal;

use super::*;

const PLAIN: &str = "create table things (id int primary key, name text, size int, extra text)";
const PARTITIONED: &str = "
    create table things (id int primary key, name text, size int, extra text) partition by range (id);
    create table low partition of things for values from (0) to (10);
    create table high partition of things for values from (10) to (20)";
const WRITES: &str = "
    insert into things (id, name) values (1, 'a'); update things set name = 'b';
    update things set id = 11; delete from things";

#[tokio::test]
async fn values_that_trade_columns_are_a_change() {
    let world = things(r#"create table things (id int primary key, total int, "1" int)"#, "").await;
    world.sql("insert into things values (1, 1, 11)").await;
    let gateway = world.serve().await;
    let mut stream = gateway.stream(&jwt("t", "u"), "").await;
    world.sql(r#"update things set total = 11, "1" = 1"#).await;
    let events = stream.drain(&world, "t").await;
    assert_eq!(summary(&events), ["updated things/1"]);
    assert_eq!(events[0].data["record"], json!({"id": "1", "path": "things/1", "total": 11, "1": 1}));
}

#[tokio::test]
async fn writes_after_any_alteration_commit_and_are_heard_though_no_gateway_has_renewed_the_trigger() {
    let last = "insert into things (id, name) values (2, 'last')";
    for schema in [PLAIN, PARTITIONED] {
        let world = things(schema, "").await;
        let (session, gateway) = (world.session().await, world.serve().await);
        for (alteration, is_rewrite) in [
            ("drop extra", false),
            ("rename size to weight", false),
            ("alter name type varchar", false),
            ("alter weight type text", true),
            ("alter weight type json using null", true),
        ] {
            let mut stream = gateway.stream(&jwt("t", "u"), "").await;
            gateway.signal(Signal::SIGSTOP);
            // The first writes leave plans in the session that the alteration makes wrong.
            session.sql(&format!("{WRITES}; alter table things {alteration}; {WRITES}; {last}")).await;
            session.sql("delete from things").await;
            gateway.signal(Signal::SIGCONT);
            let mut heard = stream.heard(&world, "t").await;
            heard.retain(|event| event != "access.changed thing");
            let expected: &[&str] =
                if is_rewrite { &["stream.reset observer_failed"] } else { &["created things/2", "deleted things/2"] };
            assert_eq!(heard, expected, "{alteration} in {schema}");

            let mut stream = gateway.stream(&jwt("t", "u"), "").await;
            session.sql(last).await;
            session.sql("delete from things").await;
            assert_eq!(stream.heard(&world, "t").await, ["created things/2", "deleted things/2"], "{alteration}");
            world.rowcast(&["migrate"]).await.unwrap();
            session.sql("select rowcast.put_user('other', gen_random_uuid()::text)").await;
            world.settle().await;
        }
    }
}

#[tokio::test]
async fn even_the_loss_of_the_key_fails_no_write() {
    let world = things(PLAIN, "").await;
    let writes = "insert into things default values; update things set extra = 'x'; delete from things";
    let session = world.session().await;
    session.sql(WRITES).await;
    session.sql("alter table things alter id set default 1").await;
    for alteration in ["alter id type text", "rename id to number", "drop number", "drop name, drop size"] {
        session.sql(&format!("{writes}; alter table things {alteration}; {writes}; truncate things")).await;
    }
}

#[tokio::test]
async fn a_character_with_no_utf8_form_stops_nothing() {
    let mut world = World::bare(&CLUSTER, "").await;
    let name = format!("{}_win", world.name);
    let create =
        format!("create database {name} owner {} encoding 'WIN1252' locale 'C' template template0", world.name);
    Session::open(&CLUSTER.url("postgres", &world.name)).await.sql(&create).await;
    world.url = CLUSTER.url(&world.name, &name);
    world.sql("create table things (id int primary key, body text)").await;
    world.migrate(&rules("")).await;
    world.sql("select rowcast.put_user('t', 'u')").await;
    let gateway = world.serve().await;
    let mut stream = gateway.stream(&jwt("t", "u"), "").await;
    world.sql(r"insert into things values (1, 'é' || convert_from('\x81', 'WIN1252') || 'z'), (2, 'é')").await;
    let bodies: Vec<Value> =
        stream.drain(&world, "t").await.iter().map(|event| event.data["record"]["body"].clone()).collect();
    assert_eq!(bodies, ["é?z", "é"]);
}

#[tokio::test]
async fn changed_defaults_and_a_name_that_is_changed_back_lose_no_event_and_reset_nothing() {
    let world = things(
        "create table things (id int primary key, a int default 1, b int default 1); insert into things values (1)",
        "",
    )
    .await;
    let gateway = world.serve().await;
    let mut stream = gateway.stream(&jwt("t", "u"), "").await;
    for sql in [
        "alter table things alter a set default 2, alter b set default 2, add c int; update things set a = 5",
        "alter table things rename b to x; update things set x = 5; alter table things rename x to b",
    ] {
        world.sql(sql).await;
        assert_eq!(stream.heard(&world, "t").await, ["updated things/1"], "{sql}");
    }
}
