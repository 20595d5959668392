//! The metrics, alerts and dashboard, with a real Prometheus.

use crate::support::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(source(path)).unwrap()
}

#[tokio::test]
async fn promtool_accepts_the_configuration_and_each_alert_fires() {
    Program::run(Command::new("promtool").args(["check", "config"]).arg(source("docker/prometheus.yml"))).await;
    Program::run(Command::new("promtool").args(["test", "rules"]).arg(source("docker/alerts.test.yml"))).await;
}

#[tokio::test]
async fn prometheus_scrapes_all_that_the_dashboard_and_the_alerts_ask_for() {
    let world = World::household("").await;
    let (gateway, port) = (world.serve().await, free_port());
    let config = read("docker/prometheus.yml")
        .replace("15s", "200ms")
        .replace("gateway:9464", gateway.admin.trim_start_matches("http://"))
        .replace("alerts.yml", source("docker/alerts.yml").to_str().unwrap());
    std::fs::write(world.folder.path().join("prometheus.yml"), config).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    let _prometheus = Program::serve(prometheus.current_dir(&world.folder), port).await;
    let query = async |expression: &str| {
        let url = format!("http://127.0.0.1:{port}/api/v1/query?query={}", encoded(expression));
        Reply::to(gateway.http.get(url)).await.json["data"]["result"][0]["value"][1].as_str().map(String::from)
    };
    let becomes = async |expression: &str, value: &str| {
        eventually(&format!("{expression} is {value}"), async || query(expression).await.as_deref() == Some(value))
            .await
    };

    becomes("rowcast_sequencer", "1").await;
    let _streams = (gateway.stream(&jwt("maple", "sam"), "").await, gateway.resume(&jwt("maple", "sam"), "junk").await);
    world.sql("update groceries set checked = true").await;
    for (expression, value) in [
        ("rowcast_streams", "2"),
        ("rowcast_deliveries_total", "8"),
        ("rowcast_fanout_latency_seconds_count", "8"),
        ("rowcast_resumes_total{result='refused'}", "1"),
        ("rowcast_resolver_lookups_total{result='hit'}", "1"),
    ] {
        becomes(expression, value).await;
    }
    world.sql("alter table recipes disable trigger user").await;
    becomes("rowcast_resets_total{reason='observer_failed'}", "2").await;
    becomes("ALERTS{alertname='RowcastTableUnwatched'}", "1").await;

    let dashboard: Value = serde_json::from_str(&read("docker/grafana/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        assert!(query(target["expr"].as_str().unwrap()).await.is_some(), "{target} has no data");
    }
    let alerts = read("docker/alerts.yml");
    for name in alerts.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("rowcast_")) {
        assert!(query(name).await.is_some(), "no gateway exports {name}");
    }
}

#[tokio::test]
async fn every_metric_is_documented_and_no_series_comes_from_a_tenant() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let series = async || {
        let text = Reply::to(gateway.http.get(format!("{}/metrics", gateway.admin))).await.text;
        text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect::<Vec<_>>()
    };
    let before = series().await;
    world.sql("select rowcast.put_user(n::text, 'u') from generate_series(1, 50) n").await;
    for tenant in 1..=50 {
        gateway.stream(&jwt(&tenant.to_string(), "u"), "").await;
    }
    assert_eq!(series().await, before);
    let manual = read("docs/operations.md");
    for name in
        before.iter().filter_map(|line| line.strip_prefix("# TYPE ")).filter(|name| name.starts_with("rowcast_"))
    {
        assert_contains(&manual, &format!("`{name}`"));
    }
}

#[tokio::test]
async fn a_failed_requests_log_line_names_its_tenant_and_not_its_record_or_token() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let token = jwt("maple", "sam");
    world.sql("alter schema rowcast rename to elsewhere").await;
    let reply = gateway.get("/api/aep/groceries/987654321", &token).await;
    let request_id = reply.json["request_id"].as_str().unwrap();
    eventually("the failure is logged", async || gateway.log().contains(request_id)).await;
    let log = gateway.log();
    let line: Value = serde_json::from_str(log.lines().find(|line| line.contains(request_id)).unwrap()).unwrap();
    assert_eq!(line["span"], json!({"name": "request", "method": "GET", "route": "/api/aep", "tenant": "maple"}));
    assert!(!log.contains("987654321") && !log.contains(&token));
}
