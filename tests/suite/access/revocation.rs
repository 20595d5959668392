//! Once a revocation has committed, nothing that commits later reaches the revoked.

use nix::sys::signal::Signal;

use super::*;

#[tokio::test]
async fn a_write_begun_before_a_revocation_and_committed_after_it_is_not_heard() {
    let by_group = "select rowcast.add_member('t', 'g', 'bob'), rowcast.allow('t', 'groups/g', '*')";
    let by_filter = "select rowcast.allow('t', 'everyone', 'credit-card', filter => 'private == false')";
    let ways = [
        (SHARE_CARD, REVOKE_ALL),
        (SHARE_CARD, "select rowcast.deny('t', 'users/bob', 'perk')"),
        (SHARE_CARD, "select rowcast.end_sessions('t', 'bob')"),
        (by_group, "select rowcast.remove_member('t', 'g', 'bob')"),
        (by_filter, "update cards set private = true"),
        ("update cards set owner = 'bob'", "update cards set owner = 'ann'"),
        (by_filter, "update cards set tenant = 'other'"),
    ];
    for ((setup, revocation), is_one_batch) in ways.into_iter().flat_map(|way| [(way, true), (way, false)]) {
        let (world, gateway) = wallet(&format!("insert into perks values (3, 1); {setup}")).await;
        let mut bob = gateway.stream(&jwt("t", "bob"), "?resources=perk").await;
        let writer = world.session().await;
        if is_one_batch {
            gateway.signal(Signal::SIGSTOP);
        }
        world.sql("update perks set name = 'before' where id = 2").await;
        writer.sql("begin; update perks set name = 'after' where id = 2; delete from perks where id = 3").await;
        world.sql(revocation).await;
        if !is_one_batch {
            world.settle().await;
        }
        writer.sql("commit").await;
        gateway.signal(Signal::SIGCONT);
        let events = bob.drain(&world, "t").await;
        let records: Vec<_> = events.iter().filter(|event| event.name.starts_with("resource.")).collect();
        assert!(records.len() == 1 && records[0].data["record"]["name"] == "before", "{revocation}: {events:#?}");
        assert_eq!(events.len(), 2, "{revocation}: bob is told");
    }
}

#[tokio::test]
async fn a_revocation_during_a_cache_load_is_not_forgotten() {
    let (world, gateway) = wallet("select rowcast.allow('t', 'users/bob', 'credit-card')").await;
    let (blocker, token) = (world.session().await, jwt("t", "bob"));
    blocker.sql("begin; lock table rowcast.session_ends").await;
    let revoke = async {
        let waiting = "select count(*) from pg_locks where not granted and relation = 'rowcast.session_ends'::regclass";
        eventually("both loads are under way", async || world.sql(waiting).await == "2").await;
        world.sql(REVOKE_ALL).await;
        world.sql(RENAME_CARD).await;
        world.settle().await;
        blocker.sql("commit").await;
    };
    let (_, mut stream, ()) = tokio::join!(gateway.get(CARD, &token), gateway.stream(&token, ""), revoke);
    assert_eq!(gateway.get(CARD, &token).await.status, 404);
    world.sql(RENAME_CARD).await;
    assert_eq!(stream.heard(&world, "t").await, [REFETCH_CARDS]);
}

#[tokio::test]
async fn the_next_request_is_judged_without_a_grant_that_no_sequencer_has_seen_go() {
    let (world, sequencer) = wallet("select rowcast.allow('t', 'users/bob', 'credit-card')").await;
    let (follower, token) = (world.serve().await, jwt("t", "bob"));
    for _ in 0..2 {
        assert_eq!(follower.get(CARD, &token).await.status, 200);
    }
    assert_eq!(follower.metric("rowcast_resolver_lookups_total{result=\"hit\"}").await, 1.0);
    sequencer.signal(Signal::SIGSTOP);
    world.sql(REVOKE_ALL).await;
    assert_eq!(follower.get(CARD, &token).await.status, 404);
    assert_eq!(follower.get("/api/aep/credit-cards", &token).await.json["results"], json!([]));
}

#[tokio::test]
async fn replay_after_a_revocation_is_refused_to_the_revoked_alone() {
    let (world, gateway) = wallet(SHARE_CARD).await;
    let cursor = gateway.stream(&jwt("t", "bob"), "").await.cursor;
    for sql in [RENAME_CARD, REVOKE_ALL, RENAME_CARD] {
        world.sql(sql).await;
    }
    let mut bob = gateway.resume(&jwt("t", "bob"), &cursor).await;
    assert!(!bob.resumed());
    assert_eq!(bob.heard(&world, "t").await, NOTHING);
    let mut ann = gateway.resume(&jwt("t", "ann"), &cursor).await;
    assert!(ann.resumed());
    assert_eq!(ann.heard(&world, "t").await, ["updated credit-cards/1"; 2]);
}

#[tokio::test]
async fn replay_stops_where_a_parent_went_private_and_survives_a_grant_that_went_with_its_record() {
    let setup = "insert into cards values (5, 't', 'ann', true);
        select rowcast.allow('t', 'users/bob', 'credit-card/5'), rowcast.allow('t', 'everyone', 'credit-card', filter => '!private')";
    let (world, gateway) = wallet(setup).await;
    let cursor = gateway.stream(&jwt("t", "bob"), "").await.cursor;
    for sql in [
        "update perks set name = 'a'",
        "update cards set private = true",
        "update perks set name = 'b'",
        "delete from cards where id = 5",
    ] {
        world.sql(sql).await;
    }
    world.settle().await;
    let mut bob = gateway.resume(&jwt("t", "bob"), &cursor).await;
    assert!(bob.resumed());
    let expected =
        ["updated credit-cards/1/perks/2", "hidden credit-cards/1", "access.changed perk", "deleted credit-cards/5"];
    assert_eq!(bob.heard(&world, "t").await, expected);
}
