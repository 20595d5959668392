//! `GET /v1/events`, and examples/messages.

use crate::support::*;

const SCHEMA: &str = include_str!("../../examples/messages/schema.sql");
const RULES: &str = include_str!("../../examples/messages/rowcast.toml");

async fn relay() -> (World, Gateway) {
    let world = World::new(SCHEMA, RULES).await;
    world.sql("select rowcast.put_user('me', 'me'); insert into conversations values ('chat', 'me')").await;
    let gateway = world.serve().await;
    (world, gateway)
}

async fn open(gateway: &Gateway, cursor: &str) -> Stream {
    Stream::open(gateway.request("GET", "/v1/events", &jwt("me", "me")).header("Last-Event-ID", cursor)).await
}

fn message(guid: &str) -> String {
    format!("insert into messages (guid, account, chat_guid, body) values ('{guid}', 'me', 'chat', 'Hello');")
}

#[tokio::test]
async fn the_first_frames_are_as_the_protocol_shows_them() {
    let (world, gateway) = relay().await;
    let mut response = gateway.request("GET", "/v1/events", &jwt("me", "me")).send().await.unwrap();
    let opening = String::from_utf8(response.chunk().await.unwrap().unwrap().into()).unwrap();
    assert!(opening.starts_with("retry: 3000\n\nevent: stream.ready\ndata: {\"database_identity\":\"v1:"), "{opening}");
    assert_contains(&opening, r#""replay_supported":true"#);

    let mut stream = open(&gateway, "").await;
    while stream.frame().await.unwrap().raw != ": keep-alive" {}
    world.sql("update conversations set title = 'Plans'").await;
    let mut event = stream.next().await;
    let (epoch, sequence) = event.id.as_deref().unwrap().split_once(':').unwrap();
    assert_eq!((epoch.len(), sequence.parse()), (36, Ok(world.head("me").await)));
    assert_eq!(event.data["observed_at"].take().as_str().unwrap().len(), "2026-09-15T12:00:00.000Z".len());
    assert_eq!(event.name, "conversation.updated");
    assert_eq!(
        event.data,
        json!({"conversation_id": "chat", "path": "conversations/chat", "changed_fields": ["title"], "observed_at": null})
    );
}

#[tokio::test]
async fn the_messages_example_yields_its_named_events_and_no_others() {
    let (world, gateway) = relay().await;
    let mut stream = open(&gateway, "").await;
    let mut records = gateway.stream(&jwt("me", "me"), "").await;
    let react = |guid: &str, removed: bool| {
        format!(
            "insert into messages (guid, account, chat_guid, reaction, reaction_removed, reacts_to) values ('{guid}', 'me', 'chat', 'love', {removed}, 'm')"
        )
    };
    let reaction =
        |guid: &str| json!({"conversation_id": "chat", "message_id": "m", "reaction_id": guid, "reaction": "love"});
    let steps = [
        (
            message("m"),
            Some(("message.created", json!({"conversation_id": "chat", "is_from_me": false, "message_id": "m"}))),
        ),
        ("update messages set body = 'Edited'".into(), None),
        (
            "update messages set read_state = 'read', body = 'Again', delivery_state = 'delivered'".into(),
            Some((
                "message.updated",
                json!({"changed_fields": ["delivery_state", "read_state"], "conversation_id": "chat", "message_id": "m"}),
            )),
        ),
        (react("r1", false), Some(("reaction.added", reaction("r1")))),
        ("update messages set read_state = 'read' where guid = 'r1'".into(), None),
        (react("r2", true), Some(("reaction.removed", reaction("r2")))),
        ("insert into attachments values ('a', 'me', 'm', 'image/png')".into(), None),
        (
            "update attachments set transfer_state = 'done'".into(),
            Some(("media.available", json!({"media_id": "a", "message_id": "m"}))),
        ),
        ("update attachments set mime_type = 'image/jpeg'".into(), None),
        ("delete from messages where guid = 'r2'".into(), None),
    ];
    for (sql, expected) in &steps {
        world.sql(sql).await;
        let mut events = stream.drain(&world, "me").await;
        events
            .iter_mut()
            .for_each(|event| assert!(event.data.as_object_mut().unwrap().remove("observed_at").is_some()));
        let heard: Vec<_> = events.iter().map(|event| (event.name.as_str(), event.data.clone())).collect();
        assert_eq!(heard, expected.as_slice(), "after {sql}");
    }
    assert_eq!(records.heard(&world, "me").await.len(), steps.len(), "the record feed is as ever");
    assert_eq!(gateway.get("/v1/messages/m", &jwt("me", "me")).await.json["read_state"], "read");
}

#[tokio::test]
async fn events_are_kept_with_nobody_connected_and_streaming_changes_no_table() {
    let (world, gateway) = relay().await;
    let cursor = open(&gateway, "").await.ready.data["last_event_id"].take();
    drop(gateway);
    world.sql(&(message("one") + &message("two"))).await;
    let versions = "select string_agg(xmin || ' ' || xmax || ' ' || ctid, ',') from messages";
    let before = world.sql(versions).await;
    let gateway = world.serve().await;
    let events = open(&gateway, cursor.as_str().unwrap()).await.drain(&world, "me").await;
    assert_eq!(events.iter().map(|event| &event.data["message_id"]).collect::<Vec<_>>(), ["one", "two"]);
    assert_eq!(world.sql(versions).await, before);
}

#[tokio::test]
async fn every_reset_that_needs_a_refetch_clears_the_cursor_and_voids_older_ones() {
    let world = World::new(SCHEMA, &format!("capture.bulk_rows = 10\n{RULES}")).await;
    world.sql("select rowcast.put_user('me', 'me')").await;
    let gateway = world.serve().await;
    for (sql, reason) in [
        ("truncate attachments", "collection_truncated"),
        ("insert into conversations select n, 'me' from generate_series(1, 11) n", "bulk_change"),
        ("delete from rowcast.epoch", "database_changed"),
        (
            "alter table messages disable trigger user; alter table messages enable always trigger rowcast_capture",
            "observer_failed",
        ),
    ] {
        let mut live = open(&gateway, "").await;
        let cursor = live.ready.data["last_event_id"].take();
        world.sql(sql).await;
        let first = live.next().await;
        let mut late = open(&gateway, cursor.as_str().unwrap()).await;
        let second = late.next().await;
        for (reset, reason, mut stream) in [(first, reason, live), (second, "replay_unavailable", late)] {
            assert_eq!((reset.summary(), reset.id), (format!("stream.reset {reason}"), Some(String::new())));
            assert!(reset.data["refetch_required"] == true && reset.data["message"].is_string());
            assert!(stream.next_or_end().await.is_none());
        }
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_resumes_with_nothing_lost() {
    let (world, gateway) = relay().await;
    let mut slow = open(&gateway, "").await;
    world.sql("insert into conversations select n || repeat('x', 2000), 'me' from generate_series(1, 6000) n").await;
    let overflows = async || gateway.metric("rowcast_resets_total{reason=\"subscriber_overflow\"}").await == 1.0;
    eventually("the slow client overflows", overflows).await;
    let mut events = slow.drain(&world, "me").await;
    let reset = events.pop().unwrap();
    assert_eq!((reset.id, &reset.data["refetch_required"]), (None, &json!(false)));
    events
        .extend(open(&gateway, reset.data["resume_after_event_id"].as_str().unwrap()).await.drain(&world, "me").await);
    let numbers = events
        .iter()
        .map(|event| event.data["conversation_id"].as_str().unwrap().trim_end_matches('x').parse::<i32>().unwrap());
    assert!(numbers.eq(1..=6000));
}

#[tokio::test]
async fn an_unreachable_database_is_a_json_503_before_streaming() {
    let (world, database) = (World::household("").await, Relay::to(CLUSTER.port).await);
    let gateway = Gateway::start(world.serve_through(&database)).await;
    database.point_at(0);
    database.cut();
    for path in ["/v1/events", "/api/events", "/v1/groceries/1"] {
        assert_eq!(gateway.get(path, &jwt("maple", "sam")).await.outcome(), "503 database_unavailable");
    }
    eventually("readiness is withdrawn", async || {
        Reply::to(gateway.http.get(format!("{}/readyz", gateway.admin))).await.status == 503
    })
    .await;
}

#[tokio::test]
async fn a_mistake_in_an_event_is_refused_with_its_place() {
    let world = World::bare(&CLUSTER, SCHEMA).await;
    for (from, to, complaint) in [
        (
            "\"read_state\"]",
            "\"red_state\"]",
            "resources.message.events[1].changed: public.messages has no column `red_state`",
        ),
        ("media_id = \"guid\"", "media_id = \"gid\"", "resources.attachment.events[0].data.media_id"),
        ("media_id = \"guid\"", "name = \"file_name\"", "events[0].data: `file_name` is hidden"),
        ("transfer_state == 'done'", "file_name != null", "events[0].becomes: attachment has no field `file_name`"),
        ("&& reaction_removed", "&&", "resources.message.events[3].when: the filter is not valid CEL"),
        ("reaction.added", "stream.reset", "events[2].name"),
        ("reaction.added", "a\\nb", "events[2].name"),
        ("on = \"updated\"", "on = \"created\"", "events[1].changed: only an update"),
        ("on = \"updated\"", "on = \"update\"", "did you mean `updated`?"),
    ] {
        world.configure(&RULES.replace(from, to));
        assert_contains(&world.rowcast(&["migrate"]).await.unwrap_err(), complaint);
    }
}
