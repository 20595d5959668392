//! `rowcast uninstall`.

use crate::support::*;

#[tokio::test]
async fn it_leaves_the_database_as_it_was_and_takes_nothing_else_along() {
    let schema = "create table people (id int primary key, home int); insert into people values (1, 1);
        create table notes (id int primary key, home int) partition by range (id);
        create table early partition of notes for values from (0) to (10)";
    let world = World::bare(&CLUSTER, schema).await;
    let dump = || {
        let dump = CLUSTER.run("pg_dump", &[&world.name]).unwrap();
        // Newer versions fence the script with a random key.
        dump.lines().filter(|line| !line.contains("restrict ")).collect::<Vec<_>>().join("\n")
    };
    let before = dump();
    let rules = "resources.note = { table = 'notes', plural = 'notes', tenant = 'home' }
        directory.users = 'select home as tenant, id from people'";
    world.migrate(rules).await;
    let _gateway = world.serve().await;

    assert_contains(&world.rowcast(&["uninstall"]).await.unwrap_err(), "add --yes");
    for (create, name, drop) in [
        ("create view mine as select * from rowcast.users", "view mine", "drop view mine"),
        (
            "alter table people add code text default rowcast.new_secret('')",
            "column code of table people",
            "alter table people drop code",
        ),
    ] {
        world.sql(create).await;
        assert_contains(&world.rowcast(&["uninstall", "--yes"]).await.unwrap_err(), name);
        world.sql(drop).await;
    }
    assert_eq!(
        world.rowcast(&["migrate"]).await.unwrap(),
        "up to date: nothing changed\n\nThese indexes would keep large tables fast:\n  create index on public.notes (\"home\", \"id\");"
    );

    assert_contains(&world.rowcast(&["uninstall", "--yes"]).await.unwrap(), "removed");
    assert_eq!(dump(), before);
    assert_contains(&world.rowcast(&["uninstall", "--yes"]).await.unwrap(), "nothing changed");
}
