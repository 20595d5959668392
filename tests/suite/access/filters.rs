//! The CEL subset, on streams and lists alike.

use crate::support::*;

const SCHEMA: &str = r#"create table tasks (
    id int primary key, tenant text default 't', name text, big numeric, due timestamptz, tags text[],
    done boolean, assignee text, extra jsonb, "the size" int, secret text)"#;
const RULES: &str = "resources.task = { table = 'tasks', plural = 'tasks', tenant = 'tenant', hidden = ['secret'] }";
const ROWS: &str = r#"insert into tasks (id, name, big, due, tags, done, assignee, extra, "the size", secret) values
    (1, 'Apple', 9007199254740993, '2030-01-01 12:00+00', '{a,b}', true, 'u', '{"level": 2}', 1, 'x'),
    (2, 'apple''s', 9007199254740992, '2030-01-01 12:00+02', '{}', false, 'v', '{}', 2, 'y'),
    (3, null, null, null, null, null, null, null, null, null)"#;

async fn tasks(setup: &str) -> (World, Gateway) {
    let world = World::new(SCHEMA, RULES).await;
    world.sql(&format!("select rowcast.put_user('t', 'u', 'Apple'); {setup}")).await;
    let gateway = world.serve().await;
    (world, gateway)
}

async fn listed(gateway: &Gateway, query: &str) -> String {
    let reply = gateway.get(&format!("/api/aep/tasks{query}"), &jwt("t", "u")).await;
    reply.json["results"].as_array().expect(&reply.text).iter().map(|record| record["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn streams_and_lists_agree_on_what_a_filter_means() {
    let (world, gateway) = tasks("select rowcast.allow('t', 'everyone', '*')").await;
    let mut cases = Vec::new();
    for (filter, ids) in [
        ("name == 'Apple'", "1"),
        ("name != 'Apple'", "23"),
        ("name < 'a'", "1"),
        ("!(name < 'a')", "23"),
        (r#"name.contains("'") || name.startsWith('A') && name.endsWith('le')"#, "12"),
        ("name == subject.display_name", "1"),
        ("big == 9007199254740993", "1"),
        ("big < 9007199254740992.5", "2"),
        ("big > -1", "12"),
        ("due == '2030-01-01T10:00:00Z'", "2"),
        ("due > timestamp('2030-01-01T12:30:00+01:00')", "1"),
        ("'a' in tags", "1"),
        ("!('a' in tags)", "23"),
        ("id in [1, 3]", "13"),
        ("assignee in [subject.id, null]", "13"),
        ("done", "1"),
        ("!done", "23"),
        ("has(name)", "12"),
        ("name == null", "3"),
        ("extra.level >= 2", "1"),
        ("record.`the size` == 2", "2"),
        ("name != subject.email", ""),
        (r#"name == "'); drop table tasks; --""#, ""),
    ] {
        let query = format!("?resources=task&filter={}", encoded(filter));
        cases.push((filter, ids, gateway.stream(&jwt("t", "u"), &query).await, query));
    }
    world.sql(ROWS).await;
    for (filter, ids, mut stream, query) in cases {
        let heard: String =
            stream.drain(&world, "t").await.iter().map(|event| event.data["id"].as_str().unwrap()).collect();
        assert_eq!((heard.as_str(), listed(&gateway, &query).await.as_str()), (ids, ids), "{filter}");
    }
}

#[tokio::test]
async fn a_record_that_leaves_a_filter_is_hidden_and_one_that_enters_is_updated() {
    let (world, gateway) =
        tasks(&format!("select rowcast.allow('t', 'everyone', 'task', filter => 'secret != \"z\"'); {ROWS}")).await;
    let mut stream = gateway.stream(&jwt("t", "u"), "?resources=task&filter=done").await;
    world.sql("update tasks set done = not done").await;
    let events = stream.drain(&world, "t").await;
    assert_eq!(summary(&events), ["hidden tasks/1", "updated tasks/2"]);
    assert_eq!(events[0].data, json!({"resource": "task", "path": "tasks/1", "id": "1"}));
    world.sql("update tasks set secret = 'z'").await;
    world.sql("update tasks set secret = 'y'").await;
    let events = stream.drain(&world, "t").await;
    assert_eq!(summary(&events), ["hidden tasks/2", "updated tasks/2"]);
    assert!(!events[1].raw.contains("secret"));
}

#[tokio::test]
async fn a_filter_with_no_answer_never_allows_and_always_denies() {
    let (world, gateway) = tasks(ROWS).await;
    for filter in ["name ==", "gone == 1", "name != subject.email", "true || subject.rank > 1"] {
        world.sql(&format!("select rowcast.revoke(id) from rowcast.grants; select rowcast.allow('t', 'everyone', 'task', filter => '{filter}')")).await;
        assert_eq!(listed(&gateway, "").await, "", "{filter}");
        world.sql("select rowcast.allow('t', 'everyone', 'task')").await;
        assert_eq!(listed(&gateway, "").await, "123");
        world.sql(&format!("select rowcast.deny('t', 'everyone', 'task', filter => '{filter}')")).await;
        assert_eq!(listed(&gateway, "").await, "", "{filter}");
        assert_eq!(gateway.get("/api/aep/tasks/1", &jwt("t", "u")).await.status, 404);
    }
}

#[tokio::test]
async fn a_bad_filter_is_refused_with_its_cause() {
    let (_world, gateway) = tasks("").await;
    for (filter, complaint) in [
        ("secret == 'x'".into(), "task has no field `secret`"),
        ("nmae == 'x'".into(), "did you mean `name`?"),
        ("name ==".into(), "not valid CEL"),
        ("name.matches('a')".into(), "do not support `matches`"),
        ("big == 'x'".into(), "holds a number"),
        (format!("{}done{}", "!(".repeat(200), ")".repeat(200)), "nests deeper than 32"),
        (format!("name == '{}'", "x".repeat(5000)), "longer than 4096"),
    ] {
        for path in ["/api/events?resources=task&", "/api/aep/tasks?"] {
            let reply = gateway.get(&format!("{path}filter={}", encoded(&filter)), &jwt("t", "u")).await;
            assert_eq!(reply.outcome(), "400 invalid_filter");
            assert_contains(&reply.text, complaint);
        }
    }
}
