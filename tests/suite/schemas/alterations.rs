//! The application's migrations, while a gateway runs.

use super::*;

const SCHEMA: &str = "create table things (id int primary key, tenant text, name text, size int, secret text); insert into things values (1, 't', 'a', 1, 'hush')";
const KEYS: &str = "table = 'things'\ntenant = 'tenant'\nhidden = ['secret']";

#[tokio::test]
async fn a_column_added_renamed_or_replaced_is_not_sent_until_the_next_migrate() {
    for alteration in [
        "alter table things add extra text default 'hush'",
        "alter table things rename secret to extra",
        "alter table things drop name; alter table things add name text default 'hush'",
        "alter table things rename name to extra; alter table things rename secret to name",
    ] {
        let mut table = Table::new(SCHEMA, KEYS).await;
        let events = table.events(&format!("{alteration}; update things set size = 2")).await;
        assert_eq!(events.last().unwrap().data["changed_fields"], json!(["size"]), "{alteration}");
        for text in [format!("{events:?}"), table.get("things/1").await.text, table.get("things").await.text] {
            assert!(text.contains("size") && !text.contains("hush"), "{alteration}: {text}");
        }
    }
    let mut table = Table::new(SCHEMA, KEYS).await;
    table.world.sql("alter table things add extra text").await;
    table.world.rowcast(&["migrate"]).await.unwrap();
    assert_eq!(table.heard("update things set extra = 'x'").await, ["access.changed thing", "updated things/1"]);
}

#[tokio::test]
async fn names_swapped_and_swapped_back_between_two_looks_leak_nothing() {
    let mut table = Table::new(SCHEMA, KEYS).await;
    let swap = "alter table things rename name to x; alter table things rename secret to name; alter table things rename x to secret;";
    table.assert_resets(&format!("{swap} update things set size = 2; {swap}"), "observer_failed").await;
}

#[tokio::test]
async fn a_rewrite_resets_and_maintenance_does_not() {
    let mut table = Table::new(SCHEMA, KEYS).await;
    for sql in [
        "alter table things alter name set not null",
        "vacuum full things",
        "cluster things using things_pkey",
        "create index on things (name)",
        "analyze",
    ] {
        table.world.sql(sql).await;
        assert_eq!(table.heard("update things set size = size + 1").await, ["updated things/1"], "{sql}");
    }
    table.assert_resets("alter table things alter size type text using 'big'", "observer_failed").await;
    table.assert_resets("alter table things alter name type text using upper(name)", "observer_failed").await;
    assert_eq!(table.events("update things set name = 'b'").await[0].data["record"]["size"], "big");
}

#[tokio::test]
async fn a_table_without_its_trigger_is_never_silent() {
    for sql in ["drop trigger rowcast_capture on things", "alter table things disable trigger user"] {
        let mut table = Table::new(SCHEMA, KEYS).await;
        table.assert_resets(sql, "observer_failed").await;
        table.assert_resets("update things set name = 'unseen'", "observer_failed").await;
        assert_eq!(table.get("things/1").await.json["name"], "unseen");
        table.world.rowcast(&["migrate"]).await.unwrap();
        table.assert_resets("", "observer_failed").await;
        assert_eq!(table.heard("delete from things").await, ["deleted things/1"]);
    }
}

#[tokio::test]
async fn a_resource_is_withheld_while_its_tenant_column_or_its_table_is_not_what_it_was() {
    for sql in [
        "alter table things drop tenant; alter table things add tenant text default 't'".into(),
        format!("drop table things; {SCHEMA}"),
        format!("alter table things rename to earlier; alter index things_pkey rename to earlier_pkey; {SCHEMA}"),
    ] {
        let mut table = Table::new(SCHEMA, KEYS).await;
        table.assert_resets(&sql, "observer_failed").await;
        assert_eq!(table.get("things/1").await.outcome(), "503 resource_withheld");
        table.world.rowcast(&["migrate"]).await.unwrap();
        table.assert_resets("", "observer_failed").await;
        assert_eq!(table.heard("delete from things").await, ["deleted things/1"]);
    }
}
