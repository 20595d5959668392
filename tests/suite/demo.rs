//! `rowcast demo`: its printed lines work as printed, and it leaves nothing behind.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};

use crate::support::*;

async fn try_demo(mut command: Command, signal: Signal) {
    let mut demo = Program::start(command.args(["demo", "--listen", "127.0.0.1:0"]));
    let (alex, psql, kim) = (demo.line_with("curl").await, demo.line_with("psql").await, demo.line_with("curl").await);
    let file = demo.line_with("rowcast.toml").await;
    let folder = Path::new(file.split_whitespace().last().unwrap()).parent().unwrap();
    let postgres = std::fs::read_to_string(folder.join("data/postmaster.pid")).unwrap();

    let shell = |line: &str| Program::start(Command::new("sh").args(["-c", &format!("exec {line}")]));
    let (mut alex, mut kim) = (shell(&alex), shell(&kim));
    alex.line_with("stream.ready").await;
    kim.line_with("stream.ready").await;
    assert!(shell(&psql).process.wait().await.unwrap().success());
    assert_contains(&alex.line_with("Milk").await, r#""actor_name":"Sam""#);

    kill(Pid::from_raw(demo.process.id().unwrap() as i32), signal).unwrap();
    assert_eq!(demo.process.wait().await.unwrap().success(), signal != Signal::SIGKILL);
    while let Some(line) = kim.lines.next_line().await.unwrap() {
        assert!(!line.contains("resource."), "{line}");
    }
    let postgres = Pid::from_raw(postgres.lines().next().unwrap().parse().unwrap());
    eventually("the database is gone", async || !folder.exists() && kill(postgres, None).is_err()).await;
}

#[tokio::test]
async fn the_demo_works_as_printed_and_cleans_up_even_when_killed() {
    try_demo(Command::new(env!("CARGO_BIN_EXE_rowcast")), Signal::SIGKILL).await;
}

#[tokio::test]
async fn the_demo_works_for_an_ordinary_user() {
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("rowcast");
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    // A copy made by this process could still be open for writing in another test's child.
    Program::run(Command::new("cp").arg(env!("CARGO_BIN_EXE_rowcast")).arg(&binary)).await;
    let mut command = Command::new(binary);
    if Uid::effective().is_root() {
        let nobody = User::from_name("nobody").unwrap().unwrap();
        command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).current_dir(&folder);
    }
    try_demo(command, Signal::SIGINT).await;
}
