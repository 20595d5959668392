//! Serving an application that knows nothing of Rowcast.

mod apps;
mod directory;
mod forward;
mod init;

use crate::support::*;

/// One of `examples/`, with `settings` merged into its file.
async fn example(name: &str, settings: &str) -> World {
    let read = |file: &str| std::fs::read_to_string(source(&format!("examples/{name}/{file}"))).unwrap();
    let mut rules: toml::Table = read("rowcast.toml").parse().unwrap();
    merge(&mut rules, settings.parse().unwrap());
    World::new(&read("schema.sql"), &rules.to_string()).await
}
