//! Several gateways on one database.

use nix::sys::signal::Signal;

use crate::support::*;

const TOGGLE: &str = "update groceries set checked = not checked where id = 1";

#[tokio::test]
async fn another_gateway_takes_over_from_one_that_is_killed_frozen_or_cut_off() {
    let scenario = async |fault: &str| {
        let (world, relay, token) = (World::household("").await, Relay::to(CLUSTER.port).await, jwt("maple", "sam"));
        let first = Gateway::start(world.serve_through(&relay)).await;
        let second = world.serve().await;
        let (mut on_first, mut on_second) = (first.stream(&token, "").await, second.stream(&token, "").await);
        assert_eq!((first.metric("rowcast_sequencer").await, second.metric("rowcast_sequencer").await), (1.0, 0.0));
        match fault {
            "kill" => first.signal(Signal::SIGKILL),
            "freeze" => first.signal(Signal::SIGSTOP),
            _ => relay.silence(),
        }
        world.sql(TOGGLE).await;
        let mut events = vec![on_second.next().await];
        if fault == "kill" {
            on_first = second.resume(&token, &on_first.cursor).await;
        } else {
            first.signal(Signal::SIGCONT);
        }
        world.sql(TOGGLE).await;
        events.extend(on_second.drain(&world, "maple").await);
        let frames = |events: &[Event]| events.iter().map(|event| event.raw.clone()).collect::<Vec<_>>();
        assert_eq!(summary(&events), ["updated groceries/1"; 2], "{fault}");
        assert_eq!(frames(&on_first.drain(&world, "maple").await), frames(&events), "{fault}");
    };
    futures_util::future::join_all(["kill", "freeze", "cut off"].map(scenario)).await;
}

#[tokio::test]
async fn a_rolling_restart_makes_no_client_refetch() {
    let (world, token) = (World::household("").await, jwt("maple", "sam"));
    let mut gateway = world.serve().await;
    let mut stream = gateway.stream(&token, "").await;
    for _ in 0..3 {
        let next = world.serve().await;
        world.sql(TOGGLE).await;
        gateway.stop(Signal::SIGTERM).await;
        world.sql(TOGGLE).await;
        let mut heard = stream.heard(&world, "maple").await;
        assert_eq!(heard.pop().unwrap(), "stream.closed shutdown");
        (stream, gateway) = (next.resume(&token, &stream.cursor).await, next);
        assert!(stream.resumed());
        heard.extend(stream.heard(&world, "maple").await);
        assert_eq!(heard, ["updated groceries/1"; 2]);
    }
}

#[tokio::test]
async fn a_storm_of_reconnections_is_served_by_a_small_pool() {
    let (world, token) = (World::household("database.pool_size = 2").await, jwt("maple", "sam"));
    let cursor = world.serve().await.stream(&token, "").await.cursor;
    world.sql(TOGGLE).await;
    let gateway = world.serve().await;
    let resume = async |_| gateway.resume(&token, &cursor).await.next().await.summary();
    assert_eq!(futures_util::future::join_all((0..400).map(resume)).await, ["updated groceries/1"; 400]);
    let connections = world
        .sql("select count(*) from pg_stat_activity where usename = current_user and pid <> pg_backend_pid()")
        .await;
    assert!(connections.parse::<i32>().unwrap() <= 5, "{connections}");
}

#[tokio::test]
async fn a_backlog_too_large_to_hold_is_delivered_whole() {
    let (world, token) = (World::household("").await, jwt("maple", "sam"));
    let cursor = world.serve().await.stream(&token, "").await.cursor;
    for first in (100..4100).step_by(500) {
        world.sql(&format!("insert into recipes select n, 'maple', 'sam', n, repeat('x', 10000) from generate_series({first}, {first} + 499) n")).await;
    }
    world.sql("delete from recipes where id = 100").await;
    let gateway = world.serve().await;
    let expected = (100..4100).map(|id| format!("created recipes/{id}")).chain(["deleted recipes/100".into()]);
    assert_eq!(gateway.resume(&token, &cursor).await.heard(&world, "maple").await, expected.collect::<Vec<_>>());
}
