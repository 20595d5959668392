//! Seeing a suspension, and lifting it.

use super::*;

const LAPSE: [&str; 2] =
    ["alter table notes disable trigger user; alter table lists disable trigger user", "rowcast migrate"];
const BOBS_FIRST: &str = "select id from rowcast.live_grants where subject = 'users/bob' and record = '1'";

#[tokio::test]
async fn doctor_explain_and_the_list_of_grants_show_it() {
    let site = Site::new(NOTES, "").await;
    let id = site.session.sql(BOBS_FIRST).await;
    site.run(&LAPSE).await;
    let report = site.command("doctor").await.unwrap();
    assert_contains(&report, "2 allow(s) on records of note are suspended");
    assert_contains(&report, "rowcast grant resume --resource note");
    let explanation = site.command("explain notes/1 --tenant t1 --user bob").await.unwrap();
    assert_contains(&explanation, &format!("denied: grant {id} is suspended"));
    let list = site.command("grant list --tenant t1").await.unwrap();
    let suspended: Vec<&str> = list.lines().filter(|line| line.contains(r#""suspended":true"#)).collect();
    assert!(suspended.len() == 2 && suspended.iter().all(|line| line.contains("users/bob")), "{list}");

    site.run(&["rowcast grant resume"]).await;
    for arguments in ["doctor", "explain notes/1 --tenant t1 --user bob", "grant list --tenant t1"] {
        let output =
            site.command(arguments).await.unwrap().replace("none is suspended", "").replace(r#""suspended":false"#, "");
        assert!(!output.contains("suspended"), "{output}");
    }
}

#[tokio::test]
async fn resume_lifts_those_that_it_names_and_no_others() {
    let site = Site::new(NOTES, "").await;
    let id = site.session.sql(BOBS_FIRST).await;
    site.run(&["select rowcast.allow('t1', 'users/al', 'list/1'), rowcast.allow('t2', 'users/jo', 'list/2')"]).await;
    let gateway = site.world.serve().await;
    let suspended = "select string_agg(resource || record, ' ' order by resource, record)
                     from rowcast.live_grants where is_suspended";
    for (narrowed, left, grants) in [
        (&*format!(" {id}"), "list1 list2 note2", "allow 1 2?, deny 1 2"),
        (" --tenant t2", "list1 note1 note2", "allow 1? 2?, deny 1 2"),
        (" --resource note", "list1 list2", "allow 1 2, deny 1 2"),
        (" --tenant t1 --resource list", "list2 note1 note2", "allow 1? 2?, deny 1 2"),
        ("", "", "allow 1 2, deny 1 2"),
    ] {
        site.run(&LAPSE).await;
        site.run(&[&format!("rowcast grant resume{narrowed}")]).await;
        site.assert_grants(&gateway, grants, narrowed).await;
        assert_eq!(site.session.sql(suspended).await, left, "{narrowed}");
    }
    assert_contains(&site.command(&format!("grant resume {id}")).await.unwrap_err(), "there is no suspended grant");
}

#[tokio::test]
async fn resume_is_refused_until_the_table_is_watched_and_then_reaches_open_streams() {
    let site = Site::new(NOTES, "").await;
    let gateway = site.world.serve().await;
    site.run(&[LAPSE[0]]).await;
    site.assert_grants(&gateway, "allow 1? 2?, deny 1 2", "unwatched").await;
    assert_contains(&site.command("grant resume").await.unwrap_err(), "is not being watched");
    site.run(&["rowcast migrate"]).await;
    site.assert_grants(&gateway, "allow 1? 2?, deny 1 2", "watched again").await;

    let mut bob = listen(&gateway, "bob").await;
    site.run(&["update notes set body = 'not for bob'", "update notes set body = ''", "rowcast grant resume"]).await;
    site.run(&["update notes set a = 1 where id = 1"]).await;
    assert_eq!(site.heard(&mut bob, "bob").await, ["access.changed note", "updated notes/1"]);
    site.run(&[REUSE_AND_MOVE]).await;
    site.assert_grants(&gateway, "allow 7, deny 7", "resumed").await;
}
