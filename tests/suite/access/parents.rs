//! Parents, and what deletes take along.

use super::*;

#[tokio::test]
async fn a_side_effect_is_sent_only_to_those_who_do_not_hear_its_cause_or_ask_for_it() {
    let (world, gateway) = wallet("insert into stores values (9, 't'); update perks set store_id = 9; select rowcast.allow('t', 'everyone', 'store')").await;
    let (cleared, cascaded) = ("updated credit-cards/1/perks/2", "deleted credit-cards/1/perks/2");
    let mut streams = Vec::new();
    for (query, expected) in [
        ("", vec!["deleted credit-cards/1", "deleted stores/9"]),
        ("?resources=perk", vec![cascaded, cleared]),
        ("?side_effects=true", vec!["deleted credit-cards/1", cascaded, "deleted stores/9", cleared]),
    ] {
        streams.push((gateway.stream(&jwt("t", "ann"), query).await, expected));
    }
    world.sql("delete from stores").await;
    world.sql("delete from cards").await;
    for (mut stream, expected) in streams {
        let mut heard = stream.heard(&world, "t").await;
        heard.sort();
        assert_eq!(heard, expected);
    }
}

#[tokio::test]
async fn a_child_that_does_not_inherit_has_its_own_readers_and_an_orphan_has_none() {
    let (world, gateway) = wallet("").await;
    let (mut ann, mut bob) = (gateway.stream(&jwt("t", "ann"), "").await, gateway.stream(&jwt("t", "bob"), "").await);
    world.sql("insert into claims values (3, 2, 'bob'), (4, 99, 'bob')").await;
    assert_eq!(bob.heard(&world, "t").await, ["created credit-cards/1/perks/2/claims/3"]);
    assert_eq!(ann.heard(&world, "t").await, NOTHING);
    // No foreign key holds the claims, so they change hands with no event of their own.
    world.sql("update perks set id = 99").await;
    assert!(bob.heard(&world, "t").await.iter().all(|event| event == "access.changed claim"));
    let claims = gateway.get("/api/aep/credit-cards/-/perks/-/claims", &jwt("t", "bob")).await.json["results"].take();
    assert_eq!(claims, json!([{"id": "4", "path": "credit-cards/1/perks/99/claims/4", "perk_id": 99, "owner": "bob"}]));
}

#[tokio::test]
async fn a_child_that_moves_is_deleted_here_and_created_there() {
    let (world, gateway) = wallet("insert into cards values (5, 't', 'bob')").await;
    let (mut ann, mut bob) = (gateway.stream(&jwt("t", "ann"), "").await, gateway.stream(&jwt("t", "bob"), "").await);
    world.sql("update perks set card_id = 5").await;
    assert_eq!(ann.heard(&world, "t").await, ["deleted credit-cards/1/perks/2", "access.changed claim"]);
    assert_eq!(bob.heard(&world, "t").await, ["created credit-cards/5/perks/2", "access.changed claim"]);
    assert_eq!(gateway.get("/api/aep/credit-cards/1/perks/2", &jwt("t", "bob")).await.status, 404);
}
