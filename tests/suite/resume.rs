//! Last-Event-ID: from the ring, from the log, across restarts, and when it cannot be honoured.

use nix::sys::signal::Signal;

use crate::support::*;

fn add(first: i32, last: i32) -> String {
    format!(
        "insert into groceries (id, household_id, name) select n, 'maple', 'Item' from generate_series({first}, {last}) n"
    )
}

fn created(first: i32, last: i32) -> Vec<String> {
    (first..=last).map(|id| format!("created groceries/{id}")).collect()
}

#[tokio::test]
async fn missed_events_are_replayed_under_the_same_decision() {
    let world = World::household("").await;
    let (gateway, token) = (world.serve().await, jwt("maple", "alex"));
    let cursor = gateway.stream(&token, "").await.cursor;
    // The first round fits the ring, and the second needs the log.
    for (first, last) in [(100, 109), (110, 3000)] {
        world
            .sql(&format!(
                "insert into recipes values ({first}, 'maple', 'sam', 'Secret', '', true); {}",
                add(first, last)
            ))
            .await;
        world.settle().await;
        for mut stream in
            [gateway.resume(&token, &cursor).await, gateway.stream(&token, &format!("?last_event_id={cursor}")).await]
        {
            assert!(stream.resumed());
            assert_eq!(stream.heard(&world, "maple").await, created(100, last));
        }
    }
}

#[tokio::test]
async fn a_cursor_survives_a_clean_stop_and_a_kill() {
    let world = World::household("").await;
    let (mut gateway, token) = (world.serve().await, jwt("maple", "alex"));
    let mut stream = gateway.stream(&token, "").await;
    let cursor = stream.cursor.clone();
    assert!(gateway.stop(Signal::SIGTERM).await.success());
    assert_eq!(stream.next().await.summary(), "stream.closed shutdown");
    assert!(stream.next_or_end().await.is_none());

    world.sql(&add(100, 102)).await;
    world.serve().await.stop(Signal::SIGKILL).await;
    world.sql(&add(103, 104)).await;
    let gateway = world.serve().await;
    let mut stream = gateway.resume(&token, &cursor).await;
    assert!(stream.resumed());
    assert_eq!(stream.heard(&world, "maple").await, created(100, 104));
}

#[tokio::test]
async fn a_junk_future_foreign_or_expired_cursor_is_not_resumed() {
    let world = World::household("replay.retention = '1s'").await;
    let (gateway, token) = (world.serve().await, jwt("maple", "alex"));
    let expired = gateway.stream(&token, "").await.cursor;
    world.sql(&add(100, 100)).await;
    world.settle().await;
    eventually("the log is cleaned up", async || world.sql("select count(*) from rowcast.log").await == "0").await;

    let (epoch, head) = (expired.split_once('.').unwrap().0, world.head("maple").await);
    let others = ["junk".into(), format!("{epoch}."), format!("{epoch}.-1"), format!("{epoch}.{}", "9".repeat(30))];
    for cursor in others.into_iter().chain([
        format!("{epoch}.{}", head + 1),
        format!("{}.{head}", "0".repeat(32)),
        expired.clone(),
    ]) {
        let stream = gateway.resume(&token, &cursor).await;
        assert_eq!((stream.resumed(), stream.cursor), (false, format!("{epoch}.{head}")), "{cursor}");
    }
    assert!(gateway.resume(&token, &format!("{epoch}.{head}")).await.resumed());
}

#[tokio::test]
async fn a_new_epoch_resets_streams_and_voids_cursors() {
    let world = World::household("").await;
    let (gateway, token) = (world.serve().await, jwt("maple", "alex"));
    let mut stream = gateway.stream(&token, "").await;
    let cursor = stream.cursor.clone();
    world.rowcast(&["migrate", "--new-epoch"]).await.unwrap();
    let reset = stream.next().await;
    assert_eq!((reset.summary().as_str(), reset.id.as_deref()), ("stream.reset database_changed", Some("")));
    assert!(!gateway.resume(&token, &cursor).await.resumed());
}
