//! Drives the real binary on a real PostgreSQL with fsync on, beside its peers. `scripts/bench` runs it.
//!
//! Arguments choose scenarios by name. Each prints rows of one Markdown table.

mod audience;
mod capture;
mod directory;
mod fanout;
mod load;
mod peers;
mod plot;
mod requests;
mod resilience;
mod site;
#[path = "../../tests/suite/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
mod variety;
mod writers;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rowcast::db::Cluster;

type Scenario = (&'static str, fn(&Cluster) -> LocalBoxFuture<'_, ()>);

const SCENARIOS: [Scenario; 17] = [
    ("broadcast", |cluster| fanout::broadcast(cluster).boxed_local()),
    ("households", |cluster| fanout::households(cluster).boxed_local()),
    ("rules", |cluster| fanout::rules(cluster).boxed_local()),
    ("bystanders", |cluster| fanout::bystanders(cluster).boxed_local()),
    ("latency", |cluster| writers::latency(cluster).boxed_local()),
    ("commits", |cluster| writers::commits(cluster).boxed_local()),
    ("capture", |cluster| capture::capture(cluster).boxed_local()),
    ("memory", |cluster| resilience::memory(cluster).boxed_local()),
    ("restart", |cluster| resilience::restart(cluster).boxed_local()),
    ("bulk", |cluster| resilience::bulk(cluster).boxed_local()),
    ("backlog", |cluster| resilience::backlog(cluster).boxed_local()),
    ("takeover", |cluster| resilience::takeover(cluster).boxed_local()),
    ("variety", |cluster| variety::streams(cluster).boxed_local()),
    ("revocation", |cluster| variety::revocation(cluster).boxed_local()),
    ("directory", |cluster| directory::directory(cluster).boxed_local()),
    ("requests", |cluster| requests::requests(cluster).boxed_local()),
    ("soak", |cluster| resilience::soak(cluster).boxed_local()),
];

fn report(workload: &str, result: String) {
    println!("| {workload} | {result} |");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = SCENARIOS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the scenarios are {names:?}");
    println!("| Workload | Result |\n| --- | --- |");
    for (_, run) in SCENARIOS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name))
    {
        run(&Cluster::start("").unwrap()).await;
    }
}
