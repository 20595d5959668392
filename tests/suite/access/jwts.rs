//! JWTs: scopes, ended sessions, public keys and JWKS.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;

const ISSUER: &str = "auth.issuer = 'https://issuer.example'\nauth.audience = 'rowcast'";

struct Signer {
    id: &'static str,
    pair: rcgen::KeyPair,
}

fn claims() -> Value {
    json!({"tenant": "maple", "sub": "sam", "exp": now() + 600, "iss": "https://issuer.example", "aud": "rowcast"})
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self { id, pair: rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn key(&self) -> EncodingKey {
        EncodingKey::from_ec_pem(self.pair.serialize_pem().as_bytes()).unwrap()
    }

    fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(
            &Header { kid: Some(self.id.into()), ..Header::new(Algorithm::ES256) },
            claims,
            &self.key(),
        )
        .unwrap()
    }

    fn published(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key(), Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        json!({"keys": [{"kty": "unheard of"}, jwk]}).to_string()
    }
}

const MILK: &str = "/api/aep/groceries/1";

#[tokio::test]
async fn a_public_key_needs_the_right_issuer_and_audience_and_is_never_a_secret() {
    let (signer, world) =
        (Signer::new("only"), World::household(&format!("{ISSUER}\nauth.jwt_public_key = 'key.pem'")).await);
    std::fs::write(
        world.folder.path().join("key.pem"),
        format!("\u{feff}{}", signer.pair.public_key_pem().replace('\n', "\r\n")),
    )
    .unwrap();
    let gateway = world.serve().await;
    assert_eq!(gateway.get(MILK, &signer.sign(&claims())).await.status, 200);

    let as_secret = EncodingKey::from_secret(signer.pair.public_key_pem().as_bytes()).unwrap();
    let mut bad = vec![
        Signer::new("only").sign(&claims()),
        jsonwebtoken::encode(&Header::default(), &claims(), &as_secret).unwrap(),
    ];
    for (name, value) in [
        ("iss", json!("other")),
        ("aud", json!("other")),
        ("iss", Value::Null),
        ("aud", Value::Null),
        ("nbf", json!(now() + 60)),
    ] {
        let mut claims = claims();
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        bad.push(signer.sign(&claims));
    }
    for token in bad {
        assert_eq!(gateway.get(MILK, &token).await.outcome(), "401 invalid_token");
    }
    world.configure("auth.jwt_public_key = 'key.pem'");
    assert_contains(&world.rowcast(&["serve"]).await.unwrap_err(), "needs auth.issuer and auth.audience");
}

#[tokio::test]
async fn a_key_set_rotates_and_outlasts_an_outage() {
    let (old, new, issuer) = (Signer::new("old"), Signer::new("new"), Peer::start().await);
    let world =
        World::household(&format!("{ISSUER}\nauth.jwks_url = '{}'\nauth.jwks_cooldown = '50ms'", issuer.url)).await;
    let gateway = world.serve().await;
    let status = async |signer: &Signer| gateway.get(MILK, &signer.sign(&claims())).await.status;
    assert_eq!(status(&old).await, 503);
    issuer.answer(200, &old.published());
    eventually("the key is fetched", async || status(&old).await == 200).await;
    let mut stream = gateway.stream(&old.sign(&claims()), "").await;

    issuer.answer(500, "");
    let asked = issuer.requests().len();
    eventually("a refresh has failed", async || issuer.requests().len() > asked + 1).await;
    assert_eq!(status(&old).await, 200);

    issuer.answer(200, &new.published());
    eventually("the new key is fetched", async || status(&new).await == 200).await;
    assert_eq!(status(&old).await, 401);
    assert_eq!(stream.next().await.summary(), "stream.closed token_revoked");
}

#[tokio::test]
async fn unknown_key_ids_cause_one_fetch_per_cooldown() {
    let issuer = Peer::start().await;
    issuer.answer(200, &Signer::new("known").published());
    let world =
        World::household(&format!("{ISSUER}\nauth.jwks_url = '{}'\nauth.jwks_cooldown = '1h'", issuer.url)).await;
    let gateway = world.serve().await;
    for id in ["a", "b", "c"] {
        assert_eq!(gateway.get(MILK, &Signer::new(id).sign(&claims())).await.status, 401);
    }
    assert_eq!(issuer.requests().len(), 1);
}

#[tokio::test]
async fn scopes_bound_an_oauth_token() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    for (scope, read, write) in
        [("rowcast:read", 200, 403), ("openid rowcast:write", 200, 200), ("openid", 403, 403), ("", 403, 403)]
    {
        let token = sign(json!({"tenant": "maple", "sub": "sam", "exp": now() + 60, "scope": scope}));
        assert_eq!(gateway.request("GET", "/api/events", &token).send().await.unwrap().status(), read, "{scope}");
        assert_eq!(gateway.get(MILK, &token).await.status, read, "{scope}");
        assert_eq!(Reply::to(gateway.request("PATCH", MILK, &token).body("{}")).await.status, write, "{scope}");
    }
}

#[tokio::test]
async fn numeric_claims_name_a_user_and_a_tenant() {
    let (_world, gateway) = wallet("select rowcast.put_user('7', '9007199254740993')").await;
    gateway.stream(&sign(json!({"tenant": 7, "sub": 9007199254740993u64, "exp": now() + 60})), "").await;
    let neighbour = sign(json!({"tenant": 7, "sub": 9007199254740992u64, "exp": now() + 60}));
    assert_eq!(gateway.get("/api/events", &neighbour).await.outcome(), "401 unknown_user");
}

#[tokio::test]
async fn ended_sessions_stay_ended_even_if_the_user_is_added_again() {
    for (ending, reason) in [("end_sessions", "token_revoked"), ("remove_user", "user_removed")] {
        let (world, gateway) = wallet("").await;
        let (old, undated) = (jwt("t", "ann"), sign(json!({"tenant": "t", "sub": "ann", "exp": now() + 60})));
        let mut stream = gateway.stream(&old, "").await;
        world.sql(&format!("select rowcast.{ending}('t', 'ann')")).await;
        assert_eq!(stream.next().await.data["reason"], reason);
        world.sql("select rowcast.put_user('t', 'ann')").await;
        for token in [old, undated] {
            assert_eq!(gateway.get(CARD, &token).await.outcome(), "401 token_revoked");
        }
        let later = sign(json!({"tenant": "t", "sub": "ann", "iat": now() + 1, "exp": now() + 60}));
        assert_eq!(gateway.get(CARD, &later).await.status, 200);
    }
}
