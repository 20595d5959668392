//! Seeded random transactions, checked against an independent model.
//!
//! `ROWCAST_SEEDS=100` runs more seeds than CI does.

mod author;
mod directory;
mod model;
mod replica;

use nix::sys::signal::Signal;
use rand::RngExt;

use self::author::{Author, GRANT_NUMBERS, TENANTS, USERS};
use self::model::{Caller, RULES, SCHEMA};
use self::replica::Replica;
use crate::support::*;

/// Each seed runs twice: with access from the SQL functions, and from `[directory]`.
fn seeds() -> impl Iterator<Item = (u64, bool)> {
    let count = std::env::var("ROWCAST_SEEDS").map_or(2, |count| count.parse().unwrap());
    (0..count).flat_map(|seed| [(seed, false), (seed, true)])
}

/// Each caller with their bearer token.
async fn cast(world: &World, uses_directory: bool) -> Vec<(Caller, String)> {
    let mut cast = Vec::new();
    for tenant in TENANTS {
        for user in USERS {
            if !uses_directory {
                world.sql(&format!("select rowcast.put_user('{tenant}', '{user}')")).await;
            }
            cast.extend(
                [true, false]
                    .map(|side_effects| (Caller { tenant, user, token: None, side_effects }, jwt(tenant, user))),
            );
        }
        for user in ["a", "c"] {
            let made = world
                .sql(&format!("select id || ' ' || secret from rowcast.create_token('{tenant}', '{user}', 'test')"))
                .await;
            let (id, secret) = made.split_once(' ').unwrap();
            cast.push((Caller { tenant, user, token: Some(id.into()), side_effects: true }, secret.into()));
        }
    }
    cast
}

async fn stage(seed: u64, uses_directory: bool) -> (World, Gateway, Vec<(Caller, String)>, Author) {
    let (schema, rules) = if uses_directory { (directory::SCHEMA, directory::RULES) } else { (GRANT_NUMBERS, "") };
    let world = World::new(&format!("{SCHEMA}; {schema}"), &format!("{RULES}{rules}")).await;
    let cast = cast(&world, uses_directory).await;
    let author = Author::new(seed, &cast.iter().map(|(caller, _)| caller.clone()).collect::<Vec<_>>(), uses_directory);
    let gateway = world.serve().await;
    (world, gateway, cast, author)
}

#[tokio::test]
async fn no_event_is_leaked_or_missed() {
    for (seed, uses_directory) in seeds() {
        let (world, gateway, cast, mut author) = stage(seed, uses_directory).await;
        let mut clients = Vec::new();
        for (caller, token) in &cast {
            clients.push((caller, Replica::open(&gateway, token, caller.side_effects).await));
        }
        let (session, mut checked) = (world.session().await, 0);
        for round in 0..60 {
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
            let heads = [world.head(TENANTS[0]).await, world.head(TENANTS[1]).await];
            let story: Vec<&str> = burst.iter().map(|(_, sql, _)| sql.as_str()).collect();

            for (caller, replica) in &mut clients {
                let events = replica.follow(heads[usize::from(caller.tenant == TENANTS[1])]).await;
                let context = format!(
                    "seed {seed}, round {round}, {caller:?} heard {:#?} of\n{}",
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
        assert!(checked > 500, "seed {seed} exercised only {checked} events");
    }
}

#[tokio::test]
async fn clients_that_list_while_writers_run_converge_on_what_get_returns() {
    for (seed, uses_directory) in seeds() {
        let (world, gateway, cast, mut author) = stage(1000 + seed, uses_directory).await;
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
                    replicas.push((caller, token, Replica::open(&gateway, token, true).await));
                }
                replicas
            };
            for (caller, token, mut replica) in tokio::join!(write, join).1 {
                let context = format!("seed {seed}, round {round}, {caller:?}");
                replica.follow(world.head(caller.tenant).await).await;
                assert_eq!(replica.records, author.state.view(caller), "{context}");
                assert_eq!(replica.records, Replica::open(&gateway, token, true).await.records, "{context}");
                for key in author.state.rows.keys() {
                    let path = author.state.path(*key);
                    let reply = gateway.get(&format!("/api/aep/{path}"), token).await;
                    assert_eq!(reply.json["name"].as_u64(), replica.records.get(&path).copied(), "{context}, {path}");
                }
            }
        }
    }
}
