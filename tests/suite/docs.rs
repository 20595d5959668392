//! The manual: its `sh` and `sql` blocks run, its `toml` blocks parse, and its links lead somewhere.

use std::path::{Path, PathBuf};

use rowcast::model::config::Config;

use crate::support::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(source("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.filter(|path| path.is_file()).chain(["README.md", "CHANGELOG.md"].map(source));
    all.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn shell(world: &World, script: &str) -> Command {
    let programs = [Path::new(env!("CARGO_BIN_EXE_rowcast")), &CLUSTER.program("psql")]
        .map(|path| path.parent().unwrap().display().to_string());
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(&world.folder);
    bash.env("PATH", format!("{}:{}", programs.join(":"), std::env::var("PATH").unwrap()))
        .env("DATABASE_URL", &world.url);
    bash
}

#[tokio::test]
async fn the_commands_run() {
    // scripts/check-install tries the README's.
    for (_, page) in pages().iter().filter(|(path, _)| !path.ends_with("adopting.md") && !path.ends_with("README.md")) {
        let runnable: Vec<_> = blocks(page).filter(|(language, _)| ["sh", "sql"].contains(language)).collect();
        if runnable.is_empty() {
            continue;
        }
        let world = World::household("").await;
        let gateway = world.serve().await;
        for (language, text) in runnable {
            match language {
                "sql" => world.sql(text).await,
                _ => Program::run(shell(&world, text).env("URL", &gateway.url).env("TOKEN", jwt("maple", "sam"))).await,
            };
        }
    }
}

#[tokio::test]
async fn the_guide_leads_to_a_first_event_in_five_commands() {
    let world = World::bare(&CLUSTER, include_str!("../../examples/kitchen/schema.sql")).await;
    let lines: Vec<&str> = blocks(include_str!("../../docs/adopting.md")).next().unwrap().1.lines().collect();
    let (listen, mut running) = (format!("127.0.0.1:{}", free_port()), Vec::new());
    assert_eq!(lines.len(), 5);
    for line in lines {
        let mut command = shell(&world, &format!("exec {}", line.trim_end_matches('&')));
        command.env("ROWCAST_LISTEN", &listen).env("ROWCAST_ADMIN_LISTEN", "127.0.0.1:0");
        if line.ends_with('&') {
            running.push(Program::start(&mut command));
        } else {
            Program::run(&mut command).await;
        }
        if line.contains("tail") {
            running.last_mut().unwrap().line_with("stream.ready").await;
        }
    }
    assert_contains(&running.last_mut().unwrap().line_with("resource.created").await, "Milk");
}

#[test]
fn settings_parse_and_links_lead_somewhere() {
    for (path, page) in pages() {
        // An example of named events leaves out the rest of its resource.
        for (_, text) in
            blocks(&page).filter(|(language, text)| *language == "toml" && !text.starts_with("[[resources"))
        {
            Config::parse(text).unwrap_or_else(|error| panic!("{error} in {path:?}"));
        }
        for link in page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.starts_with("http"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?} links to {link}");
            let text = std::fs::read_to_string(target).unwrap_or_default().to_lowercase().replace(['\'', '?', '`'], "");
            let mut headings =
                text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
            assert!(
                anchor.is_empty() || headings.any(|heading| heading.replace(' ', "-") == anchor),
                "{path:?} links to {link}"
            );
        }
    }
}
