//! What stands between a browser and the gateway: CORS, and a proxy.

use super::*;
use crate::support::*;

#[tokio::test]
async fn only_listed_origins_are_let_in() {
    for (setting, allowed) in
        [("", None), ("server.cors_origins = ['https://app.example/']", Some("https://app.example"))]
    {
        let world = World::household(setting).await;
        let gateway = world.serve().await;
        for (origin, expected) in [("https://app.example", allowed), ("https://app.example.test", None)] {
            for (method, token) in [("OPTIONS", String::new()), ("GET", jwt("maple", "sam")), ("GET", "junk".into())] {
                let request = gateway
                    .request(method, MILK, &token)
                    .header("Origin", origin)
                    .header("Access-Control-Request-Method", "PATCH");
                let headers = Reply::to(request).await.headers;
                assert_eq!(headers.get("access-control-allow-origin").map(|value| value.to_str().unwrap()), expected);
            }
        }
    }
}

#[tokio::test]
async fn stock_nginx_does_not_hold_events_back() {
    let world = World::household("server.keepalive = '1h'").await;
    let (gateway, port) = (world.serve().await, free_port());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }} }}",
        gateway.url
    );
    std::fs::write(world.folder.path().join("nginx.conf"), config).unwrap();
    let _nginx = Program::serve(
        Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(world.folder.path()),
        port,
    )
    .await;
    let mut stream =
        Stream::open(gateway.http.get(format!("http://127.0.0.1:{port}/api/events")).bearer_auth(jwt("maple", "sam")))
            .await;
    world.sql("delete from groceries where id = 1").await;
    assert_eq!(stream.next().await.summary(), "deleted groceries/1");
}
