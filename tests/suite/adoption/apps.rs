//! The example apps, each from its own schema and one file.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use super::example;
use crate::support::*;

fn app_jwt(mut claims: Value) -> String {
    claims["exp"] = json!(now() + 600);
    sign(claims)
}

#[tokio::test]
async fn a_household_is_reached_through_the_creator() {
    let world = example("kitchen", "").await;
    let gateway = world.serve().await;
    let token = |id: u32| app_jwt(json!({"user_id": id, "token_type": "access"}));
    let (mut alex, mut lee, mut kim) =
        (gateway.stream(&token(2), "").await, gateway.stream(&token(3), "").await, gateway.stream(&token(4), "").await);

    world.sql("insert into shopping_entries (space_id, created_by, food) values (1, 1, 'Milk')").await;
    let created = alex.next().await;
    assert_eq!((created.summary(), &created.data["actor"]), ("created entries/1".into(), &Value::Null));
    world.sql("update people set household_id = 2 where id = 1").await;
    world.sql("update shopping_entries set checked = true").await;
    assert_eq!(alex.heard(&world, "1").await, ["access.changed entry"]);
    assert_eq!(lee.heard(&world, "1").await, ["access.changed entry", "updated entries/1"]);

    world.sql("insert into recipes values (1, 1, 1, 'Soup', 'hush'); insert into steps values (1, 1, 'Boil')").await;
    let record = json!({"id": "1", "path": "recipes/1", "title": "Soup", "created_by": 1});
    assert_eq!(alex.drain(&world, "1").await[0].data["record"], record);
    world.sql("update recipes set deleted_at = now()").await;
    assert_eq!(gateway.get("/api/aep/recipes/1/steps/1", &token(2)).await.status, 404);
    world.sql("update recipes set deleted_at = null").await;
    world.sql("delete from steps; delete from recipes").await;
    let story =
        ["deleted recipes/1", "access.changed step", "created recipes/1", "access.changed step", "deleted recipes/1"];
    assert_eq!(alex.heard(&world, "1").await, story);

    world.sql("update people set is_active = false where id = 2").await;
    assert_eq!(alex.heard(&world, "1").await, ["stream.closed user_removed"]);
    assert_eq!(kim.heard(&world, "2").await, NOTHING);
    for claims in [
        json!({"user_id": 1, "token_type": "refresh"}),
        json!({"user_id": 1}),
        json!({"user_id": 2, "token_type": "access"}),
    ] {
        assert_eq!(gateway.get("/api/aep/entries", &app_jwt(claims)).await.outcome(), "401 invalid_token");
    }

    world.sql("select rowcast.put_user('2', '3')").await;
    assert_contains(&gateway.get("/api/aep/entries", &token(3)).await.text, "several tenants");
    world.configure("auth.tenant_from_membership = true");
    assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), "needs auth.require");
}

#[tokio::test]
async fn nested_projects_follow_user_and_team_shares() {
    let world = example("projects", "").await;
    let gateway = world.serve().await;
    let token = |id: u32| app_jwt(json!({"id": id, "type": 1}));
    let (mut alex, mut lee) = (gateway.stream(&token(2), "").await, gateway.stream(&token(3), "").await);
    let link_share = app_jwt(json!({"id": 1, "type": 2}));
    assert_eq!(gateway.get("/api/aep/projects", &link_share).await.outcome(), "401 invalid_token");

    let refetch = "access.changed project,task";
    for (sql, for_alex, for_lee) in [
        ("update tasks set done = true", vec![], vec![]),
        ("insert into team_shares values (2, 1)", vec![refetch], vec![refetch]),
        ("update tasks set done = false", vec!["updated projects/3/tasks/2"], vec!["updated projects/3/tasks/2"]),
        ("delete from team_members where user_id = 3", vec![], vec![refetch]),
        ("insert into projects values (4, 3, 1, 'Bench')", vec!["created projects/4", refetch], vec![]),
        ("insert into user_shares values (4, 3)", vec![], vec![refetch]),
        ("update projects set parent_id = 1 where id = 3", vec!["hidden projects/3", refetch], vec![]),
        ("delete from user_shares; delete from projects where id = 4", vec![], vec!["deleted projects/4", refetch]),
    ] {
        world.sql(sql).await;
        assert_eq!(alex.heard(&world, "home").await, for_alex, "{sql}");
        assert_eq!(lee.heard(&world, "home").await, for_lee, "{sql}");
    }
    let listed = gateway.get("/api/aep/projects", &token(2)).await.json["results"].clone();
    assert_eq!(listed.as_array().unwrap().iter().map(|project| &project["title"]).collect::<Vec<_>>(), ["Garden"]);
}

