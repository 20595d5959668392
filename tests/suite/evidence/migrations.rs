//! What the application's migrations, and changes to the file, do to grants.

use super::*;

const UNTOUCHED: &str = "allow 1 2, deny 1 2";
const SUSPENDED: &str = "allow 1? 2?, deny 1 2";
const MIGRATE: &str = "rowcast migrate";

#[tokio::test]
async fn rewrites_and_renames_that_keep_the_keys_keep_the_grants() {
    let widen = ["a", "b", "c"].map(|column| format!("alter table notes alter {column} type bigint"));
    let stories: [(&[&str], _); 3] = [
        (&widen.each_ref().map(String::as_str), UNTOUCHED),
        (&["vacuum full notes", "cluster notes using notes_pkey", MIGRATE], UNTOUCHED),
        (&["alter table notes rename id to number", MIGRATE], UNTOUCHED),
    ];
    assert_stories(NOTES, "", &stories).await;
}

#[tokio::test]
async fn an_altered_tables_trigger_still_gives_evidence() {
    let stories: [(&[&str], _); 2] = [
        (&[&format!("alter table notes drop a; alter table notes rename b to d; {REUSE_AND_MOVE}")], "allow 7, deny 7"),
        (&[REUSE_AND_MOVE, "alter table notes alter a type text", MIGRATE], "allow 7, deny 7"),
    ];
    assert_stories(NOTES, "", &stories).await;
}

#[tokio::test]
async fn evidence_from_before_the_key_was_renamed_is_kept() {
    let steps = [REUSE_AND_MOVE, "alter table notes rename id to number", MIGRATE];
    assert_stories(NOTES, "", &[(&steps, "allow 7, deny 7")]).await;
}

#[tokio::test]
async fn a_write_between_renaming_the_key_and_migrate_is_evidence_too() {
    let writes = format!("alter table notes rename id to number; {}", REUSE_AND_MOVE.replace(" id ", " number "));
    assert_stories(NOTES, "", &[(&[&writes, MIGRATE], "allow 7, deny 7")]).await;
}

#[tokio::test]
async fn a_table_that_is_being_rewritten_is_not_taken_for_an_empty_one() {
    let site = Site::new(NOTES, "").await;
    let gateway = site.world.serve().await;
    let migration = site.world.session().await;
    // The first rewrite sends the sequencer to a table that the second holds.
    gateway.signal(Signal::SIGSTOP);
    site.run(&["alter table notes alter a type bigint"]).await;
    migration.sql("begin; alter table notes alter b type bigint").await;
    gateway.signal(Signal::SIGCONT);
    site.run(&["update items set body = 'meanwhile'"]).await;
    migration.sql("select pg_sleep(0.3); commit; alter table notes alter c type bigint").await;
    site.assert_grants(&gateway, UNTOUCHED, "").await;
}

#[tokio::test]
async fn a_childs_change_is_sent_though_its_parents_table_is_being_rewritten() {
    let site = Site::new(NOTES, "").await;
    let gateway = site.world.serve().await;
    let (mut ann, migration) = (listen(&gateway, "ann").await, site.world.session().await);
    migration.sql("begin; alter table lists add uid uuid default gen_random_uuid()").await;
    site.run(&["update items set body = 'meanwhile' where id = 1"]).await;
    let waiting = "select count(*) > 0 from pg_locks where relation = 'lists'::regclass and not granted";
    eventually("the sequencer waits for the table", async || site.session.sql(waiting).await == "t").await;
    migration.sql("commit").await;
    assert_eq!(site.heard(&mut ann, "ann").await, ["updated lists/1/items/1"]);
}

#[tokio::test]
async fn where_ids_may_be_other_records_allows_are_suspended_and_denies_stay() {
    let recreate = format!("drop table notes, lists, items; {NOTES}; {LISTS}");
    let seed = "insert into notes values (1, 't1', 'ann', 'not for bob')";
    let (disable, enable) = ("alter table notes disable trigger user", "alter table notes enable trigger user");
    let reuse = format!("delete from notes where id = 1; {seed}");
    let touch = "update notes set body = 'not for bob, not for eve'";
    let stories: [(&[&str], _); 4] = [
        (&[&recreate, seed, MIGRATE, touch], SUSPENDED),
        (&["alter table notes alter id type bigint using 3 - id", touch], SUSPENDED),
        (&[disable, &reuse, enable, touch], SUSPENDED),
        (&[&format!("{disable}; {reuse}; {enable}"), MIGRATE, touch], SUSPENDED),
    ];
    assert_stories(NOTES, "", &stories).await;
}

