//! Grants on records, and the SQL functions.

use super::*;

#[tokio::test]
async fn a_record_shared_in_the_transaction_that_creates_it_is_heard() {
    let (world, gateway) = wallet("").await;
    let mut bob = gateway.stream(&jwt("t", "bob"), "").await;
    world.sql("insert into cards values (5, 't', 'ann'), (6, 't', 'ann'); select rowcast.allow('t', 'users/bob', 'credit-card/5')").await;
    assert_eq!(bob.heard(&world, "t").await, ["created credit-cards/5", REFETCH_CARDS]);
}

#[tokio::test]
async fn a_delete_is_heard_though_it_takes_its_grant_parent_or_membership_along() {
    let by_group = "select rowcast.add_member('t', 'g', 'bob'), rowcast.allow('t', 'groups/g', 'credit-card');";
    let leave = "select rowcast.remove_member('t', 'g', 'bob');";
    for (setup, first, notices) in [(SHARE_CARD, "", 0), (SHARE_CARD, REVOKE_ALL, 0), (by_group, leave, 1)] {
        let (world, gateway) = wallet(setup).await;
        let mut bob = gateway.stream(&jwt("t", "bob"), "?side_effects=true").await;
        world.sql(&format!("{first} delete from cards")).await;
        let (mut heard, changes): (Vec<_>, Vec<_>) =
            bob.heard(&world, "t").await.into_iter().partition(|event| event.starts_with("deleted"));
        heard.sort();
        assert_eq!(heard, ["deleted credit-cards/1", "deleted credit-cards/1/perks/2"]);
        assert_eq!(changes.len(), notices);
    }
}

#[tokio::test]
async fn a_reused_id_inherits_nothing_even_in_one_transaction_or_with_no_gateway() {
    let reuse = "insert into cards values (1, 't', 'ann');";
    for transactions in [vec![format!("delete from cards; {reuse}")], vec!["delete from cards".into(), reuse.into()]] {
        let (world, gateway) = wallet(SHARE_CARD).await;
        drop(gateway);
        for sql in transactions {
            world.sql(&sql).await;
        }
        let gateway = world.serve().await;
        assert_eq!(gateway.get(CARD, &jwt("t", "bob")).await.status, 404);
        assert_eq!(world.sql("select count(*) from rowcast.grants").await, "0");
    }
}

#[tokio::test]
async fn grants_follow_a_changed_key() {
    let (world, gateway) = wallet(&format!("delete from perks; {SHARE_CARD}")).await;
    let mut bob = gateway.stream(&jwt("t", "bob"), "?resources=credit-card").await;
    world.sql("update cards set id = 7; insert into cards values (1, 't', 'ann', false, 'Another')").await;
    assert_eq!(
        bob.heard(&world, "t").await,
        ["hidden credit-cards/1", "created credit-cards/7", "access.changed credit-card"]
    );
    assert_eq!(gateway.get("/api/aep/credit-cards/7", &jwt("t", "bob")).await.status, 200);
    assert_eq!(gateway.get(CARD, &jwt("t", "bob")).await.status, 404);
}

#[tokio::test]
async fn one_user_id_in_two_tenants_is_two_users() {
    let (world, gateway) = wallet("select rowcast.put_user('other', 'ann', superuser => true), rowcast.allow('other', 'everyone', 'credit-card/1')").await;
    let (mut here, mut there) =
        (gateway.stream(&jwt("t", "ann"), "").await, gateway.stream(&jwt("other", "ann"), "").await);
    let mut bob = gateway.stream(&jwt("t", "bob"), "").await;
    let start = world.head("other").await;
    world.sql(RENAME_CARD).await;
    assert_eq!(world.head("other").await, start, "even a count must not cross tenants");
    assert_eq!(gateway.get(CARD, &jwt("other", "ann")).await.status, 404);
    world.sql("select rowcast.remove_user('other', 'ann')").await;
    world.sql(RENAME_CARD).await;
    assert_eq!(there.heard(&world, "other").await, ["stream.closed user_removed"]);
    assert_eq!(here.heard(&world, "t").await, ["updated credit-cards/1"; 2]);
    assert_eq!(bob.heard(&world, "t").await, NOTHING);
}

#[tokio::test]
async fn misuse_of_a_function_is_a_clear_error() {
    let (world, _gateway) = wallet("").await;
    let session = world.session().await;
    for (call, complaint) in [
        ("allow('t', 'users/bob', 'card')", "The resources are: claim, credit-card, perk, store"),
        ("allow('t', 'bob', 'store')", "is not everyone, users/ID"),
        ("allow('t', 'tokens/none', 'store')", "is not a token of tenant"),
        ("allow('t', 'everyone', 'store', 'own')", "is not read or write"),
        ("allow('t', 'everyone', 'perk')", "inherits access from its parent"),
        ("deny('t', 'everyone', 'store/first')", "does not end in a valid id"),
        ("add_member('t', 'g', 'nobody')", "Call rowcast.put_user first"),
        ("put_user(null, 'x')", "tenant must be"),
    ] {
        assert_contains(&session.attempt(&format!("select rowcast.{call}")).await.unwrap_err(), complaint);
    }
}

#[tokio::test]
async fn a_writer_with_rights_on_one_table_is_captured_and_may_only_call_act_as() {
    let (world, gateway) = wallet("").await;
    CLUSTER.create_database("clerk").unwrap();
    world.sql("grant insert on cards to clerk").await;
    let mut ann = gateway.stream(&jwt("t", "ann"), "").await;
    let clerk = Session::open(&CLUSTER.url("clerk", &world.name)).await;
    clerk.sql("select rowcast.act_as('bob'); insert into cards values (3, 't', 'ann')").await;
    assert_eq!(ann.next().await.data["actor"], "users/bob");
    for sql in [
        "select rowcast.allow('t', 'everyone', '*')",
        "select rowcast.put_user('t', 'x')",
        "select from rowcast.outbox",
        "select from rowcast.live_grants",
    ] {
        assert_contains(&clerk.attempt(sql).await.unwrap_err(), "permission denied");
    }
    world.sql("grant execute on function rowcast.allow to clerk").await;
    clerk.sql("select rowcast.allow('t', 'everyone', 'credit-card/3')").await;
}

#[tokio::test]
async fn deciding_an_event_asks_the_database_nothing_per_subscriber() {
    let (world, gateway) = wallet("select rowcast.put_user('t', n::text) from generate_series(1, 50) n; select rowcast.allow('t', 'everyone', '*')").await;
    let mut streams = Vec::new();
    for user in 1..=50 {
        streams.push(gateway.stream(&jwt("t", &user.to_string()), "").await);
    }
    // Any question about a user's rights would now wait for ever.
    let blocker = world.session().await;
    blocker.sql("begin; lock table rowcast.members, rowcast.session_ends").await;
    world.sql(RENAME_CARD).await;
    for stream in &mut streams {
        assert_eq!(stream.next().await.summary(), "updated credit-cards/1");
    }
}
