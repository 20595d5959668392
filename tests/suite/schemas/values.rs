//! Names, keys and values.

use super::*;

#[tokio::test]
async fn any_identifier_works() {
    let name = r#""My ""odd"" schema"."T.a'b\le; %s $$ é""#;
    let schema = format!(
        r#"create schema "My ""odd"" schema"; create table {name} ("select" int primary key, "te'n\ant" text, "a ""b""
c" text, t0 text, old text, new text)"#
    );
    let mut table = Table::new(&schema, &format!("table = '''{name}'''\ntenant = '''te'n\\ant'''")).await;
    let created = table
        .gateway
        .send("POST", "/api/aep/things", &table.token, json!({"select": 1, "a \"b\"\nc": "x", "t0": "y"}))
        .await;
    assert_eq!((created.status, &created.json["a \"b\"\nc"]), (201, &json!("x")));
    assert_eq!(table.stream.next().await.data["record"], created.json);
    assert_eq!(table.get("things").await.json["results"][0], created.json);
    assert_eq!(
        table.heard(&format!("select rowcast.deny('t', 'users/other', 'thing/1'); delete from {name}")).await,
        ["deleted things/1"]
    );
}

#[tokio::test]
async fn any_key_makes_a_path_that_leads_back_to_its_record() {
    for (columns, keys, row, path) in [
        ("id uuid primary key", "", "'9F3C0A41-0000-4000-8000-00000000000A'", "9f3c0a41-0000-4000-8000-00000000000a"),
        ("id text primary key", "", "'a/b, ü%?#'", "a%2Fb%2C%20%C3%BC%25%3F%23"),
        ("id text primary key", "", "'-'", "%2D"),
        ("id numeric primary key", "", "1.50", "1.50"),
        ("id bytea primary key", "", "'\\xff'", "%5Cxff"),
        ("id timestamptz primary key", "", "'2030-01-01 02:00+02'", "2030-01-01T00%3A00%3A00%2B00%3A00"),
        ("a text, b int, primary key (a, b)", "", "'x,%2C', -2", "x%2C%252C,-2"),
        ("a text not null, b int not null, unique (a, b)", "key = ['b', 'a']", "'x', 2", "2,x"),
        (
            "code text primary key, id int, path text",
            "rename = { id = 'number', path = 'tree_path' }",
            "'c', 5, 'a.b'",
            "c",
        ),
    ] {
        let mut table = Table::new(&format!("create table things ({columns})"), keys).await;
        let path = format!("things/{path}");
        let events = table.events(&format!("insert into things values ({row})")).await;
        assert_eq!(summary(&events), [format!("created {path}")]);
        assert_eq!(table.get(&path).await.json, events[0].data["record"]);
        let target = rowcast::db::literal(&format!("thing/{}", events[0].data["id"].as_str().unwrap()));
        table
            .world
            .sql(&format!("select rowcast.put_user('t', 'guest'), rowcast.allow('t', 'users/guest', {target})"))
            .await;
        assert_eq!(table.gateway.get("/api/aep/things", &jwt("t", "guest")).await.json["results"][0]["path"], path);
        assert_eq!(
            Reply::to(table.gateway.request("DELETE", &format!("/api/aep/{path}"), &table.token)).await.status,
            204
        );
    }
}

