//! `[auth.forward]`, with a server that plays the application.

use crate::support::*;

const SAM: &str = r#"{"id": "sam", "tenant": "maple", "active": true}"#;

#[tokio::test]
async fn only_a_good_reply_lets_a_caller_in() {
    let app = Peer::start().await;
    let world =
        World::household(&format!("auth.forward = {{ url = '{}', cache = '1h', require = 'active' }}", app.url)).await;
    let gateway = world.serve().await;
    let huge = format!(r#"{{"id": "sam", "tenant": "maple", "active": true, "bio": "{}"}}"#, "x".repeat(300_000));
    let cases = [
        (200, SAM, "200"),
        (401, SAM, "401 invalid_token"),
        (200, "{}", "401 invalid_token"),
        (200, r#"{"id": "sam", "tenant": "maple", "active": false}"#, "401 invalid_token"),
        (200, r#"{"id": "kim", "tenant": "maple", "active": true}"#, "401 unknown_user"),
        (302, SAM, "503 issuer_unavailable"),
        (500, SAM, "503 issuer_unavailable"),
        (200, "<html>Sign in</html>", "503 issuer_unavailable"),
        (200, &huge, "503 issuer_unavailable"),
    ];
    for (number, (status, body, outcome)) in cases.iter().enumerate() {
        app.answer(*status, body);
        let request =
            gateway.request("GET", "/api/aep/groceries/1", &format!("opaque{number}")).header("Cookie", "a=b");
        assert_eq!(Reply::to(request).await.outcome(), *outcome, "{status} {body:.60}");
    }
    let asked = app.requests();
    assert_eq!(asked.len(), cases.len(), "a redirect was followed");
    assert_eq!((asked[0]["authorization"].to_str().unwrap(), asked[0].get("cookie")), ("Bearer opaque0", None));

    // Neither a cached session, nor a token that Rowcast can check itself, reaches the application.
    for (token, status) in [("opaque0", 200), (&jwt("maple", "sam"), 200), ("rcp_unknown", 401)] {
        assert_eq!(gateway.get("/api/aep/groceries/1", token).await.status, status);
    }
    assert_eq!(app.requests().len(), cases.len());
    assert!(!gateway.log().contains("opaque"));
}

#[tokio::test]
async fn a_stream_ends_when_the_application_stops_vouching_for_it() {
    let app = Peer::start().await;
    let world = World::household(&format!("auth.forward = {{ url = '{}', cache = '20ms' }}", app.url)).await;
    let gateway = world.serve().await;
    for (number, (status, body, reason)) in
        [(403, "", "token_revoked"), (200, &SAM.replace("sam", "alex"), "token_revoked"), (500, "", "shutdown")]
            .into_iter()
            .enumerate()
    {
        app.answer(200, SAM);
        let mut stream = gateway.stream(&format!("opaque{number}"), "").await;
        app.answer(status, body);
        assert_eq!(stream.next().await.summary(), format!("stream.closed {reason}"));
    }
}

#[tokio::test]
async fn an_application_that_never_answers_is_a_503() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let forward = format!("auth.forward = {{ url = 'http://{}/', timeout = '100ms' }}", silent.local_addr().unwrap());
    let world = World::household(&forward).await;
    assert_eq!(world.serve().await.get("/api/events", "opaque").await.outcome(), "503 issuer_unavailable");
}