#[tokio::test]
async fn a_stream_expires_on_time_while_its_recheck_waits_for_the_database() {
    let world = example("kitchen", "").await;
    let (gateway, blocker) = (world.serve().await, world.session().await);
    let token = sign(json!({"user_id": 1, "token_type": "access", "exp": now() + 4}));
    let mut stream = gateway.stream(&token, "").await;
    blocker.sql("begin; lock table rowcast.users").await;
    assert_eq!(stream.next().await.summary(), "stream.closed token_expired");
}

/// The inventory app's own `GET /api/self`.
async fn serve_sessions(listener: tokio::net::TcpListener, database: Session) {
    let database = Arc::new(database);
    let whoami = async move |headers: HeaderMap| {
        let header = headers.get("cookie").or(headers.get("authorization")).unwrap().to_str().unwrap();
        let token = rowcast::db::literal(header.rsplit(['=', ' ']).next().unwrap());
        let sql = format!(
            "select json_build_object('user', p) from sessions join people p on id = person_id where token = {token}"
        );
        match database.attempt(&sql).await.as_deref() {
            Ok([row]) => row[0].clone().into_response(),
            Ok(_) => StatusCode::UNAUTHORIZED.into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    axum::serve(listener, axum::Router::new().route("/api/self", axum::routing::get(whoami))).await.unwrap();
}

#[tokio::test]
async fn cookie_sessions_are_served_through_a_restore_that_drops_every_table() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let forward =
        format!("auth.forward = {{ url = 'http://{}/api/self', cache = '100ms' }}", listener.local_addr().unwrap());
    let world = example("inventory", &forward).await;
    tokio::spawn(serve_sessions(listener, world.session().await));
    let gateway = world.serve().await;
    let request = |method: &str, path: &str, who: &str| {
        let url = format!("{}{path}", gateway.url);
        gateway.http.request(method.parse().unwrap(), url).header("Cookie", format!("theme=dark; sid={who}-session"))
    };
    let stream = async |who: &str| Stream::open(request("GET", "/api/events", who)).await;
    let (mut sam, mut alex, mut kim) = (stream("sam").await, stream("alex").await, stream("kim").await);

    world.sql("insert into items values (1, 1, 'Bike', 90), (2, 1, 'Safe', 900)").await;
    assert_eq!(sam.heard(&world, "maple").await, ["created rooms/1/items/1,1", "created rooms/2/items/2,1"]);
    assert_eq!(alex.heard(&world, "maple").await, ["created rooms/1/items/1,1"]);
    assert_eq!(kim.heard(&world, "birch").await, NOTHING);
    assert_eq!(Reply::to(request("DELETE", "/api/aep/rooms/1/items/1,1", "alex")).await.outcome(), "401 missing_token");
    assert_eq!(gateway.send("DELETE", "/api/aep/rooms/1/items/1,1", "alex-session", json!({})).await.status, 204);
    world.sql("delete from rooms where id = 1").await;
    assert_eq!(alex.heard(&world, "maple").await, ["deleted rooms/1/items/1,1", "deleted rooms/1"]);
    world.sql("delete from sessions where token = 'alex-session'").await;
    assert_eq!(alex.next().await.summary(), "stream.closed token_revoked");

    let schema = std::fs::read_to_string(source("examples/inventory/schema.sql")).unwrap();
    let upgrade = "alter table rooms add door_code text default '1234'";
    world.sql(&format!("drop table sessions, people, crews, rooms, room_shares, items; {schema}; {upgrade}")).await;
    assert_eq!(kim.next().await.summary(), "stream.reset observer_failed");
    let room = async || Reply::to(request("GET", "/api/aep/rooms/1", "alex")).await;
    eventually("the gateway has repaired the triggers", async || room().await.status == 200).await;
    assert_eq!(room().await.json, json!({"id": "1", "path": "rooms/1", "home": "maple", "location": "house/garage"}));
    let mut alex = stream("alex").await;
    world.sql("insert into items values (1, 1, 'Kite'), (2, 1, 'Safe')").await;
    assert_eq!(alex.heard(&world, "maple").await, ["created rooms/1/items/1,1"]);
}
