//! Nothing lost, doubled or reordered while writers overlap.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

const SCHEMA: &str = "
    create table notes (id text primary key, tenant text, batch text);
    create table counters (id int primary key, tenant text, value int not null default 0);
    insert into counters select n, 't' from generate_series(0, 3) n";
const RULES: &str = "
    resources.note = { table = 'notes', plural = 'notes', tenant = 'tenant' }
    resources.counter = { table = 'counters', plural = 'counters', tenant = 'tenant' }
    grants = [{ subject = 'everyone', target = '*' }]";

async fn start(settings: &str) -> (World, Gateway, Stream) {
    let world = World::new(SCHEMA, &format!("{RULES}\n{settings}")).await;
    world.sql("select rowcast.put_user('t', 'u'), rowcast.put_user('other', 'u')").await;
    let gateway = world.serve().await;
    let stream = gateway.stream(&jwt("t", "u"), "").await;
    (world, gateway, stream)
}

/// Returns the ids that it committed, in order.
async fn write(world: &World, writer: u64) -> Vec<String> {
    let (session, mut random, mut committed) = (world.session().await, StdRng::seed_from_u64(writer), Vec::new());
    for round in 0..120 {
        let batch = format!("{writer}-{round}");
        let add = |part: &str| format!("insert into notes values ('{batch}-{part}', 't', '{batch}');");
        session.sql(&format!("begin; {} savepoint s; {} rollback to s", add("a"), add("undone"))).await;
        tokio::time::sleep(Duration::from_millis(random.random_range(0..4))).await;
        session.sql(&add("b")).await;
        if random.random_bool(0.3) {
            session
                .sql(&format!("update counters set value = value + 1 where id = {}", random.random_range(0..4)))
                .await;
        }
        if random.random_bool(0.2) {
            session.sql("rollback").await;
        } else {
            session.sql("commit").await;
            committed.extend([format!("{batch}-a"), format!("{batch}-b")]);
        }
    }
    committed
}

#[tokio::test]
async fn sixteen_overlapping_writers_lose_double_and_reorder_nothing() {
    let (world, _gateway, mut stream) = start("").await;
    let read = async {
        let mut events = vec![stream.next().await];
        while events.last().unwrap().data["id"] != "end" {
            events.push(stream.next().await);
        }
        events
    };
    let write_all = async {
        let committed = join_all((0..16).map(|writer| write(&world, writer))).await;
        world.sql("insert into notes values ('end', 't', 'end')").await;
        committed
    };
    let (events, committed) = tokio::join!(read, write_all);

    let notes: Vec<&str> = events
        .iter()
        .filter(|event| event.data["resource"] == "note")
        .map(|event| event.data["id"].as_str().unwrap())
        .collect();
    assert_eq!(notes.len(), committed.concat().len() + 1);
    for (writer, expected) in committed.iter().enumerate() {
        assert_eq!(
            notes.iter().copied().filter(|id| id.starts_with(&format!("{writer}-"))).collect::<Vec<_>>(),
            *expected
        );
    }
    assert!(
        notes.chunks_exact(2).all(|pair| pair[0].trim_end_matches('a') == pair[1].trim_end_matches('b')),
        "a transaction was split"
    );
    let mut values: HashMap<&str, i64> = HashMap::new();
    for event in events.iter().filter(|event| event.data["resource"] == "counter") {
        let value = values.entry(event.data["id"].as_str().unwrap()).or_default();
        *value += 1;
        assert_eq!(event.data["record"]["value"], *value);
    }
    assert_eq!(values.values().sum::<i64>().to_string(), world.sql("select sum(value) from counters").await);
}

#[tokio::test]
async fn a_transaction_held_open_delays_no_other_and_is_not_cleaned_up_unread() {
    let (world, _gateway, mut stream) = start("replay.retention = '1s'").await;
    let slow = world.session().await;
    slow.sql("begin; insert into notes values ('slow', 't')").await;
    world.sql("insert into notes values ('quick', 't')").await;
    assert_eq!(stream.next().await.summary(), "created notes/quick");
    let stored = "select (select count(*) from rowcast.outbox) + (select count(*) from rowcast.log)";
    eventually("the outbox and the log are cleaned up", async || world.sql(stored).await == "0").await;
    slow.sql("commit").await;
    assert_eq!(stream.heard(&world, "t").await, ["created notes/slow"]);
}

#[tokio::test]
async fn one_statement_of_fifty_thousand_rows_arrives_whole() {
    let (world, _gateway, mut stream) = start("").await;
    world.sql("insert into notes select n, 't', repeat('x', 100) from generate_series(1, 50000) n").await;
    let mut ids = HashSet::new();
    while ids.len() < 50_000 {
        let event = stream.next().await;
        assert_eq!(event.name, "resource.created");
        assert!(ids.insert(event.data["id"].to_string()));
    }
    assert_eq!(stream.heard(&world, "t").await, NOTHING);
}

#[tokio::test]
async fn writers_notify_only_while_the_sequencer_sleeps() {
    let world = World::new(SCHEMA, RULES).await;
    assert_eq!(world.sql("select rowcast.must_notify()").await, "f");
    let _gateway = world.serve().await;
    eventually("the sequencer sleeps", async || world.sql("select rowcast.must_notify()").await == "t").await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_given_a_cursor_that_loses_nothing() {
    let (world, gateway, mut slow) = start("").await;
    let mut other = gateway.stream(&jwt("other", "u"), "").await;
    world.sql("insert into notes select n, 't', repeat('x', 4000) from generate_series(1, 6000) n; insert into notes values ('o', 'other')").await;
    assert_eq!(other.next().await.summary(), "created notes/o");
    let overflows = async || gateway.metric("rowcast_resets_total{reason=\"subscriber_overflow\"}").await == 1.0;
    eventually("the slow client overflows", overflows).await;

    let mut events = slow.drain(&world, "t").await;
    let reset = events.pop().unwrap();
    assert_eq!(
        (reset.summary().as_str(), &reset.data["refetch_required"]),
        ("stream.reset subscriber_overflow", &json!(false))
    );
    let mut resumed = gateway.resume(&jwt("t", "u"), reset.data["resume_after_event_id"].as_str().unwrap()).await;
    assert!(resumed.resumed());
    events.extend(resumed.drain(&world, "t").await);
    assert_eq!(summary(&events), (1..=6000).map(|n| format!("created notes/{n}")).collect::<Vec<_>>());
}
