//! What deletes and changes of key do to grants.

use super::*;

const TEXT_NOTES: &str = "create table notes (id text primary key, home text, author text, body text)";
const NEW_NOTE_1: &str = "insert into notes values (1, 't1', 'ann', 'not for bob')";

#[tokio::test]
async fn a_bulk_transaction_keeps_its_evidence() {
    let bulk = "update notes set a = 1 where id = 1;
        insert into notes select n, 't1', 'ann' from generate_series(10, 60) n;
        update notes set a = 2 where id = 1; delete from notes where id = 1";
    let stories: [(&[&str], _); 2] = [
        (&[bulk, NEW_NOTE_1], "allow 2, deny 2"),
        (&[&format!("{bulk}; update notes set id = id + 100"), NEW_NOTE_1], "allow 102, deny 102"),
    ];
    assert_stories(NOTES, "capture.bulk_rows = 10", &stories).await;
}

#[tokio::test]
async fn another_tenants_backlog_costs_no_evidence() {
    let mut steps = vec![REUSE_AND_MOVE];
    steps.extend(["update lists set body = repeat(gen_random_uuid()::text, 100) where id = 2"; 30]);
    let limits = "tuning = { batch_bytes = 8000, held_bytes = 8000, transaction_bytes = 4000 }";
    assert_stories(NOTES, limits, &[(&steps, "allow 7, deny 7")]).await;
}

#[tokio::test]
async fn a_merge_is_not_taken_for_a_move_between_partitions() {
    let version = Session::open(&CLUSTER.url("postgres", "postgres")).await.sql("show server_version_num").await;
    if version.parse::<u32>().unwrap() < 150_000 {
        return;
    }
    let merge = |update: &str| {
        format!(
            "merge into notes using (values (1), (5), (2)) source (id) on notes.id = source.id
             when matched and source.id = 1 then delete when matched then update set {update}
             when not matched then insert values (source.id, 't1', 'ann', 'not for bob')"
        )
    };
    let stories: [(&[&str], _); 2] =
        [(&[&merge("body = 'not for eve'")], "allow 2, deny 2"), (&[&merge("id = 0")], "allow 0, deny 0")];
    assert_stories(PARTITIONED_NOTES, "", &stories).await;
}

#[tokio::test]
async fn a_grant_on_another_tenants_id_does_not_follow_that_record() {
    let site = Site::new(TEXT_NOTES, "").await;
    site.run(&["insert into notes values ('draft', 't1', 'ann')"]).await;
    let gateway = site.world.serve().await;
    site.run(&[
        "select rowcast.allow('t2', 'tokens/' || id, 'note/draft') from rowcast.create_token('t2', 'kim', 'k')",
    ])
    .await;
    site.settle().await;
    let mut kim = listen(&gateway, "kim").await;
    for sql in ["update notes set id = 'not for kim' where id = 'draft'", "delete from notes where id = 'not for kim'"]
    {
        site.run(&[sql]).await;
        site.settle().await;
        let grant = "select record || ' ' || is_suspended from rowcast.live_grants where tenant = 't2'";
        assert_eq!(site.session.sql(grant).await, "draft false", "{sql}");
    }
    assert_eq!(site.heard(&mut kim, "kim").await, NOTHING);
}

#[tokio::test]
async fn a_key_as_long_as_an_index_allows_takes_its_grants_along_and_resets_no_one() {
    let site = Site::new(TEXT_NOTES, "").await;
    let gateway = site.world.serve().await;
    let (mut bob, mut eve) = (listen(&gateway, "bob").await, listen(&gateway, "eve").await);
    let mut kim = listen(&gateway, "kim").await;
    let random = "select left('x' || string_agg(md5(n::text), ''), 2680) from generate_series(1, 90) n";
    let key = site.session.sql(random).await;
    let reply = gateway.send("PATCH", "/api/aep/notes/1", &jwt("t1", "ann"), json!({"id": key})).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    site.assert_grants(&gateway, &format!("allow 2 {key}, deny 2 {key}"), "").await;
    assert_eq!(site.heard(&mut bob, "bob").await, ["deleted notes/1".into(), format!("created notes/{key}")]);
    assert_eq!(site.heard(&mut eve, "eve").await, NOTHING);
    assert_eq!(site.heard(&mut kim, "kim").await, NOTHING);
}

#[tokio::test]
async fn truncating_the_grants_revokes_them() {
    let site = Site::new(NOTES, "").await;
    site.run(&["insert into notes values (3, 't1', 'ann')"]).await;
    let gateway = site.world.serve().await;
    let (mut bob, mut eve) = (listen(&gateway, "bob").await, listen(&gateway, "eve").await);
    let status = async |user, id| status(&gateway, user, &format!("notes/{id}")).await;
    assert_eq!([status("bob", 1).await, status("eve", 3).await], [200; 2]);
    site.run(&["truncate rowcast.grants", "update notes set body = 'not for bob, not for eve'"]).await;
    assert_eq!([status("bob", 1).await, status("eve", 3).await], [404; 2]);
    assert_eq!(site.heard(&mut bob, "bob").await, ["access.changed note"]);
    assert_eq!(site.heard(&mut eve, "eve").await, ["access.changed note"]);
    assert_eq!(site.stored().await, "allow, deny");
}

#[tokio::test]
async fn a_dump_restored_elsewhere_keeps_its_undrained_evidence() {
    let site = Site::new(NOTES, "").await;
    site.world.serve().await.stop(Signal::SIGTERM).await;
    site.run(&[REUSE_AND_MOVE]).await;
    let dump = site.world.folder.path().join("dump");
    Program::run(Command::new(CLUSTER.program("pg_dump")).args(["-Fc", &site.world.url, "-f"]).arg(&dump)).await;

    let other = rowcast::db::Cluster::start("fsync = off").unwrap();
    for (cluster, steps) in [(&other, &[][..]), (&*CLUSTER, &["rowcast migrate"])] {
        let world = World::bare(cluster, "").await;
        let mut restore = Command::new(cluster.program("pg_restore"));
        Program::run(restore.args(["-1", "--no-owner", "-d", &world.url]).arg(&dump)).await;
        world.configure(RULES);
        let copy = Site { session: world.session().await, world };
        copy.run(steps).await;
        let gateway = copy.world.serve().await;
        copy.assert_grants(&gateway, "allow 7, deny 7", &format!("{steps:?}")).await;
    }
}
