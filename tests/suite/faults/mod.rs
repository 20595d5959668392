//! Writers, two gateways and resuming clients, under seeded random faults.
//!
//! `ROWCAST_FAULTS=200` makes it a long run, and `ROWCAST_FAULT_SEED` another one.

mod checker;
mod client;
mod injector;
mod workload;

use std::time::Duration;

use futures_util::future::join_all;
use rowcast::db::Cluster;
use tokio_util::sync::CancellationToken;

use self::checker::{Verdict, check};
use self::injector::Injector;
use self::workload::{RULES, SCHEMA, SETUP, TENANTS, USERS, WRITERS};
use crate::support::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// `sabotage` is SQL that breaks the gateway, run once every client is listening.
async fn run(faults: u64, seed: u64, sabotage: &str) -> Verdict {
    let cluster = Cluster::start("fsync = off").unwrap();
    let world = World::on(&cluster, SCHEMA, RULES).await;
    world.sql(SETUP).await;
    let mut injector = Injector::start(&cluster, &world, seed).await;
    let (urls, is_calm, (finish, heads)) =
        (injector.urls.clone(), CancellationToken::new(), tokio::sync::watch::channel(None));
    let people = TENANTS.into_iter().flat_map(|tenant| USERS.map(|user| (tenant, user)));
    let clients = people.cycle().take(16).zip(seed * 100..).map(|((tenant, user), seed)| {
        tokio::spawn(client::listen(world.url.clone(), urls.clone(), tenant, user, seed, heads.clone()))
    });
    let clients: Vec<_> = clients.collect();
    let writers: Vec<_> = (0..WRITERS)
        .map(|writer| tokio::spawn(workload::write(world.url.clone(), writer, seed, is_calm.clone())))
        .collect();

    eventually("the clients listen", async || injector.streams().await >= 16.0).await;
    world.sql(sabotage).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    for _ in 0..faults {
        injector.strike().await;
    }
    is_calm.cancel();
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    let heads = [world.head(TENANTS[0]).await, world.head(TENANTS[1]).await];
    finish.send_replace(Some((world.sql("select replace(id, '-', '') from rowcast.epoch").await, heads)));
    let histories: Vec<_> = join_all(clients).await.into_iter().map(Result::unwrap).collect();
    let verdict = check(&workload::journal(&world).await, &histories, injector.count("crash the database"));
    println!(
        "{faults} faults {:?}\n{} deliveries, {} resumes, {} refetches",
        injector.tally, verdict.deliveries, verdict.resumes, verdict.refetches
    );
    verdict
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_doubled_reordered_or_leaked() {
    let verdict = run(setting("ROWCAST_FAULTS", 14), setting("ROWCAST_FAULT_SEED", 1), "").await;
    assert_eq!(verdict.faults.iter().take(10).collect::<Vec<_>>(), NOTHING);
    assert!(verdict.deliveries > 5000 && verdict.resumes > 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_gateway_that_is_broken_on_purpose() {
    let tamper = |table: &str, body: &str| {
        format!(
            "create function tamper() returns trigger language plpgsql as $$ begin {body} end $$;
             create trigger tamper before insert on rowcast.{table} for each row execute function tamper()"
        )
    };
    let forget_position = "if new.number % 5 = 0 then new.position := (select b.position from rowcast.latest_batch b); end if; return new;";
    for (sabotage, fault) in [
        (tamper("outbox", "return case when new.id % 5 > 0 then new end;"), "lost"),
        (tamper("outbox", "new.id := -new.id; return new;"), "reordered"),
        (tamper("batches", forget_position), "doubled"),
        ("select rowcast.allow('north', 'users/b', '*')".into(), "leaked"),
    ] {
        let verdict = run(0, 1, &sabotage).await;
        assert!(verdict.faults.iter().any(|found| found.starts_with(fault)), "{fault}: {:?}", verdict.faults.first());
    }
}
