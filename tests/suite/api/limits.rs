//! Past a limit, a quick refusal that other tenants do not notice.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::support::*;

#[tokio::test]
async fn streams_are_limited_per_user_and_per_tenant() {
    let world = World::household("limits.streams_per_user = 2\nlimits.streams_per_tenant = 3").await;
    let gateway = world.serve().await;
    let mut open = Vec::new();
    for (user, count) in [("sam", 2), ("alex", 1)] {
        for _ in 0..count {
            open.push(gateway.stream(&jwt("maple", user), "").await);
        }
        let refused = gateway.get("/api/events", &jwt("maple", user)).await;
        assert_eq!(refused.outcome(), "429 too_many_streams");
        assert!(refused.headers.contains_key("retry-after"));
    }
    gateway.stream(&jwt("birch", "kim"), "").await;
    open.clear();
    eventually("the places are free", async || gateway.metric("rowcast_streams").await == 0.0).await;
    gateway.stream(&jwt("maple", "sam"), "").await;
}

#[tokio::test]
async fn requests_are_limited_in_rate_and_size() {
    let world = World::household("limits.requests_per_second = 5").await;
    let (gateway, sam, kim) = (world.serve().await, jwt("maple", "sam"), jwt("birch", "kim"));
    let replies = futures_util::future::join_all((0..40).map(|_| gateway.get(MILK, &sam))).await;
    assert!(
        replies.iter().any(|reply| reply.outcome() == "429 rate_limited" && reply.headers.contains_key("retry-after"))
    );
    assert_eq!(gateway.get(GROCERIES, &kim).await.status, 200);
    assert_eq!(
        Reply::to(gateway.request("GET", GROCERIES, &kim).header("X-Padding", "x".repeat(40_000))).await.outcome(),
        "431 headers_too_large"
    );
    let head = format!(
        "POST {GROCERIES} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {kim}\r\nContent-Length: 5000000\r\n\r\n"
    );
    assert_contains(&reply_to(&gateway, &head).await, "body_too_large");
}

/// All that the gateway says before it hangs up.
async fn reply_to(gateway: &Gateway, bytes: &str) -> String {
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port())).await.unwrap();
    socket.write_all(bytes.as_bytes()).await.unwrap();
    let mut reply = String::new();
    tokio::time::timeout(DEADLINE, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
    reply
}

#[tokio::test]
async fn a_request_that_never_ends_is_dropped_and_a_stream_is_not() {
    let world = World::household("limits.request_timeout = '1s'").await;
    let (gateway, sam) = (world.serve().await, jwt("maple", "sam"));
    let mut stream = gateway.stream(&sam, "").await;
    let slow_body =
        format!("POST {GROCERIES} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {sam}\r\nContent-Length: 50\r\n\r\n{{");
    let (silent, slow_head, slow_body) = tokio::join!(
        reply_to(&gateway, ""),
        reply_to(&gateway, "GET / HTTP/1.1\r\nHo"),
        reply_to(&gateway, &slow_body)
    );
    assert_eq!((silent.as_str(), slow_head.as_str()), ("", ""));
    assert_contains(&slow_body, "request_timeout");
    world.sql("delete from groceries where id = 1").await;
    assert_eq!(stream.next().await.summary(), "deleted groceries/1");
}

#[tokio::test]
async fn one_tenants_blocked_requests_leave_the_pool_to_others() {
    let world = World::household("database.pool_size = 4").await;
    let (gateway, sam, blocker) = (world.serve().await, jwt("maple", "sam"), world.session().await);
    blocker.sql("begin; select from groceries where id = 1 for update").await;
    let blocked =
        futures_util::future::join_all((0..10).map(|_| gateway.send("PATCH", MILK, &sam, json!({"checked": true}))));
    let other = async {
        let waiting =
            "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
        eventually("the writes wait", async || world.sql(waiting).await == "2").await;
        assert_eq!(gateway.get(GROCERIES, &jwt("birch", "kim")).await.status, 200);
        blocker.sql("commit").await;
    };
    assert!(tokio::join!(blocked, other).0.iter().all(|reply| reply.status == 200));
}
