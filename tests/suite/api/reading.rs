//! Get and list.

use super::*;
use crate::support::*;

#[tokio::test]
async fn unreadable_and_missing_are_the_same_404() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut messages = std::collections::HashSet::new();
    for path in [
        "groceries/5",
        "groceries/999",
        "groceries/abc",
        "groceries/01",
        "groceries/%00",
        "groceries/99999999999999999999",
        "stores/1",
    ] {
        let reply = gateway.get(&format!("/api/aep/{path}"), &jwt("maple", "sam")).await;
        assert_eq!(reply.outcome(), "404 not_found", "{path}");
        messages.insert(reply.json["message"].to_string());
    }
    assert_eq!(messages.len(), 1);
    assert_eq!(gateway.get("/v1/groceries/5", &jwt("birch", "kim")).await.json["name"], "Rice");
}

#[tokio::test]
async fn pages_cover_a_collection_once_and_repeat_the_first_cursor() {
    let world = World::household("").await;
    world.sql("insert into groceries (household_id, name) select (array['maple', 'birch'])[n % 2 + 1], n from generate_series(1, 200) n").await;
    let (gateway, token) = (world.serve().await, jwt("maple", "alex"));
    let (mut ids, mut cursors, mut page_token) = (Vec::new(), Vec::new(), String::new());
    while cursors.is_empty() || !page_token.is_empty() {
        let page = gateway.get(&format!("{GROCERIES}?max_page_size=13&page_token={page_token}"), &token).await.json;
        ids.extend(page["results"].as_array().unwrap().iter().map(|record| record["id"].as_str().unwrap().to_owned()));
        cursors.push(page["last_event_id"].as_str().unwrap().to_owned());
        page_token = page["next_page_token"].as_str().unwrap().into();
        world.sql("update groceries set checked = not checked where id = 1").await;
    }
    assert_eq!(
        ids.join(","),
        world.sql("select string_agg(id::text, ',' order by id) from groceries where household_id = 'maple'").await
    );
    assert_eq!(cursors, vec![cursors[0].clone(); 8]);
    assert_eq!(gateway.resume(&token, &cursors[0]).await.heard(&world, "maple").await, ["updated groceries/1"; 8]);

    let first = gateway.get(&format!("{GROCERIES}?max_page_size=1"), &token).await.json;
    let foreign = format!("?filter=checked&page_token={}", first["next_page_token"].as_str().unwrap());
    for (query, outcome) in [
        ("?page_token=junk", "400 invalid_page_token"),
        (&foreign, "400 invalid_page_token"),
        ("?max_page_size=-1", "400 invalid_argument"),
    ] {
        assert_eq!(gateway.get(&format!("{GROCERIES}{query}"), &token).await.outcome(), outcome);
    }
}

#[tokio::test]
async fn a_get_is_one_round_trip() {
    let relay = Relay::to(CLUSTER.port).await;
    let world = World::household("").await;
    let _sequencer = world.serve().await;
    let mut command = world.serve_through(&relay);
    command.env("ROWCAST_DATABASE_DIRECT_URL", &world.url);
    let gateway = Gateway::start(command).await;
    gateway.get(MILK, &jwt("maple", "sam")).await;
    relay.lag(std::time::Duration::from_millis(300));
    let before = relay.round_trips();
    assert_eq!(gateway.get(MILK, &jwt("maple", "alex")).await.status, 200);
    assert_eq!(relay.round_trips() - before, 1);
}
