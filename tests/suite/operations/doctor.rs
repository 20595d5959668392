//! `rowcast doctor`.

use crate::support::*;

#[tokio::test]
async fn a_sound_installation_has_no_complaint() {
    let world = World::household("").await;
    assert_contains(&world.rowcast(&["doctor"]).await.unwrap(), "no gateway is running");
    let _gateway = world.serve().await;
    let report = world.rowcast(&["doctor"]).await.unwrap();
    assert!(report.lines().count() == 11 && report.lines().all(|line| line.starts_with("ok")), "{report}");

    world.sql("drop index recipes_household_id_id_idx; alter table recipes add rating int").await;
    world.sql("select rowcast.allow('maple', 'everyone', 'recipe', filter => 'title == subject.emial')").await;
    let report = world.rowcast(&["doctor"]).await.unwrap();
    assert_contains(&report, "which no user has; did you mean `email`?");
    assert_contains(&report, r#"fix: create index on public.recipes ("household_id", "id");"#);
    assert_contains(&report, "migrate would have installed the triggers on public.recipes; stored 2 resource(s)");
}

#[tokio::test]
async fn each_fault_is_named_with_its_remedy() {
    for (damage, complaint, remedy) in [
        ("alter table recipes disable trigger user", "recipe (public.recipes): a trigger", "run `rowcast migrate`"),
        ("alter table recipes drop household_id", "has no column `household_id`", "correct the file or the table"),
        (
            "revoke update on recipes from current_user",
            "lacks update on public.recipes",
            "grant update on public.recipes",
        ),
        ("revoke all on rowcast.definition from current_user", "permission denied", "connect as the role"),
        (
            "select rowcast.deny('maple', 'everyone', 'recipe', filter => 'titel == 1')",
            "did you mean `title`",
            "grant revoke",
        ),
        ("update rowcast.outbox set captured_at = now() - interval '1h'", "the oldest for 360", "run `rowcast serve`"),
        ("drop schema rowcast cascade", "not installed", "run `rowcast migrate`"),
    ] {
        let world = World::household("").await;
        world.sql(damage).await;
        let report = world.rowcast(&["doctor"]).await.unwrap_err();
        let mut lines =
            report.lines().skip_while(|line| !(line.starts_with("FAULT") && line.contains(complaint))).skip(1);
        assert_contains(lines.next().unwrap_or_else(|| panic!("no {complaint:?} in:\n{report}")), remedy);
    }
}

#[tokio::test]
async fn an_unreachable_database_and_a_failing_directory_are_faults() {
    let world =
        World::household("directory.users = 'select household_id as tenant, 1 / id as id from groceries'").await;
    let _gateway = world.serve().await;
    world.sql("update groceries set id = 0 where id = 1").await;
    world.settle().await;
    assert_contains(&world.rowcast(&["doctor"]).await.unwrap_err(), "the directory is failing");
    world.configure(&format!("database.url = 'postgres://app:hunter2@127.0.0.1:{}/app'", free_port()));
    let report = world.rowcast(&["doctor"]).await.unwrap_err();
    assert!(report.starts_with("FAULT   connection") && !report.contains("hunter2"), "{report}");
}

#[tokio::test]
async fn completions_are_a_script_that_bash_uses() {
    let script = "source <(\"$0\" completions bash); COMP_WORDS=(rowcast doc); COMP_CWORD=1; _rowcast rowcast doc rowcast; echo $COMPREPLY";
    assert_eq!(
        Program::run(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_rowcast")])).await,
        "doctor\n"
    );
}
