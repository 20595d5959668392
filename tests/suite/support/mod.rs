//! A database, gateways and clients of one's own, all real.

mod gateway;
mod peer;
mod program;
mod relay;
mod stream;
mod world;

use std::time::Duration;

pub use gateway::{Gateway, Reply};
pub use peer::Peer;
pub use program::{Program, free_port, source};
pub use relay::Relay;
pub use serde_json::{Value, json};
pub use stream::{Event, Stream, summary};
pub use tokio::process::Command;
pub use world::{CLUSTER, SECRET, Session, World, merge};

pub const NOTHING: [&str; 0] = [];

/// How long a test waits for something that must happen.
pub const DEADLINE: Duration = Duration::from_secs(45);

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn sign(claims: Value) -> String {
    let key = jsonwebtoken::EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
    jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap()
}

/// A session's JWT.
pub fn jwt(tenant: &str, user: &str) -> String {
    sign(json!({"tenant": tenant, "sub": user, "iat": now() - 1, "exp": now() + 7200}))
}

/// For a query string.
pub fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds().await {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
