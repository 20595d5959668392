//! With nothing going wrong, every client hears exactly the model's events.

use nix::sys::signal::Signal;
use rand::RngExt;

use super::author::TENANTS;
use super::checks::check_stored_grants;
use super::replica::{ONE_PAGE, Replica, SMALL_PAGES};
use super::seeds;
use super::stage::{Setup, Stage, TINY_BATCHES, head, settle};
use crate::support::*;

/// Each seed runs twice: with access from the SQL functions, and from `[directory]`.
fn runs() -> impl Iterator<Item = (u64, bool)> {
    seeds().flat_map(|seed| [(seed, false), (seed, true)])
}

#[tokio::test]
async fn no_event_is_leaked_or_missed() {
    for (seed, uses_directory) in runs() {
        hear_exactly_the_models_events(seed, Setup { uses_directory, ..Setup::default() }, 60).await;
    }
}

#[tokio::test]
async fn no_event_is_leaked_or_missed_in_tiny_batches_or_partitioned_tables() {
    for (seed, uses_directory) in runs() {
        let is_partitioned = seed.is_multiple_of(2) != uses_directory;
        hear_exactly_the_models_events(seed, Setup { uses_directory, is_partitioned, settings: TINY_BATCHES }, 24)
            .await;
    }
}

async fn hear_exactly_the_models_events(seed: u64, setup: Setup<'_>, rounds: usize) {
    let Stage { world, gateway, cast, mut author, .. } = Stage::new(seed, setup).await;
    let mut clients = Vec::new();
    for (caller, token) in &cast {
        clients.push((caller, Replica::open(&gateway, token, caller.side_effects, ONE_PAGE).await));
    }
    let (session, mut checked) = (world.session().await, 0);
    for round in 0..rounds {
        // A frozen gateway finds the whole burst in one batch.
        if author.random.random_bool(0.5) {
            gateway.signal(Signal::SIGSTOP);
        }
        let mut burst = Vec::new();
        for _ in 0..author.random.random_range(1..9) {
            let (before, sql) = (author.state.clone(), author.transaction());
            session.sql(&sql).await;
            burst.push((before, sql, author.state.clone()));
        }
        gateway.signal(Signal::SIGCONT);
        settle(&session).await;
        let heads = [head(&session, TENANTS[0]).await, head(&session, TENANTS[1]).await];
        let story: Vec<&str> = burst.iter().map(|(_, sql, _)| sql.as_str()).collect();
        let context = format!("seed {seed}, {setup:?}, round {round}, after\n{}", story.join("commit;\n"));
        check_stored_grants(&session, &author.state, setup.uses_directory, &context).await;

        for (caller, replica) in &mut clients {
            let events = replica.follow(&gateway, heads[usize::from(caller.tenant == TENANTS[1])]).await;
            let context = format!(
                "seed {seed}, {setup:?}, round {round}, {caller:?} heard {:#?} of\n{}",
                summary(&events),
                story.join("commit;\n")
            );
            let mut heard = events.iter().filter(|event| event.name != "access.changed").map(Event::summary);
            for (before, _, after) in &burst {
                let expected = before.events(after, caller);
                let mut got: Vec<String> = heard.by_ref().take(expected.len()).collect();
                got.sort();
                assert_eq!(got, expected, "{context}");
                checked += expected.len();
            }
            assert_eq!(heard.next(), None, "{context}");
            if caller.side_effects {
                assert_eq!(replica.records, author.state.view(caller), "{context}");
            }
        }
    }
    assert!(checked > 500 * rounds / 60, "seed {seed} exercised only {checked} events");
}

#[tokio::test]
async fn clients_that_list_while_writers_run_converge_on_what_get_returns() {
    for (seed, uses_directory) in runs() {
        let setup = Setup { uses_directory, ..Setup::default() };
        let Stage { world, gateway, cast, mut author, .. } = Stage::new(1000 + seed, setup).await;
        for round in 0..6 {
            let write = async {
                let session = world.session().await;
                for _ in 0..80 {
                    session.sql(&author.transaction()).await;
                    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
                }
            };
            let join = async {
                let mut replicas = Vec::new();
                for (caller, token) in cast.iter().filter(|(caller, _)| caller.side_effects) {
                    replicas.push((caller, token, Replica::open(&gateway, token, true, SMALL_PAGES).await));
                }
                replicas
            };
            for (caller, token, mut replica) in tokio::join!(write, join).1 {
                let context = format!("seed {seed}, round {round}, {caller:?}");
                replica.follow(&gateway, world.head(caller.tenant).await).await;
                assert_eq!(replica.records, author.state.view(caller), "{context}");
                assert_eq!(
                    replica.records,
                    Replica::open(&gateway, token, true, SMALL_PAGES).await.records,
                    "{context}"
                );
                for key in author.state.rows.keys() {
                    let path = author.state.path(*key);
                    let reply = gateway.get(&format!("/api/aep/{path}"), token).await;
                    assert_eq!(reply.json["name"].as_u64(), replica.records.get(&path).copied(), "{context}, {path}");
                }
            }
        }
    }
}
