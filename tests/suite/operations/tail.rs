//! `rowcast tail`.

use std::io::{BufRead, BufReader};

use nix::sys::signal::Signal;

use crate::support::*;

#[tokio::test]
async fn in_a_pipe_it_prints_json_lines_and_resumes_by_itself() {
    let world = World::household(&format!("server.listen = '127.0.0.1:{}'", free_port())).await;
    let mut gateway = world.serve().await;
    let mut tail =
        Program::start(&mut world.command(&["tail", "--token", &jwt("maple", "alex"), "--resources", "grocery"]));
    let mut next = async || {
        let line: Value = serde_json::from_str(&tail.line_with("").await).unwrap();
        format!("{} {} {}", line["event"], line["data"]["path"], line["id"].is_string()).replace('"', "")
    };
    assert_eq!(next().await, "stream.ready null false");
    world.sql("delete from recipes; delete from groceries where id in (1, 5)").await;
    assert_eq!(next().await, "resource.deleted groceries/1 true");
    gateway.stop(Signal::SIGKILL).await;
    world.sql("delete from groceries where id = 2").await;
    let _gateway = world.serve().await;
    assert_eq!([next().await, next().await], ["stream.ready null false", "resource.deleted groceries/2 true"]);

    world.sql("select rowcast.remove_user('maple', 'alex')").await;
    assert_eq!(next().await, "stream.closed null false");
    assert_eq!(tail.process.wait().await.unwrap().code(), Some(1));
    assert_contains(
        &world.rowcast(&["tail", "--token", "junk"]).await.unwrap_err(),
        "401 Unauthorized: the token is neither",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_terminal_it_is_readable_and_control_characters_are_escaped() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = world.command(&["tail", "--url", &gateway.url]);
    let _tail = command.env("ROWCAST_TOKEN", jwt("maple", "alex")).stdout(terminal.slave).spawn().unwrap();
    drop(command);
    let mut lines = BufReader::new(std::fs::File::from(terminal.master)).lines().map(Result::unwrap);
    assert_contains(&lines.next().unwrap(), "stream.ready");
    world.sql("select rowcast.put_user('maple', 'sam', e'Sam\\x1b[2J'), rowcast.act_as('sam'); update groceries set checked = true where id = 1").await;
    assert_eq!(&lines.next().unwrap()[10..], r"updated  groceries/1  by Sam\u{1b}[2J  checked=true");
}
