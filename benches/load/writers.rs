//! What the application's writers see: how soon a write arrives, and what capture costs them.

use std::time::{Duration, Instant};

use rowcast::db::Cluster;

use crate::capture::median_and_range;
use crate::report;
use crate::site::{BODY, FOR_EVERYONE, NOTES, SCHEMA, Site, load};
use crate::support::*;

fn always_notify(body: &str) -> String {
    format!(
        "{SCHEMA}; create table outbox (id bigserial primary key, image text);
         create function tell() returns trigger language plpgsql as $$ begin {body}; return null; end $$;
         create trigger tell after insert on notes for each row execute function tell()"
    )
}

pub async fn latency(cluster: &Cluster) {
    let site = Site::households(cluster, 1, 1).await;
    let audience = site.audience(1, "/api/events").await;
    let mut inserts = load(&site.world, &site.insert(), 1).await;
    inserts.run(&audience, 20.0, 1.0).await;
    let ours = inserts.run(&audience, 20.0, 8.0).await;
    assert!(ours.is_exact);

    let bare = World::bare(cluster, &always_notify("perform pg_notify('notes', to_json(new)::text)")).await;
    let (listener, writer) = (bare.session().await, bare.session().await);
    listener.sql("listen notes").await;
    let (insert, mut latencies) = (writer.0.client.prepare(&site.insert()).await.unwrap(), Vec::new());
    for number in 0..160i64 {
        let due = Instant::now() + Duration::from_millis(50);
        std::thread::sleep(due - Instant::now());
        let hear = async {
            listener.0.notified.notified().await;
            due.elapsed().as_secs_f64() * 1000.0
        };
        let parameters: [&(dyn tokio_postgres::types::ToSql + Sync); 2] = [&number, &"stamp"];
        latencies.push(tokio::join!(hear, writer.0.client.execute(&insert, &parameters)).0);
    }
    latencies.sort_by(f64::total_cmp);
    let theirs = latencies[latencies.len() / 2];
    report(
        "20 writes/s, write to receipt",
        format!("p50 {:.2} ms, {:.2}x a bare LISTEN client's {theirs:.2} ms", ours.p50_ms, ours.p50_ms / theirs),
    );
}

async fn commits_per_second(cluster: &Cluster, world: &World) -> f64 {
    let script = world.folder.path().join("insert.sql");
    std::fs::write(
        &script,
        format!(
            "\\set tenant random(0, 999)\ninsert into notes values (nextval('ids'), :tenant, null, null, '', {BODY})"
        ),
    )
    .unwrap();
    let mut pgbench = Command::new(cluster.program("pgbench"));
    let output =
        Program::run(pgbench.args(["-n", "-c32", "-j1", "-T3", "-Mprepared", "-f"]).arg(script).arg(&world.url)).await;
    output.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

pub async fn commits(cluster: &Cluster) {
    let rules = format!("{NOTES}{FOR_EVERYONE}");
    let worlds = [
        World::bare(cluster, SCHEMA).await,
        World::on(cluster, SCHEMA, &rules).await,
        World::bare(cluster, &always_notify("insert into outbox (image) values (to_json(new)); notify notes")).await,
        World::on(cluster, SCHEMA, &rules).await,
    ];
    let (_gateway, listener) = (worlds[3].serve().await, worlds[2].session().await);
    listener.sql("listen notes").await;
    let mut rounds = [[0.0; 4]; 9];
    for round in &mut rounds {
        for (world, rate) in worlds.iter().zip(round) {
            world.sql("create sequence if not exists ids").await;
            *rate = commits_per_second(cluster, world).await;
        }
    }
    // The machine's speed drifts, so each ratio is of neighbouring runs.
    for (title, ours, peer) in [
        ("32 writers, no gateway", 1, "no trigger"),
        ("32 writers, a gateway reading", 3, "a trigger that always notifies"),
    ] {
        let ratios = rounds.iter().map(|round| round[ours] / round[ours - 1]).collect();
        report(title, format!("{} the commits a second of {peer}", median_and_range(ratios)));
    }
}
