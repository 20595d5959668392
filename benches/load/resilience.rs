//! Memory, restarts, takeovers and very large jobs.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rowcast::db::Cluster;

use crate::audience::{Audience, Source};
use crate::load::WRITERS;
use crate::report;
use crate::site::{BODY, FOR_EVERYONE, NOTES, SCHEMA, Site, load};
use crate::support::*;

const STAMP: &str = "'~' || lpad(n::text, 10, '0')";

fn peak(site: &Site) -> String {
    format!("{:.0} MiB at peak", site.kibibytes("VmHWM") / 1024.0)
}

pub async fn memory(cluster: &Cluster) {
    let site = Site::households(cluster, 10_000, 2000).await;
    let before = site.kibibytes("VmRSS");
    let _audience = site.audience(2000, "/api/events").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    report("An idle stream, of 10,000", format!("{:.1} KiB", (site.kibibytes("VmRSS") - before) / 10_000.0));
}

/// Every stream is replaced every ten seconds, for ten minutes.
pub async fn soak(cluster: &Cluster) {
    let site = Site::households(cluster, 5000, 1000).await;
    let (mut inserts, started, mut peaks) = (site.inserts().await, Instant::now(), [0f64; 10]);
    while started.elapsed().as_secs() < 600 {
        let minute = started.elapsed().as_secs() as usize / 60;
        assert!(inserts.run(&site.audience(1000, "/api/events").await, 1000.0, 10.0).await.is_exact);
        peaks[minute] = peaks[minute].max((site.kibibytes("VmRSS") / 1024.0).round());
    }
    report("Ten minutes of 5,000 churning streams and 1,000 writes/s", format!("MiB by minute: {peaks:?}"));
}

pub async fn restart(cluster: &Cluster) {
    let mut site = Site::households(cluster, 10_000, 2000).await;
    let cursor = site.gateway.stream(&site.token(0), "").await.cursor;
    site.gateway.stop(Signal::SIGTERM).await;
    let missed =
        format!("insert into notes select n, n % 2000, null, null, {STAMP}, {BODY} from generate_series(0, 19999) n");
    site.world.sql(&missed).await;
    let started = Instant::now();
    site.gateway = site.world.serve().await;
    // Every tenant has the same history, so one cursor serves them all.
    assert!(site.audience(2000, &format!("/api/events?last_event_id={cursor}")).await.has_heard(0..20_000).await);
    let seconds = started.elapsed().as_secs_f64();
    let connections = site.world.sql("select count(*) - 1 from pg_stat_activity where usename = current_user").await;
    report(
        "10,000 streams resume after a restart, 10 events each",
        format!("{seconds:.1} s, on {connections} connections"),
    );
}

pub async fn bulk(cluster: &Cluster) {
    let children = "create table lines (id bigint primary key, note_id bigint, body text);
        create index on lines (note_id, id); insert into notes values (-1, 'big')";
    let lines =
        "[resources.line]\ntable = 'lines'\nplural = 'lines'\nparent = { resource = 'note', column = 'note_id' }";
    for (title, rules, sql) in [
        (
            "One transaction of a million rows",
            "",
            format!("insert into notes select -n, 'big', null, null, '', {BODY} from generate_series(2, 1000001) n"),
        ),
        (
            "The same in a child table",
            lines,
            format!("insert into lines select n, -1, {BODY} from generate_series(1, 1000000) n"),
        ),
    ] {
        let site =
            Site::new(cluster, &format!("{SCHEMA}; {children}"), &format!("{NOTES}{FOR_EVERYONE}{rules}"), 100, 20)
                .await;
        let (audience, mut inserts, big) =
            (site.audience(20, "/api/events").await, site.inserts().await, site.world.session().await);
        big.sql(&format!("begin; {sql}")).await;
        let (_, outcome) = tokio::join!(big.sql("commit"), inserts.run(&audience, 100.0, 5.0));
        assert!(outcome.is_exact);
        let delay = audience.tally.lock().latencies.max() as f64 / 1e6;
        report(title, format!("{}; other tenants delayed by {delay:.1} s", peak(&site)));
    }
}

pub async fn backlog(cluster: &Cluster) {
    let mut site = Site::households(cluster, 10, 10).await;
    let cursor = site.gateway.stream(&site.token(0), "").await.cursor;
    site.gateway.stop(Signal::SIGTERM).await;
    let session = site.world.session().await;
    session.sql("set synchronous_commit = off").await;
    let each = format!("insert into notes values (n, n % 10, null, null, {STAMP}, {BODY}); commit;");
    session.sql(&format!("do $$ begin for n in 0..999999 loop {each} end loop; end $$")).await;
    let started = Instant::now();
    site.gateway = site.world.serve().await;
    report(
        "A backlog of a million transactions",
        format!("drained in {:.1} s; {}", started.elapsed().as_secs_f64(), peak(&site)),
    );
    let started = Instant::now();
    assert!(site.audience(10, &format!("/api/events?last_event_id={cursor}")).await.has_heard(0..1_000_000).await);
    report("Its replay from the log, to 10 streams", format!("{:.0} events/s", 1e6 / started.elapsed().as_secs_f64()));
}

pub async fn takeover(cluster: &Cluster) {
    for (fault, signal) in [("killed", Signal::SIGKILL), ("frozen", Signal::SIGSTOP)] {
        let site = Site::households(cluster, 1, 1).await;
        let second = site.world.serve().await;
        let audience =
            Audience::gather(1, 1, async |_| Source::request(second.port(), "/api/events", &jwt("0", "0")).await).await;
        let mut inserts = load(&site.world, &site.insert(), WRITERS).await;
        site.gateway.signal(signal);
        assert!(inserts.run(&audience, 50.0, if fault == "killed" { 1.0 } else { 8.0 }).await.is_exact);
        report(
            &format!("The sequencer is {fault}"),
            format!("deliveries resume in {:.1} s", audience.tally.lock().latencies.max() as f64 / 1e6),
        );
    }
}
