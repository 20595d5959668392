//! A browser's own EventSource, with its token in a cookie.

use crate::support::*;

/// Reports all that it has heard, after each event, in a header to the server that it came from.
const PAGE: &str = "<script>
    document.cookie = 'session=TOKEN';
    for (const [feed, url] of Object.entries(URLS)) {
        const source = new EventSource(url, { withCredentials: true }), heard = [];
        for (const name of ['stream.ready', 'stream.reset', 'resource.deleted', 'grocery.deleted']) {
            source.addEventListener(name, (event) => {
                const data = JSON.parse(event.data);
                heard.push(data.path ?? data.reason ?? 'ready');
                fetch('/', { headers: { [feed]: heard.join(' ') } });
            });
        }
    }
</script>";

#[tokio::test]
async fn chromium_resumes_after_a_drop_and_recovers_from_a_lost_cursor() {
    let site = Peer::start().await;
    let world = World::household(&format!("auth.cookie = 'session'\nserver.cors_origins = ['{}']", site.url)).await;
    let gateway = world.serve().await;
    let relay = Relay::to(gateway.port()).await;
    let base = relay.url();
    let urls = json!({"record": format!("{base}/api/events"), "thin": format!("{base}/v1/events"), "stale": format!("{base}/v1/events?last_event_id=junk")});
    site.answer(200, &PAGE.replace("TOKEN", &jwt("maple", "sam")).replace("URLS", &urls.to_string()));
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-sync",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"));
    let _chromium =
        Program::start(chromium.arg(format!("--user-data-dir={}", world.folder.path().display())).arg(&site.url));

    let mut stories = [("record", String::new()), ("thin", String::new()), ("stale", String::new())];
    let mut expect = async |news: [&str; 3]| {
        for ((feed, story), news) in stories.iter_mut().zip(news) {
            *story = format!("{story} {news}").trim().into();
            let is_told =
                async || site.requests().iter().any(|headers| headers.get(*feed).is_some_and(|told| told == story));
            eventually(&format!("{feed} has heard: {story}"), is_told).await;
        }
    };
    expect(["ready", "ready", "ready replay_unavailable ready"]).await;
    world.sql("delete from groceries where id = 1").await;
    expect(["groceries/1"; 3]).await;
    relay.cut();
    world.sql("delete from groceries where id = 2").await;
    expect(["ready groceries/2"; 3]).await;

    relay.point_at(0);
    relay.cut();
    world.sql("truncate recipes").await;
    world.settle().await;
    relay.point_at(gateway.port());
    expect(["ready", "ready replay_unavailable ready", "ready replay_unavailable ready"]).await;
    world.sql("delete from groceries where id = 3").await;
    expect(["groceries/3"; 3]).await;
}

#[tokio::test]
async fn a_cookie_counts_only_where_configured_and_only_for_get() {
    for (setting, read) in [("", 401), ("auth.cookie = 'session'", 200)] {
        let world = World::household(setting).await;
        let gateway = world.serve().await;
        for (method, status) in [("GET", read), ("DELETE", 401)] {
            let request = gateway.http.request(method.parse().unwrap(), format!("{}/api/aep/groceries/1", gateway.url));
            assert_eq!(
                Reply::to(request.header("Cookie", format!("theme=dark; session={}", jwt("maple", "sam"))))
                    .await
                    .status,
                status
            );
        }
    }
}
