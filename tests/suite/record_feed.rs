//! `GET /api/events`: its frames, and who gets them.

use crate::support::*;

#[tokio::test]
async fn a_change_reaches_its_household_with_every_field_and_no_other_household() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut alex = gateway.stream(&jwt("maple", "alex"), "").await;
    let mut kim = gateway.stream(&jwt("birch", "kim"), "").await;
    assert_eq!(alex.response.headers()["content-type"], "text/event-stream");
    assert_eq!(alex.ready.id, None);
    assert_eq!(alex.ready.data, json!({"version": 1, "resumed": false, "last_event_id": alex.cursor}));
    let (epoch, start) = alex.cursor.split_once('.').map(|(a, b)| (a.to_owned(), b.parse::<i64>().unwrap())).unwrap();

    world.sql("select rowcast.act_as('sam', 'web-1'); update groceries set checked = true, internal_note = 'x' where id = 1").await;
    let mut event = alex.next().await;
    assert_eq!((event.name.as_str(), event.id), ("resource.updated", Some(format!("{epoch}.{}", start + 1))));
    let time: jiff::Timestamp = event.data["update_time"].take().as_str().unwrap().parse().unwrap();
    assert!((time.as_second() - now()).abs() < 60);
    let record = json!({"id": "1", "path": "groceries/1", "household_id": "maple", "created_by": "sam", "name": "Milk", "checked": true});
    assert_eq!(
        event.data,
        json!({"resource": "grocery", "path": "groceries/1", "id": "1", "actor": "users/sam", "actor_name": "Sam",
               "origin": "web-1", "update_time": null, "changed_fields": ["checked"], "record": record})
    );
    assert_eq!(gateway.get("/api/aep/groceries/1", &jwt("maple", "alex")).await.json, record);

    world.sql("delete from groceries where id = 1").await;
    let mut event = alex.next().await;
    event.data["update_time"].take();
    assert_eq!(event.name, "resource.deleted");
    assert_eq!(
        event.data,
        json!({"resource": "grocery", "path": "groceries/1", "id": "1", "actor": null, "actor_name": null, "origin": null, "update_time": null})
    );
    world
        .sql("insert into groceries (id, household_id, name) values (50, 'birch', 'Tofu'), (51, 'nobody', 'Salt')")
        .await;
    assert_eq!(kim.heard(&world, "birch").await, ["created groceries/50"]);
    assert_eq!(alex.heard(&world, "maple").await, NOTHING);
}

#[tokio::test]
async fn a_private_record_reaches_its_owner_and_superusers_alone_even_when_deleted() {
    let world = World::household("").await;
    world.sql("select rowcast.put_user('maple', 'root', superuser => true), rowcast.put_user('birch', 'root', superuser => true)").await;
    let gateway = world.serve().await;
    let mut streams = Vec::new();
    for (tenant, user, hears) in
        [("maple", "sam", true), ("maple", "root", true), ("maple", "alex", false), ("birch", "root", false)]
    {
        streams.push((tenant, hears, gateway.stream(&jwt(tenant, user), "").await));
    }
    world.sql("insert into recipes values (9, 'maple', 'sam', 'Surprise cake', '', true)").await;
    // What the row was before the transaction counts, not what it was for a moment inside it.
    world.sql("update recipes set private = false where id = 9; delete from recipes where id = 9").await;
    for (tenant, hears, mut stream) in streams {
        let expected: &[&str] = if hears { &["created recipes/9", "deleted recipes/9"] } else { &[] };
        assert_eq!(stream.heard(&world, tenant).await, expected);
    }
}

#[tokio::test]
async fn a_transaction_yields_its_net_effect() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut alex = gateway.stream(&jwt("maple", "alex"), "").await;
    let mut kim = gateway.stream(&jwt("birch", "kim"), "").await;
    let add = |id: i32| format!("insert into groceries (id, household_id, name) values ({id}, 'maple', 'Draft');");
    let cases: [(String, &[&str]); 9] = [
        (add(20) + "update groceries set name = 'Final' where id = 20", &["created groceries/20"]),
        (add(21) + "delete from groceries where id = 21", &[]),
        (
            "update groceries set checked = true where id = 1; update groceries set checked = false where id = 1"
                .into(),
            &[],
        ),
        ("update groceries set internal_note = 'hidden alone' where id = 1".into(), &[]),
        (format!("begin; {} rollback", add(22)), &[]),
        (format!("begin; {} savepoint s; {} rollback to s; commit", add(23), add(24)), &["created groceries/23"]),
        (
            "update groceries set name = 'Draft' where id = 2; delete from groceries where id = 2".into(),
            &["deleted groceries/2"],
        ),
        ("update groceries set id = 30 where id = 3".into(), &["deleted groceries/3", "created groceries/30"]),
        ("update groceries set household_id = 'birch' where id = 4".into(), &["deleted groceries/4"]),
    ];
    for (sql, expected) in cases {
        world.sql(&sql).await;
        let events = alex.drain(&world, "maple").await;
        assert_eq!(summary(&events), expected, "after {sql}");
        assert!(!sql.contains("Final") || events[0].data["record"]["name"] == "Final");
    }
    assert_eq!(kim.heard(&world, "birch").await, ["created groceries/4"]);
}

