//! How much can be delivered, and what a write costs the gateway.

use rowcast::db::Cluster;

use crate::load::{Outcome, WRITERS};
use crate::site::{BODY, NOTES, SCHEMA, Site, load};
use crate::{peers, plot, report};

/// For comparing costs, well within what the machine can do.
pub const STEADY_RATE: f64 = 2000.0;

async fn race(cluster: &Cluster, name: &str, title: &str, streams: u64, channels: u64, rate: f64) {
    let site = Site::households(cluster, streams, channels).await;
    let (steps, ours) = site.inserts().await.climb(rate, async || site.audience(channels, "/api/events").await).await;
    drop(site);
    let recipients = streams / channels;
    let figures = |rate: f64| format!("{rate:.0} writes/s, {:.0} deliveries/s", rate * recipients as f64);
    report(&format!("{title}, at p99 < 100 ms"), figures(ours));
    let mut curves = vec![("Rowcast".to_owned(), steps)];
    let mut compare = |peer: &str, (steps, theirs): (Vec<Outcome>, f64)| {
        let result = match theirs {
            0.0 => format!("no rate holds: p99 is {:.0} ms at {:.1} writes/s", steps[0].p99_ms, steps[0].rate),
            _ => format!("{}; Rowcast is {:.2}x", figures(theirs), ours / theirs),
        };
        report(&format!("The same on {peer}"), result);
        curves.push((peer.into(), steps));
    };
    if std::env::var_os("NO_PEERS").is_none() {
        compare("Nchan, 1 worker", peers::nchan(1, streams, channels, rate).await);
        compare("Nchan, 2 workers", peers::nchan(2, streams, channels, rate).await);
        peers::pocketbase(streams, channels).await.into_iter().for_each(|climb| compare("PocketBase", climb));
    }
    plot::save(name, title, recipients, &curves);
}

pub async fn broadcast(cluster: &Cluster) {
    race(cluster, "broadcast", "1,000 streams hear everything", 1000, 1, 100.0).await;
}

pub async fn households(cluster: &Cluster) {
    race(cluster, "households", "1,000 tenants of 5 streams", 5000, 1000, 2000.0).await;
}

/// A record must exist to be shared, so both sides of this comparison update 1,000 records in turn.
pub async fn rules(cluster: &Cluster) {
    let cost = async |site: Site, setup: &str| {
        let notes = format!(
            "insert into notes select n, n % {}, n, n + 1000, '', {BODY} from generate_series(0, 999) n",
            site.tenants
        );
        site.world.sql(&format!("{notes}; {setup}; analyze")).await;
        let mut updates = load(&site.world, "update notes set stamp = $2 where id = $1::int8 % 1000", WRITERS).await;
        site.cost(&mut updates, &site.audience(1000, "/api/events").await, STEADY_RATE).await.0
    };
    let by_tenant = cost(Site::households(cluster, 5000, 1000).await, "").await;
    let rules = format!("{NOTES}[[grants]]\nsubject = 'everyone'\ntarget = 'note'\nfilter = 'assignee == subject.id'");
    let shares = "select rowcast.allow('0', 'users/' || n + 2000, 'note/' || n), rowcast.allow('0', 'groups/' || n, 'note/' || n),
        rowcast.add_member('0', n::text, (n + 3000)::text), rowcast.add_member('0', n::text, (n + 4000)::text) from generate_series(0, 999) n";
    let others = "select rowcast.allow('0', 'users/' || n % 5000, 'note/' || n) from generate_series(1000, 98999) n";
    for (title, setup) in [
        ("One tenant, 5,000 users, 5 recipients by four kinds of rule", shares.into()),
        ("The same with 100,000 grants", format!("{shares}; {others}")),
    ] {
        let by_rule = cost(Site::new(cluster, SCHEMA, &rules, 5000, 1).await, &setup).await;
        report(title, format!("{by_rule:.0} µs of CPU a write, {:.2}x that of 1,000 tenants", by_rule / by_tenant));
    }
}

pub async fn bystanders(cluster: &Cluster) {
    let mut costs = Vec::new();
    for streams in [1500, 15_000] {
        let site = Site::households(cluster, streams, streams / 5).await;
        let mut inserts = load(&site.world, &site.insert(), WRITERS).await;
        costs.push(site.cost(&mut inserts, &site.audience(streams / 5, "/api/events").await, STEADY_RATE).await.0);
    }
    report(
        "15,000 streams against 1,500, 5 recipients",
        format!("{:.0} µs of CPU a write, {:.2}x", costs[1], costs[1] / costs[0]),
    );
}
