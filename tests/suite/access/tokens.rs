//! Personal access tokens, through the command line.

use super::*;

async fn create(world: &World, options: &[&str]) -> (String, String) {
    let secret = world
        .rowcast(&[&["token", "create", "--tenant", "t", "--user", "ann", "--name", "script"], options].concat())
        .await
        .unwrap();
    (world.sql("select id from rowcast.tokens order by created_at").await, secret)
}

#[tokio::test]
async fn a_token_needs_its_owners_right_and_a_grant_of_its_own() {
    let (world, gateway) = wallet("insert into cards values (5, 't', 'bob'); insert into perks values (6, 5)").await;
    let (id, secret) = create(&world, &[]).await;
    assert!(secret.starts_with("rcp_"));
    assert_eq!(
        world
            .sql(&format!("select count(*) from rowcast.tokens t where strpos(t::text, '{}') > 0", &secret[4..]))
            .await,
        "0"
    );
    let mut stream = gateway.stream(&secret, "").await;
    world.sql("update perks set name = 'a'").await;

    let subject = format!("tokens/{id}");
    let grant =
        world.rowcast(&["grant", "create", "--tenant", "t", "--subject", &subject, "--target", "perk"]).await.unwrap();
    assert_contains(&world.rowcast(&["grant", "list", "--tenant", "t"]).await.unwrap(), &grant);
    world.sql(&format!("update perks set name = 'b'; {RENAME_CARD}")).await;
    world.rowcast(&["grant", "revoke", &grant]).await.unwrap();
    world.sql("update perks set name = 'c'").await;
    let notice = "access.changed claim,perk";
    assert_eq!(stream.heard(&world, "t").await, [notice, "updated credit-cards/1/perks/2", notice]);

    world.sql("select rowcast.put_user('t', 'ann', superuser => true)").await;
    assert_eq!(gateway.get(CARD, &secret).await.status, 404);
    let listed: Value =
        serde_json::from_str(&world.rowcast(&["token", "list", "--tenant", "t"]).await.unwrap()).unwrap();
    assert!(listed["id"] == id && listed["last_used_at"].is_string() && listed.get("secret").is_none());
    assert_contains(&world.rowcast(&["grant", "revoke", &grant]).await.unwrap_err(), "no such grant");
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires_with_no_keepalive_to_notice() {
    let world = World::new(SCHEMA, &format!("server.keepalive = '1h'\n{RULES}")).await;
    world.sql("select rowcast.put_user('t', 'ann')").await;
    let gateway = world.serve().await;
    let tokens =
        [create(&world, &["--expires-in", "3s"]).await.1, sign(json!({"tenant": "t", "sub": "ann", "exp": now() + 3}))];
    for (mut stream, token) in
        [(gateway.stream(&tokens[0], "").await, &tokens[0]), (gateway.stream(&tokens[1], "").await, &tokens[1])]
    {
        assert_eq!(stream.next().await.summary(), "stream.closed token_expired");
        assert!(stream.next_or_end().await.is_none());
        assert_eq!(gateway.get("/api/events", token).await.outcome(), "401 token_expired");
    }
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_even_one_that_has_stopped_reading() {
    let (world, gateway) = wallet("").await;
    let (id, secret) = create(&world, &["--read", "*"]).await;
    let _stalled = gateway.stream(&secret, "").await;
    world
        .sql("insert into cards select n, 't', 'ann', false, repeat('x', 100000) from generate_series(10, 200) n")
        .await;
    world.settle().await;
    let mut reading = gateway.stream(&secret, "").await;
    world.rowcast(&["token", "revoke", &id]).await.unwrap();
    assert_eq!(gateway.get(CARD, &secret).await.status, 401);
    assert_eq!(reading.next().await.summary(), "stream.closed token_revoked");
    eventually("both streams are gone", async || gateway.metric("rowcast_streams").await == 0.0).await;
}