#[tokio::test]
async fn the_actor_belongs_to_one_transaction_wherever_in_it_act_as_is_called() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut alex = gateway.stream(&jwt("maple", "alex"), "").await;
    let session = world.session().await;
    let toggle = "update groceries set checked = not checked where id = 1";
    for (sql, actor) in [
        (format!("select rowcast.act_as('sam'); {toggle}"), json!("users/sam")),
        (toggle.into(), Value::Null),
        (format!("{toggle}; select rowcast.act_as('alex')"), json!("users/alex")),
    ] {
        session.sql(&sql).await;
        assert_eq!(alex.next().await.data["actor"], actor);
    }
    assert_contains(&session.attempt("select rowcast.act_as('sam', 'a b')").await.unwrap_err(), "origin must be");
}

#[tokio::test]
async fn resources_narrows_a_stream_and_names_what_it_does_not_know() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut stream = gateway.stream(&jwt("maple", "alex"), "?resources=Recipe%20,%20store").await;
    assert_eq!(stream.ready.data["unknown_resources"], json!(["store"]));
    world.sql("update groceries set checked = true; update recipes set steps = 'Stir'").await;
    assert_eq!(stream.heard(&world, "maple").await, ["updated recipes/1"]);
    while stream.frame().await.unwrap().raw != ": keepalive" {}
}

#[tokio::test]
async fn text_cannot_forge_a_frame_and_never_reaches_the_log() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let token = jwt("maple", "alex");
    let mut alex = gateway.stream(&token, "").await;
    let name = "Saffron\n\nevent: stream.closed\r\ndata: {}\u{2028}\"\\";
    world.sql(&format!("update groceries set name = {} where id = 1", rowcast::db::literal(name))).await;
    let events = alex.drain(&world, "maple").await;
    assert_eq!((events.len(), &events[0].data["record"]["name"]), (1, &json!(name)));
    let log = gateway.log();
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    assert!(!log.contains("Saffron") && !log.contains(&token) && !log.contains(SECRET), "{log}");
}

#[tokio::test]
async fn a_bad_token_gets_401_with_its_cause() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let good = jwt("maple", "sam");
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    let forged = format!("{}.{}", jwt("maple", "alex").rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
    for (token, outcome) in [
        ("junk".into(), "401 invalid_token"),
        (unsigned, "401 invalid_token"),
        (forged, "401 invalid_token"),
        (sign(json!({"tenant": "maple", "sub": "sam"})), "401 invalid_token"),
        (sign(json!({"sub": "sam", "exp": now() + 60})), "401 invalid_token"),
        (sign(json!({"tenant": "maple", "sub": "sam", "exp": now() - 1})), "401 token_expired"),
        (jwt("birch", "sam"), "401 unknown_user"),
    ] {
        let reply = gateway.get("/api/events", &token).await;
        assert_eq!(reply.outcome(), outcome, "{token}");
        assert!(reply.json["message"].is_string() && reply.json["request_id"].is_string());
    }
    assert_eq!(Reply::to(gateway.http.get(format!("{}/api/events", gateway.url))).await.outcome(), "401 missing_token");
}

#[tokio::test]
async fn the_admin_listener_reports_health_and_deliveries() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let mut alex = gateway.stream(&jwt("maple", "alex"), "").await;
    world.sql("update groceries set checked = true").await;
    assert_eq!(alex.heard(&world, "maple").await.len(), 4);
    for path in ["healthz", "readyz"] {
        assert_eq!(Reply::to(gateway.http.get(format!("{}/{path}", gateway.admin))).await.status, 200);
    }
    assert_eq!(gateway.metric("rowcast_fanout_latency_seconds_count").await, 4.0);
    assert_eq!(gateway.metric("rowcast_streams").await, 1.0);
    assert_eq!(gateway.get("/metrics", "").await.status, 404);
    drop(alex);
    eventually("the stream is let go", async || gateway.metric("rowcast_streams").await == 0.0).await;
}
