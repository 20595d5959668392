//! The management API.

use super::*;
use crate::support::*;

#[tokio::test]
async fn a_service_key_sets_up_and_removes_a_tenant() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let key = world.rowcast(&["key", "create", "--name", "backend"]).await.unwrap();
    let call = async |method: &str, path: &str, body: Value| {
        gateway.send(method, &format!("/api/tenants/oak{path}"), &key, body).await
    };
    for user in ["a%2Fb", "lee"] {
        assert_eq!(call("PUT", &format!("/users/{user}"), json!({"display_name": "Lee"})).await.status, 200);
    }
    let page = call("GET", "/users?max_page_size=1", json!({})).await.json;
    assert_eq!((&page["results"][0]["id"], &page["next_page_token"]), (&json!("a/b"), &json!("a/b")));
    assert_eq!(call("PUT", "/groups/cooks/members/lee", json!({})).await.status, 204);
    assert_eq!(call("GET", "/groups", json!({})).await.json["results"], json!([{"id": "cooks"}]));
    assert_eq!(call("PUT", "/groups/cooks/members/nobody", json!({})).await.status, 404);

    world.sql("insert into recipes values (9, 'oak', null, 'Stew', '', true)").await;
    let (lee, stew) = (jwt("oak", "lee"), "/api/aep/recipes/9");
    assert_eq!(gateway.get(stew, &lee).await.status, 404);
    let grant = call("POST", "/grants", json!({"subject": "groups/cooks", "target": "recipe/9"})).await.json;
    assert_eq!(gateway.get(stew, &lee).await.status, 200);
    assert_eq!(call("GET", "/explain?user=lee&path=recipes/9", json!({})).await.json["grant"], grant["id"]);
    for bad in
        [json!({"subject": "all", "target": "*"}), json!({"subject": "everyone", "target": "recipe", "filter": "nope"})]
    {
        assert_eq!(call("POST", "/grants", bad).await.outcome(), "400 invalid_argument");
    }
    assert_eq!(gateway.get(stew, &key).await.status, 403);

    let mut stream = gateway.stream(&lee, "").await;
    assert_eq!(call("DELETE", "", json!({})).await.status, 204);
    assert_eq!(stream.next().await.summary(), "stream.closed user_removed");
    assert_eq!(world.sql("select count(*) from rowcast.grants").await, "0");
    assert_eq!(gateway.get(MILK, &jwt("maple", "sam")).await.status, 200);

    world.rowcast(&["key", "revoke", &world.sql("select id from rowcast.service_keys").await]).await.unwrap();
    assert_eq!(call("GET", "/users", json!({})).await.status, 401);
}

#[tokio::test]
async fn a_superuser_manages_one_tenant_and_a_user_their_own_tokens() {
    let world = World::household("").await;
    world.sql("select rowcast.put_user('maple', 'sam', superuser => true)").await;
    let gateway = world.serve().await;
    let (sam, alex) = (jwt("maple", "sam"), jwt("maple", "alex"));
    let mint = async |user: &str, bearer: &str| {
        let body = json!({"name": "script", "grants": [{"target": "*"}]});
        let made = gateway.send("POST", &format!("/api/tenants/maple/users/{user}/tokens"), bearer, body).await.json;
        (made["id"].as_str().unwrap().to_owned(), made["secret"].as_str().unwrap().to_owned())
    };
    let ((sams_id, sams_token), (alexs_id, alexs_token)) = (mint("sam", &sam).await, mint("alex", &alex).await);
    assert_eq!(gateway.get(MILK, &alexs_token).await.status, 200);
    let foreign_grant = world.sql("select rowcast.allow('birch', 'everyone', '*')").await;
    let oauth = sign(json!({"tenant": "maple", "sub": "sam", "exp": now() + 60, "scope": "rowcast:write"}));
    let named = json!({"name": "x"});
    let prying = json!({"name": "x", "grants": [{"target": "grocery", "filter": "internal_note == 'x'"}]});
    for (bearer, method, path, body, status) in [
        (&sam, "PUT", "maple/users/new".into(), json!({}), 200),
        (&sam, "GET", "birch/users".into(), json!({}), 403),
        (&sam, "DELETE", format!("maple/grants/{foreign_grant}"), json!({}), 404),
        (&sam, "DELETE", "maple".into(), json!({}), 403),
        (&sams_token, "POST", "maple/users/sam/tokens".into(), named.clone(), 403),
        (&sams_token, "PUT", "maple/users/new".into(), json!({}), 403),
        (&oauth, "POST", "maple/users/sam/tokens".into(), named.clone(), 403),
        (&alex, "POST", "maple/users/sam/tokens".into(), named, 403),
        (&alex, "POST", "maple/users/alex/tokens".into(), prying, 400),
        (&alex, "PUT", "maple/users/alex".into(), json!({"superuser": true}), 403),
        (&alex, "GET", "maple/users".into(), json!({}), 403),
        (&alex, "POST", "maple/grants".into(), json!({"subject": "users/alex", "target": "*"}), 403),
        (&alex, "POST", "maple/grants".into(), json!({"subject": format!("tokens/{sams_id}"), "target": "*"}), 403),
        (&alex, "GET", "maple/explain?user=sam&path=groceries/1".into(), json!({}), 403),
        (&alex, "DELETE", format!("maple/users/alex/tokens/{sams_id}"), json!({}), 404),
        (&alex, "DELETE", format!("maple/users/alex/tokens/{alexs_id}"), json!({}), 204),
    ] {
        let path: String = path;
        assert_eq!(
            gateway.send(method, &format!("/api/tenants/{path}"), bearer, body).await.status,
            status,
            "{method} {path}"
        );
    }
    assert_eq!(gateway.get(MILK, &alexs_token).await.status, 401);

    world.sql("update recipes set private = true").await;
    let explain =
        async |id: i32| gateway.get(&format!("/api/tenants/maple/explain?path=recipes/{id}"), &alex).await.json;
    assert_eq!(explain(1).await, explain(999).await, "a user cannot learn which records exist");
}
