//! `rowcast demo`: its printed lines work as printed, and it leaves nothing behind.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::*;

fn spawn(command: &mut Command) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

async fn line_with(lines: &mut Lines<BufReader<ChildStdout>>, part: &str) -> String {
    loop {
        let line = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap().expect("the output ended");
        if line.contains(part) {
            return line.trim().into();
        }
    }
}

async fn try_demo(mut command: Command, signal: Signal) {
    let (mut demo, mut output) = spawn(command.args(["demo", "--listen", "127.0.0.1:0"]));
    let alex = line_with(&mut output, "curl").await;
    let psql = line_with(&mut output, "psql").await;
    let kim = line_with(&mut output, "curl").await;
    let file = line_with(&mut output, "rowcast.toml").await;
    let folder = Path::new(file.split_whitespace().last().unwrap()).parent().unwrap();
    let postgres = std::fs::read_to_string(folder.join("data/postmaster.pid")).unwrap();

    let shell = |line: &str| spawn(Command::new("sh").args(["-c", &format!("exec {line}")]));
    let ((_alex, mut alex), (_kim, mut kim)) = (shell(&alex), shell(&kim));
    line_with(&mut alex, "stream.ready").await;
    line_with(&mut kim, "stream.ready").await;
    let (mut psql, _output) = shell(&psql);
    assert!(psql.wait().await.unwrap().success());
    assert_contains(&line_with(&mut alex, "Milk").await, r#""actor_name":"Sam""#);

    kill(Pid::from_raw(demo.id().unwrap() as i32), signal).unwrap();
    assert_eq!(demo.wait().await.unwrap().success(), signal != Signal::SIGKILL);
    while let Some(line) = kim.next_line().await.unwrap() {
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
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_rowcast")).arg(&binary).status().await.unwrap().success());
    let mut command = Command::new(binary);
    if Uid::effective().is_root() {
        let nobody = User::from_name("nobody").unwrap().unwrap();
        command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).current_dir(&folder);
    }
    try_demo(command, Signal::SIGINT).await;
}
