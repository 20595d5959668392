//! examples/script.

use crate::support::*;

#[tokio::test]
async fn the_example_script_resumes_by_itself_and_stops_when_its_token_is_revoked() {
    let world = World::household("").await;
    let gateway = world.serve().await;
    let relay = Relay::to(gateway.port()).await;
    let create = ["token", "create", "--tenant", "maple", "--user", "sam", "--name", "script", "--read", "grocery"];
    let mut command = Command::new(source("examples/script/follow.py"));
    command.arg(relay.url()).env("ROWCAST_TOKEN", world.rowcast(&create).await.unwrap()).env("no_proxy", "127.0.0.1");
    let mut script = Program::start(&mut command);
    assert_contains(&script.line_with("").await, "refetch");
    world.sql("update recipes set steps = ''; update groceries set name = 'Before' where id = 1").await;
    assert_contains(&script.line_with("").await, "Before");
    relay.cut();
    world.sql("update groceries set name = 'Meanwhile' where id = 1").await;
    assert_contains(&script.line_with("").await, "Meanwhile");
    world.sql("select rowcast.revoke_token(id) from rowcast.tokens").await;
    assert_eq!(script.process.wait().await.unwrap().code(), Some(1));
}
