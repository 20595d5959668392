//! Create, update and delete.

use super::*;
use crate::support::*;

#[tokio::test]
async fn the_token_sets_tenant_owner_and_actor_and_the_header_sets_origin() {
    let world = World::household("").await;
    let (gateway, sam) = (world.serve().await, jwt("maple", "sam"));
    let mut alex = gateway.stream(&jwt("maple", "alex"), "").await;
    let request = gateway.request("POST", GROCERIES, &sam).header("X-Homestead-Client", "web-5c2f");
    let created = Reply::to(request.body("\u{feff}{\r\n\"name\": \"Oats'); --\"\r\n}\r\n")).await;
    assert_eq!((created.status, created.headers["location"].to_str().unwrap()), (201, "/api/aep/groceries/7"));
    let record = json!({"id": "7", "path": "groceries/7", "household_id": "maple", "created_by": "sam", "name": "Oats'); --", "checked": false});
    assert_eq!(created.json, record);
    let event = alex.next().await.data;
    assert_eq!(
        (&event["record"], &event["actor"], &event["origin"]),
        (&record, &json!("users/sam"), &json!("web-5c2f"))
    );

    let mut whole = record;
    whole["checked"] = true.into();
    assert_eq!(gateway.send("PATCH", "/api/aep/groceries/7", &sam, whole.clone()).await.json, whole);
    assert_eq!(alex.next().await.data["origin"], Value::Null);
    assert_eq!(
        Reply::to(gateway.request("DELETE", "/api/aep/groceries/7", &sam).header("X-Rowcast-Client", "b")).await.status,
        204
    );
    assert_eq!(alex.next().await.data["origin"], "b");
}

#[tokio::test]
async fn a_write_needs_the_right_before_and_after_and_a_refused_one_changes_nothing() {
    let world = World::household("").await;
    world.sql("select rowcast.deny('maple', 'users/alex', 'grocery/3', 'write')").await;
    let (gateway, alex) = (world.serve().await, jwt("maple", "alex"));
    let head = world.head("maple").await;
    for (method, path, body, outcome) in [
        ("PATCH", "groceries/5", json!({"name": "Mine now"}), "404 not_found"),
        ("DELETE", "groceries/5", json!({}), "404 not_found"),
        ("PATCH", "groceries/3", json!({"checked": true}), "403 permission_denied"),
        ("DELETE", "groceries/3", json!({}), "403 permission_denied"),
        ("PATCH", "recipes/1", json!({"private": true}), "403 permission_denied"),
        ("PATCH", "groceries/1", json!({"household_id": "birch"}), "400 invalid_field"),
        ("PATCH", "groceries/1", json!({"created_by": "alex"}), "400 invalid_field"),
        ("POST", "groceries", json!({"name": "x", "household_id": "birch"}), "400 invalid_field"),
        ("POST", "groceries", json!({"name": "x", "internal_note": "x"}), "400 invalid_field"),
        ("POST", "groceries", json!([]), "400 invalid_body"),
        ("POST", "groceries/1", json!({}), "405 method_not_allowed"),
        ("DELETE", "groceries", json!({}), "405 method_not_allowed"),
    ] {
        assert_eq!(
            gateway.send(method, &format!("/api/aep/{path}"), &alex, body.clone()).await.outcome(),
            outcome,
            "{method} {path} {body}"
        );
    }
    assert_eq!(Reply::to(gateway.request("DELETE", MILK, &alex).header("X-Homestead-Client", "a b")).await.status, 400);
    assert_eq!(world.head("maple").await, head);
}

#[tokio::test]
async fn of_two_forms_that_save_the_same_version_one_is_refused() {
    let world = World::household("").await;
    let (gateway, sam) = (world.serve().await, jwt("maple", "sam"));
    let etag = gateway.get(MILK, &sam).await.headers["etag"].clone();
    world.sql("update groceries set internal_note = 'unseen'").await;
    assert_eq!(Reply::to(gateway.request("GET", MILK, &sam).header("If-None-Match", &etag)).await.status, 304);
    let save = |name: &str| {
        Reply::to(gateway.request("PATCH", MILK, &sam).header("If-Match", &etag).json(&json!({"name": name})))
    };
    let mut replies = futures_util::future::join_all(["Oat milk", "Goat milk"].map(save)).await;
    replies.sort_by_key(|reply| reply.status);
    assert_eq!((replies[0].status, replies[1].outcome().as_str()), (200, "412 precondition_failed"));
    assert_eq!(gateway.get(MILK, &sam).await.headers["etag"], replies[0].headers["etag"]);
}

#[tokio::test]
async fn a_constraint_violation_names_its_field_and_quotes_no_sql() {
    let schema = "
        create table shops (id int primary key, tenant text);
        create table goods (id serial primary key, shop_id int not null references shops, code text unique, name text not null default 'x',
                            price numeric(4, 2) check (price > 0), twin int references goods, stocked date);
        insert into shops values (1, 't'), (2, 'other'); insert into goods (shop_id, code, twin) values (1, 'taken', null), (1, null, 1)";
    let rules = "
        resources.shop = { table = 'shops', plural = 'shops', tenant = 'tenant' }
        resources.good = { table = 'goods', plural = 'goods', parent = { resource = 'shop', column = 'shop_id' }, writable = true }
        grants = [{ subject = 'everyone', target = '*', capability = 'write' }]";
    let world = World::new(schema, rules).await;
    world.sql("select rowcast.put_user('t', 'u')").await;
    let (gateway, token) = (world.serve().await, jwt("t", "u"));
    for (field, value, outcome) in [
        ("code", json!("taken"), "409 conflict"),
        ("name", Value::Null, "400 invalid_field"),
        ("name", json!("a\u{0}b"), "400 invalid_field"),
        ("price", json!(-1), "400 invalid_field"),
        ("price", json!(1000), "400 invalid_field"),
        ("twin", json!(99), "400 invalid_field"),
        ("stocked", json!("someday"), "400 invalid_field"),
        ("colour", json!("red"), "400 invalid_field"),
    ] {
        let reply = gateway.send("POST", "/api/aep/shops/1/goods", &token, json!({field: value})).await;
        assert_eq!(
            (reply.outcome().as_str(), &reply.json["field_details"][0]["field"]),
            (outcome, &json!(field)),
            "{}",
            reply.text
        );
        assert!(!["goods", "constraint", "insert"].iter().any(|word| reply.text.contains(word)), "{}", reply.text);
    }
    for (method, path, body, outcome) in [
        ("DELETE", "shops/1/goods/1", json!({}), "409 conflict"),
        ("POST", "shops/2/goods", json!({}), "404 not_found"),
        ("PATCH", "shops/1/goods/2", json!({"shop_id": 2}), "403 permission_denied"),
        ("DELETE", "shops/1", json!({}), "403 not_writable"),
        ("POST", "shops/1/goods", json!({"price": 1.5}), "201"),
    ] {
        assert_eq!(
            gateway.send(method, &format!("/api/aep/{path}"), &token, body).await.outcome(),
            outcome,
            "{method} {path}"
        );
    }
}