#[tokio::test]
async fn a_partition_that_goes_touches_only_the_allows_on_its_own_records() {
    let refill = "create table again partition of notes for values from (0) to (2)";
    let reuse = "insert into notes values (1, 't1', 'ann', 'not for bob')";
    let stories: [(&[&str], _); 4] = [
        (&["drop table low"], "allow 1? 2, deny 1 2"),
        (&["alter table notes detach partition low"], "allow 1? 2, deny 1 2"),
        (&["truncate low", reuse], "allow 1? 2, deny 1 2"),
        (&["drop table low", refill, reuse], "allow 1? 2, deny 1 2"),
    ];
    assert_stories(PARTITIONED_NOTES, "", &stories).await;
}

#[tokio::test]
async fn a_truncate_is_evidence_that_every_record_went() {
    let steps = ["truncate notes", "insert into notes values (1, 't1', 'ann', 'not for bob')"];
    assert_stories(NOTES, "", &[(&steps, "allow, deny")]).await;
}

#[tokio::test]
async fn grants_follow_their_table_through_any_change_of_names() {
    let memo = RULES.replace("resources.note", "resources.memo");
    let swapped = memo.replace("resources.list", "resources.note").replace("'list'", "'note'").replace("memo", "list");
    for (sql, rules, name) in [
        ("", memo.clone(), "memo"),
        ("", swapped, "list"),
        ("alter table notes rename to memos", RULES.replace("table = 'notes'", "table = 'memos'"), "note"),
    ] {
        let site = Site::new(NOTES, "").await;
        // The evidence is written under the old names, and read under the new.
        site.run(&[REUSE_AND_MOVE, sql]).await;
        site.world.migrate(&rules).await;
        let gateway = site.world.serve().await;
        assert_eq!(site.stored().await, "allow 7, deny 7", "{name}");
        assert_eq!(site.session.sql("select string_agg(distinct resource, ' ') from rowcast.live_grants").await, name);
        for (user, path, expected) in
            [("bob", "notes/7", 200), ("bob", "notes/1", 404), ("eve", "notes/7", 404), ("eve", "lists/1", 404)]
        {
            assert_eq!(status(&gateway, user, path).await, expected, "{user} on {path}, as {name}");
        }
    }
}

#[tokio::test]
async fn another_key_is_refused_while_denies_name_the_old_one() {
    let site = Site::new(NOTES, "").await;
    site.run(&["update notes set a = 3 - id; alter table notes alter a set not null, add unique (a)"]).await;
    site.world.configure(&RULES.replace("writable = true", "key = ['a'], hidden = ['id']"));
    assert_contains(&site.command("migrate").await.unwrap_err(), "its key has changed, so 2 deny grant(s)");
    assert_eq!(site.stored().await, UNTOUCHED);
    site.run(&["select rowcast.revoke(id) from rowcast.grants where effect = 'deny'", MIGRATE]).await;
    assert_eq!(site.stored().await, "allow 1? 2?, deny");
}

#[tokio::test]
async fn an_empty_file_is_refused() {
    let site = Site::new(NOTES, "").await;
    let triggers = async || site.session.sql("select count(*) from pg_trigger where tgname like 'rowcast%'").await;
    let before = triggers().await;
    std::fs::write(site.world.config_file(), "").unwrap();
    let mut migrate = site.world.command(&["migrate"]);
    let output = migrate.env("ROWCAST_DATABASE_URL", &site.world.url).output().await.unwrap();
    assert!(!output.status.success());
    assert_contains(&String::from_utf8_lossy(&output.stderr), "the file names no resource");
    assert_eq!(triggers().await, before);
}

#[tokio::test]
async fn a_deny_follows_a_key_change_that_was_captured_before_the_key_became_a_string() {
    let steps = ["update notes set id = 7 where id = 2; alter table notes alter id type text", MIGRATE];
    assert_stories(NOTES, "", &[(&steps, "allow 1? 7?, deny 1 7")]).await;
}

#[tokio::test]
async fn a_move_between_partitions_is_not_taken_by_the_insert_of_an_applications_trigger() {
    let companion = "create function add_companion() returns trigger language plpgsql as
            $$ begin insert into notes values (new.id + 50, new.home); return null; end $$;
        create trigger companion after insert on notes for each row when (new.id < 50) execute function add_companion()";
    let steps = [companion, "update notes set id = 7 where id = 1"];
    assert_stories(PARTITIONED_NOTES, "", &[(&steps, "allow 2 7, deny 2 7")]).await;
}
