//! Every way of writing a row.

use super::*;

const SCHEMA: &str = "create table things (id int primary key, name text); insert into things values (1, 'a')";

#[tokio::test]
async fn copy_upsert_merge_and_replicas_are_captured() {
    let mut table = Table::new(SCHEMA, "").await;
    let file = table.world.folder.path().join("rows.csv");
    std::fs::write(&file, "2,b\n3,c\n").unwrap();
    Program::run(Command::new(CLUSTER.program("psql")).args([
        &table.world.url,
        "-Xc",
        &format!("\\copy things from '{}' csv", file.display()),
    ]))
    .await;
    assert_eq!(table.heard("").await, ["created things/2", "created things/3"]);
    let upsert =
        "insert into things values (1, 'z'), (2, 'b'), (4, 'd') on conflict (id) do update set name = excluded.name";
    assert_eq!(table.heard(upsert).await, ["updated things/1", "created things/4"]);
    Session::open(&CLUSTER.url("postgres", &table.world.name))
        .await
        .sql("set session_replication_role = replica; delete from things where id = 4")
        .await;
    assert_eq!(table.heard("").await, ["deleted things/4"]);
    if table.world.sql("select current_setting('server_version_num')::int >= 150000").await == "t" {
        let merge = "merge into things using (values (3), (5)) s (id) on s.id = things.id when matched then delete when not matched then insert values (s.id)";
        let mut heard = table.heard(merge).await;
        heard.sort();
        assert_eq!(heard, ["created things/5", "deleted things/3"]);
    }
}

#[tokio::test]
async fn an_applications_trigger_that_rewrites_its_row_yields_the_final_state() {
    for name in ["a_first", "z_last"] {
        let trigger = format!(
            "create function shout() returns trigger language plpgsql as $$
             begin update things set name = upper(name) where id = new.id and name <> upper(name); return null; end $$;
             create trigger {name} after insert or update on things for each row execute function shout()"
        );
        let mut table = Table::new(&format!("{SCHEMA}; {trigger}"), "").await;
        let events =
            table.events("insert into things values (2, 'b'); update things set name = 'c' where id = 1").await;
        let heard: Vec<_> =
            events.iter().map(|event| format!("{} {}", event.summary(), event.data["record"]["name"])).collect();
        assert_eq!(heard, ["created things/2 \"B\"", "updated things/1 \"C\""]);
        assert_eq!(table.heard("update things set name = 'c' where id = 1").await, NOTHING);
    }
}

#[tokio::test]
async fn capture_fails_no_serializable_or_repeatable_read_writer() {
    for level in ["serializable", "repeatable read"] {
        let mut table = Table::new(SCHEMA, "").await;
        let (first, second) = (table.world.session().await, table.world.session().await);
        table.world.sql("select rowcast.allow('t', 'users/other', 'thing/1')").await;
        for (session, id) in [(&first, 2), (&second, 3)] {
            session
                .sql(&format!(
                    "begin isolation level {level}; select rowcast.act_as('u'); insert into things values ({id})"
                ))
                .await;
        }
        table
            .world
            .sql("select rowcast.revoke(id) from rowcast.grants; select rowcast.allow('t', 'users/other', 'thing/1')")
            .await;
        first.sql("delete from things where id = 1; commit").await;
        second.sql("insert into things values (4); commit").await;
        assert_eq!(
            table.heard("").await,
            ["created things/2", "deleted things/1", "created things/3", "created things/4"]
        );
        assert_eq!(table.world.sql("select count(*) from rowcast.grants").await, "0");
    }
}

#[tokio::test]
async fn two_phase_commit_works_without_notify() {
    let mut table = Table::new(SCHEMA, "[capture]\nnotify = false").await;
    table.world.sql("begin; insert into things values (2); prepare transaction 'two-phase'").await;
    assert_eq!(table.heard("insert into things values (3)").await, ["created things/3"]);
    assert_eq!(table.heard("commit prepared 'two-phase'").await, ["created things/2"]);
}

#[tokio::test]
async fn a_truncate_resets_and_takes_the_grants_along() {
    let mut table = Table::new(SCHEMA, "").await;
    table.world.sql("select rowcast.allow('t', 'users/other', 'thing/1')").await;
    assert_eq!(table.heard("begin; truncate things; rollback").await, NOTHING);
    table.assert_resets("truncate things; insert into things values (1)", "collection_truncated").await;
    assert_eq!(table.world.sql("select count(*) from rowcast.grants").await, "0");
    assert_eq!(table.heard("insert into things values (2)").await, ["created things/2"]);
}

#[tokio::test]
async fn a_bulk_change_among_children_resets_their_tenant_alone() {
    let schema = "create table things (id int primary key, tenant text); insert into things values (1, 't'), (2, 't'), (3, 'big');
        create table parts (id int primary key, thing int, body text)";
    let keys = "table = 'things'\ntenant = 'tenant'\n[capture]\nbulk_rows = 100
        [resources.part]\ntable = 'parts'\nplural = 'parts'\nparent = { resource = 'thing', column = 'thing' }";
    let mut table = Table::new(schema, keys).await;
    // The rows are too large to be held all at once.
    let mixed = "insert into parts select n, case when n % 10 = 0 then n / 10 % 2 + 1 else 3 end, repeat('x', 20000) from generate_series(1, 1000) n";
    assert_eq!(table.heard(mixed).await.len(), 100);
    table.assert_resets("update parts set thing = id % 2 + 1 where thing = 3", "bulk_change").await;
}

#[tokio::test]
async fn a_bulk_change_resets_its_own_tenant_alone() {
    let keys = "table = 'things'\ntenant = 'name'\n[capture]\nbulk_rows = 100";
    let mut table = Table::new(SCHEMA, keys).await;
    let mixed =
        "insert into things select n, case when n <= 110 then 't' else 'big' end from generate_series(11, 500) n";
    assert_eq!(table.heard(mixed).await.len(), 100);
    table.assert_resets("update things set name = 't' where name = 'big'", "bulk_change").await;
}
