//! Partitioned tables.

use super::*;

const SCHEMA: &str = "
    create table things (id int primary key, name text) partition by range (id);
    create table low partition of things for values from (0) to (10);
    create table high (name text, id int not null);
    alter table things attach partition high for values from (10) to (20)";

#[tokio::test]
async fn rows_are_heard_in_any_partition_and_keep_their_grants_when_they_cross() {
    let mut table = Table::new(SCHEMA, "").await;
    let events = table.events("insert into things values (1, 'a'); insert into high values ('b', 11)").await;
    assert_eq!(events[1].data["record"], json!({"id": "11", "path": "things/11", "name": "b"}));
    table.world.sql("select rowcast.allow('t', 'users/other', 'thing/1')").await;
    assert_eq!(table.heard("update things set id = 12 where id = 1").await, ["deleted things/1", "created things/12"]);
    assert_eq!(table.world.sql("select record from rowcast.grants").await, "12");
    assert_eq!(table.heard("create table later partition of things for values from (20) to (30)").await, NOTHING);
    assert_eq!(table.heard("insert into later values (21)").await, ["created things/21"]);
    table.assert_resets("truncate low", "collection_truncated").await;
    table.assert_resets("truncate later", "observer_failed").await;
}

#[tokio::test]
async fn a_partition_that_is_filled_and_emptied_between_two_looks_resets() {
    for ending in ["drop table later", "truncate later", "alter table things detach partition later"] {
        let mut table = Table::new(SCHEMA, "").await;
        let fill = "begin; create table later partition of things for values from (20) to (30); commit; begin; insert into later values (21); commit";
        table.gateway.signal(nix::sys::signal::Signal::SIGSTOP);
        table.world.sql(&format!("{fill}; {ending}")).await;
        table.gateway.signal(nix::sys::signal::Signal::SIGCONT);
        table.assert_resets("", "observer_failed").await;
    }
}

#[tokio::test]
async fn a_partition_that_comes_or_goes_with_rows_resets() {
    let mut table = Table::new(&format!("{SCHEMA}; insert into things values (1), (11)"), "").await;
    for sql in [
        "alter table things detach partition low",
        "alter table things attach partition low for values from (0) to (10)",
        "drop table high",
    ] {
        table.assert_resets(sql, "observer_failed").await;
    }
    assert_eq!(table.heard("delete from low").await, ["deleted things/1"]);
}
