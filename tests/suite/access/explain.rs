//! `rowcast explain`.

use super::*;

#[tokio::test]
async fn explain_names_the_rule_that_decided() {
    let (world, gateway) = wallet("").await;
    drop(gateway);
    let explain =
        async |who: &[&str]| world.rowcast(&[&["explain", "credit-cards/1/perks/2"], who].concat()).await.unwrap();
    let bob = ["--tenant", "t", "--user", "bob"];
    assert_eq!(explain(&["--token", &jwt("t", "ann")]).await, "allowed: ann is the owner of credit-cards/1");
    assert_eq!(explain(&["--tenant", "t", "--user", "eve"]).await, "denied: eve is not a user of tenant t");
    assert_contains(&explain(&bob).await, "denied: bob is not the owner of credit-cards/1, and no grant allows");
    for (change, verdict) in [
        ("allow('t', 'everyone', 'credit-card', filter => 'privat')", "the filter is broken"),
        ("allow('t', 'users/bob', 'credit-card/1')", "matches: allow read on credit-card/1 for users/bob"),
        ("deny('t', 'everyone', 'perk')", "matches: deny read on perk for everyone"),
        ("put_user('t', 'bob', superuser => true)", "allowed: bob is a superuser"),
    ] {
        world.sql(&format!("select rowcast.{change}")).await;
        assert_contains(&explain(&bob).await, verdict);
    }
    let secret = world.sql("select secret from rowcast.create_token('t', 'bob', 'test')").await;
    assert_contains(&explain(&["--token", &secret]).await, "denied: bob may, but the token has no grant");
    assert_contains(
        &world.rowcast(&[&["explain", "perks/2"], &bob[..]].concat()).await.unwrap(),
        "credit-cards/ID/perks/ID",
    );
}