#[tokio::test]
async fn every_common_type_arrives_exactly_whatever_the_writers_settings() {
    let columns = [
        ("int8", "9223372036854775807", "9223372036854775807"),
        ("numeric", "12345678901234567890.123456789012345678900", "12345678901234567890.123456789012345678900"),
        ("numeric", "NaN", r#""NaN""#),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("float4", "-Infinity", r#""-Infinity""#),
        ("money", "1234.5", r#""$1,234.50""#),
        ("timestamptz", "2030-01-01 12:00:00.123456+02", r#""2030-01-01T10:00:00.123456+00:00""#),
        ("timestamp", "2030-01-01 12:00", r#""2030-01-01T12:00:00""#),
        ("date", "infinity", r#""infinity""#),
        ("interval", "1 day 2 hours", r#""P1DT2H""#),
        ("tstzrange", "[2030-01-01 12:00+02,)", r#""[\"2030-01-01 10:00:00+00\",)""#),
        ("bytea", "\\x00ff", r#""\\x00ff""#),
        ("text", "😀 \u{1}", "\"😀 \\u0001\""),
        ("char(3)", "a", r#""a  ""#),
        ("inet", "10.0.0.1/8", r#""10.0.0.1/8""#),
        ("mood", "glad", r#""glad""#),
        ("pair", "(1,x)", r#"{"a":1,"b":"x"}"#),
        ("positive", "5", "5"),
        ("int[]", "{{1,NULL},{3,4}}", "[[1,null],[3,4]]"),
        ("jsonb", r#"{"n": 1.000000000000000000001}"#, r#"{"n": 1.000000000000000000001}"#),
        ("json", "{\"a\":\r\n\n1}", r#"{"a":   1}"#),
        ("json", r#"["\u0000", "\ud800", 1e999]"#, r#"["\u0000", "\ud800", 1e999]"#),
        (
            "json",
            &format!("{}{}", "[".repeat(500), "]".repeat(500)),
            &format!("{}{}", "[".repeat(500), "]".repeat(500)),
        ),
    ];
    let each = |part: &dyn Fn(usize) -> String| (0..columns.len()).map(part).collect::<String>();
    let schema = format!(
        "create type mood as enum ('glad'); create type pair as (a int, b text); create domain positive as int check (value > 0);
         create table things (id int primary key {})",
        each(&|n| format!(", c{n} {}", columns[n].0))
    );
    let mut table = Table::new(&schema, "").await;
    let settings = "set timezone = 'Asia/Tokyo'; set intervalstyle = 'sql_standard'; set bytea_output = 'escape'; set extra_float_digits = -5; set datestyle = 'German'";
    let insert = format!(
        "{settings}; insert into things values (1 {})",
        each(&|n| format!(", {}", rowcast::db::literal(columns[n].1)))
    );
    let record = format!(r#"{{"id":"1","path":"things/1"{}}}"#, each(&|n| format!(r#","c{n}":{}"#, columns[n].2)));
    assert_contains(&table.events(&insert).await[0].raw, &format!("\"record\":{record}}}"));
    assert_eq!(table.get("things/1").await.text, record);
}

#[tokio::test]
async fn a_row_of_many_megabytes_is_announced_without_its_record() {
    let mut table = Table::new("create table things (id int primary key, body text, note text)", "").await;
    for sql in ["insert into things values (1, repeat('x', 30000000))", "update things set note = 'a'"] {
        let event = table.events(sql).await.remove(0);
        assert!(event.data["record_omitted"] == true && event.data.get("record").is_none());
    }
    assert_eq!(table.get("things/1").await.json["body"].as_str().unwrap().len(), 30_000_000);
    assert_eq!(table.events("update things set body = repeat('x', 1000000)").await[0].data["record"]["note"], "a");
}

#[tokio::test]
async fn a_soft_delete_is_a_delete_and_its_undoing_a_create() {
    let keys = "deleted_when = 'deleted_at != null'\ncolumns = ['name']";
    let mut table = Table::new(
        "create table things (id int primary key, name text, deleted_at date); insert into things values (1)",
        keys,
    )
    .await;
    assert_eq!(table.heard("update things set deleted_at = now()").await, ["deleted things/1"]);
    assert_eq!(table.heard("update things set name = 'Unseen'").await, NOTHING);
    assert_eq!(
        (table.get("things/1").await.status, table.get("things").await.json["results"].take()),
        (404, json!([]))
    );
    let events = table.events("update things set deleted_at = null").await;
    assert_eq!(
        (events[0].name.as_str(), &events[0].data["record"]),
        ("resource.created", &json!({"id": "1", "path": "things/1", "name": "Unseen"}))
    );
}
