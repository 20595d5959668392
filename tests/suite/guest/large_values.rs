//! Values that are too large to capture for nothing.

use super::*;

/// SQL for text that does not compress.
fn noise(kilobytes: usize) -> String {
    format!("(select string_agg(md5(n::text), '') from generate_series(1, {}) n)", kilobytes * 32)
}

#[tokio::test]
async fn a_large_column_that_is_not_sent_is_neither_read_nor_captured() {
    for keys in ["columns = ['id', 'counter']", "hidden = ['blob']"] {
        let world = things("create table things (id int primary key, counter int, blob bytea)", keys).await;
        let session = world.session().await;
        session.sql(&format!("insert into things values (1, 0, {}::bytea)", noise(1024))).await;
        let session = world.session().await;
        session.sql("begin; update things set counter = 1").await;
        let fetched =
            "select pg_stat_get_xact_blocks_fetched(reltoastrelid) from pg_class where oid = 'things'::regclass";
        assert_eq!(session.sql(fetched).await, "0", "{keys}");
        session.sql("commit; delete from things").await;
        let sizes = "select count(*) = 3 and max(bytes) < 100 and max(octet_length(images::text)) < 100
                     from rowcast.outbox where layout is not null";
        assert_eq!(session.sql(sizes).await, "t", "{keys}");
    }
}

#[tokio::test]
async fn a_later_grants_filter_on_a_large_hidden_value_gives_streams_and_requests_one_answer() {
    let allow = |filter: &str| format!("select rowcast.allow('t', 'users/guest', 'thing', filter => $${filter}$$)");
    let deny = "select rowcast.allow('t', 'users/guest', 'thing'),
                    rowcast.deny('t', 'users/guest', 'thing', filter => $$secret.startsWith('shut')$$)";
    for grant in [&allow("secret.startsWith('open')"), &allow("!secret.startsWith('shut')"), deny] {
        let world =
            things("create table things (id int primary key, size int, secret text)", "hidden = ['secret']").await;
        world.sql(&format!("insert into things values (1, 0, 'open' || {0}), (2, 0, 'shut' || {0})", noise(8))).await;
        let (gateway, token) = (world.serve().await, jwt("t", "guest"));
        let mut stream = gateway.stream(&token, "").await;
        // This write is captured before the trigger has learnt of the filter, so a refetch may stand in for it.
        world.sql(&format!("{grant}; update things set size = 1")).await;
        for (id, status) in [(1, 200), (2, 404)] {
            assert_eq!(gateway.get(&format!("/api/aep/things/{id}"), &token).await.status, status, "{grant}");
        }
        let heard = stream.heard(&world, "t").await;
        assert!(heard.contains(&"access.changed thing".into()), "{grant}: {heard:?}");
        assert!(heard.iter().all(|event| !event.contains("things/2")), "{grant}: {heard:?}");

        let has_learnt = async || {
            world.sql("update things set size = size + 1").await;
            let heard = stream.heard(&world, "t").await;
            assert!(!heard.is_empty() && heard.iter().all(|event| !event.contains("things/2")), "{grant}: {heard:?}");
            heard == ["updated things/1"]
        };
        eventually("the trigger captures the value", has_learnt).await;
    }
}

#[tokio::test]
async fn a_streams_filter_loses_no_record_to_a_value_too_large_to_send() {
    let world = things("create table things (id int primary key, size int, body text)", "").await;
    let (gateway, token) = (world.serve().await, jwt("t", "u"));
    for filter in ["body.startsWith('yes')", "!body.startsWith('no')"] {
        let query = format!("filter={}", encoded(filter));
        let mut stream = gateway.stream(&token, &format!("?resources=thing&{query}")).await;
        for (sql, event) in [
            ("insert into things values (1, 0, 'yes' || repeat('x', 1100000))", "created things/1"),
            ("update things set size = 1", "updated things/1"),
            ("delete from things", "deleted things/1"),
        ] {
            world.sql(sql).await;
            let heard = stream.heard(&world, "t").await;
            assert_eq!(heard, [event], "{filter}");
        }
        world.sql("insert into things values (2, 0, 'no')").await;
        world.sql("delete from things").await;
        assert_eq!(stream.heard(&world, "t").await, NOTHING, "{filter}");
    }
}

#[tokio::test]
async fn values_past_every_limit_of_an_image_commit_and_end_in_a_refetch() {
    let world = things("create table things (id int primary key, a text, b text, c text)", "").await;
    let filter = "a.startsWith('x') && b.startsWith('x') && c.startsWith('x')";
    world.sql(&format!("select rowcast.allow('t', 'users/guest', 'thing', filter => $${filter}$$)")).await;
    let gateway = world.serve().await;
    let mut guest = gateway.stream(&jwt("t", "guest"), "").await;
    let mut other = gateway.stream(&jwt("t", "u"), "").await;
    // One value of over 16 MiB, then an image of over 32 MiB.
    for (id, megabytes) in [(1, [17, 1, 1]), (2, [12, 12, 12])] {
        let values = megabytes.map(|count| format!("repeat('x', {count} << 20)")).join(", ");
        world.sql(&format!("insert into things values ({id}, {values})")).await;
        assert_eq!(guest.heard(&world, "t").await, ["access.changed thing"]);
        assert_eq!(other.drain(&world, "t").await[0].data["record_omitted"], true);
    }
}
