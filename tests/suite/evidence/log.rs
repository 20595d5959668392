//! A batch that cannot be logged, and a page that cannot be read.

use super::*;

#[tokio::test]
async fn a_page_that_cannot_be_read_is_a_reset() {
    for damage in ["set_byte(page, 0, 99)", "substr(page, 1, length(page) - 1)", "''"] {
        let site = Site::new(NOTES, "").await;
        let mut gateway = site.world.serve().await;
        let cursor = listen(&gateway, "ann").await.cursor;
        site.run(&["update notes set a = 1"]).await;
        site.settle().await;
        gateway.stop(Signal::SIGTERM).await;
        site.run(&[&format!("update rowcast.log set page = {damage}")]).await;
        let gateway = site.world.serve().await;
        let mut ann = gateway.resume(&jwt("t1", "ann"), &cursor).await;
        if ann.resumed() {
            assert_eq!(site.heard(&mut ann, "ann").await, ["stream.reset observer_failed"], "{damage}");
        }
        let mut ann = listen(&gateway, "ann").await;
        site.run(&["delete from notes where id = 1"]).await;
        assert_eq!(site.heard(&mut ann, "ann").await, ["deleted notes/1"], "{damage}");
    }
}

#[tokio::test]
async fn a_batch_that_keeps_failing_keeps_its_evidence_and_resets() {
    let refuse_pages = "
        create function refuse() returns trigger language plpgsql as 'begin raise ''refused''; end';
        create trigger refuse before insert on rowcast.log for each row execute function refuse()";
    for (damage, complaint, repair) in [
        (refuse_pages, "cannot be sequenced at all", "drop trigger refuse on rowcast.log"),
        ("revoke select on lists from current_user", "keeps failing", "grant select on lists to current_user"),
    ] {
        let site = Site::new(NOTES, "tuning.batch_attempts = 2").await;
        let gateway = site.world.serve().await;
        let (mut ann, mut bob) = (listen(&gateway, "ann").await, listen(&gateway, "bob").await);
        site.run(&[damage, &format!("{REUSE_AND_MOVE}; update items set body = 'x' where id = 1")]).await;
        eventually(complaint, async || gateway.log().contains(complaint)).await;
        site.run(&[repair]).await;
        site.assert_grants(&gateway, "allow 7, deny 7", damage).await;
        assert_eq!(site.heard(&mut ann, "ann").await, ["stream.reset observer_failed"], "{damage}");
        assert_eq!(site.heard(&mut bob, "bob").await.last().unwrap(), "stream.reset observer_failed", "{damage}");

        let mut ann = listen(&gateway, "ann").await;
        site.run(&["delete from items"]).await;
        assert_eq!(site.heard(&mut ann, "ann").await, ["deleted lists/1/items/1"], "{damage}");
    }
}
