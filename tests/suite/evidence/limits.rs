//! Each of the sequencer's limits, lowered until it is reached.

use super::*;

const RESET: [&str; 1] = ["stream.reset bulk_change"];

#[tokio::test]
async fn a_transaction_past_a_limit_resets_and_keeps_its_evidence() {
    let notes = "insert into notes select n, 't1', 'ann' from generate_series(10, 40) n";
    let large_parent = "update lists set body = repeat('x', 9000) where id = 1";
    let grants = "select rowcast.allow('t1', 'users/' || n, 'list') from generate_series(1, 40) n";
    let parents = "insert into lists select n, 't1', 'ann' from generate_series(10, 40) n;
                   insert into items select n, n from generate_series(10, 40) n";
    let unharmed = ["updated lists/2/items/2"];
    for (limit, sql, kim_hears) in [
        ("capture.bulk_rows = 20", notes, unharmed),
        ("capture.bulk_rows = 40\ntuning.rows_at_once = 2", parents, unharmed),
        ("tuning.transaction_versions = 20", notes, unharmed),
        ("tuning.transaction_bytes = 8000", large_parent, unharmed),
        ("tuning.transaction_bytes = 8000", grants, unharmed),
        ("tuning.transaction_parents = 20", parents, RESET),
    ] {
        let site = Site::new(NOTES, limit).await;
        let gateway = site.world.serve().await;
        let mut streams = Vec::new();
        for user in ["ann", "bob", "eve"] {
            streams.push((user, listen(&gateway, user).await));
        }
        let mut kim = listen(&gateway, "kim").await;
        let steps = [&format!("{sql}; {REUSE_AND_MOVE}"), "update items set body = 'x' where id = 2"];
        site.run_frozen(&gateway, &steps).await;
        site.assert_grants(&gateway, "allow 7, deny 7", limit).await;
        for (user, stream) in &mut streams {
            let mut heard = site.heard(stream, user).await;
            heard.retain(|event| !event.starts_with("access.changed"));
            assert_eq!(heard, RESET, "{user}: {limit}");
        }
        assert_eq!(site.heard(&mut kim, "kim").await, kim_hears, "{limit}");
    }
}

#[tokio::test]
async fn however_a_backlog_is_cut_each_change_is_judged_by_the_parents_and_shares_of_its_moment() {
    let backlog = [
        "update items set body = 'not for bob, not for kim' where id = 1",
        "update items set body = '' where id = 1",
        "select rowcast.allow('t1', 'users/bob', 'list/1')",
        "insert into items select n, 1, 'not for kim' from generate_series(3, 5) n",
        "select rowcast.revoke(id) from rowcast.grants where resource = 'list'",
        "update items set body = 'not for bob' where id = 3",
        "update notes set body = 'not for eve' where id = 1",
        REUSE_AND_MOVE,
        "delete from items where id > 3",
        "update lists set home = 't2', author = 'kim' where id = 1",
        "update items set body = 'not for ann' where id = 1",
        "delete from lists where id = 1",
    ];
    let mut unlimited = None;
    for limits in ["", "batch_bytes = 1", "batch_bytes = 300, held_bytes = 1, rows_at_once = 1", "held_bytes = 1"] {
        let site = Site::new(NOTES, &format!("tuning = {{ {limits} }}")).await;
        let gateway = site.world.serve().await;
        let mut streams = Vec::new();
        for user in ["ann", "bob", "eve", "kim"] {
            streams.push((user, listen(&gateway, user).await));
        }
        site.run_frozen(&gateway, &backlog).await;
        site.assert_grants(&gateway, "allow 7, deny 7", limits).await;
        let mut heard = Vec::new();
        for (user, stream) in &mut streams {
            heard.push(site.heard(stream, user).await);
        }
        let of_items: Vec<&String> = heard[1].iter().filter(|event| event.contains("items/")).collect();
        assert_eq!(
            of_items,
            ["created lists/1/items/3", "created lists/1/items/4", "created lists/1/items/5"],
            "{limits}"
        );
        assert!(heard.iter().flatten().all(|event| !event.starts_with("stream.reset")), "{limits}: {heard:?}");
        assert_eq!(unlimited.get_or_insert(heard.clone()), &heard, "{limits}");
    }
}

#[tokio::test]
async fn a_cursor_resumes_across_pages_of_any_size() {
    for (limit, pages) in [("page_entries = 2", "3"), ("page_bytes = 1", "5")] {
        let site = Site::new(NOTES, &format!("tuning.{limit}")).await;
        let mut gateway = site.world.serve().await;
        let (mut ann, head) = (listen(&gateway, "ann").await, site.world.head("t1").await);
        site.run(&["insert into items select n, 1 from generate_series(3, 7) n"]).await;
        assert_eq!(ann.next().await.summary(), "created lists/1/items/3");
        let count = format!("select count(*) from rowcast.log where tenant = 't1' and last_sequence > {head}");
        assert_eq!(site.session.sql(&count).await, pages, "{limit}");
        gateway.stop(Signal::SIGKILL).await;
        let gateway = site.world.serve().await;
        let mut ann = gateway.resume(&jwt("t1", "ann"), &ann.cursor).await;
        assert_eq!(
            site.heard(&mut ann, "ann").await,
            [4, 5, 6, 7].map(|id| format!("created lists/1/items/{id}")),
            "{limit}"
        );
    }
}
