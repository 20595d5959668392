//! One seed's database, gateway, callers and author.

use super::author::{Author, TENANTS, USERS};
use super::directory;
use super::model::Caller;
use super::schema::{GRANT_NUMBERS, RULES, create_table};
use crate::support::*;

/// They cut a backlog into many batches, pages and lookups, which no client may notice.
pub const TINY_BATCHES: &str = "
    tuning.batch_bytes = 2500
    tuning.held_bytes = 400
    tuning.page_entries = 2
    tuning.rows_at_once = 2";

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup<'a> {
    /// Access comes from `[directory]`, and not from the SQL functions.
    pub uses_directory: bool,
    pub is_partitioned: bool,
    /// Added to the file.
    pub settings: &'a str,
}

pub struct Stage {
    pub world: World,
    pub gateway: Gateway,
    /// Each caller with their bearer token.
    pub cast: Vec<(Caller, String)>,
    pub author: Author,
    /// PostgreSQL's major version.
    pub version: u32,
}

impl Stage {
    pub async fn new(seed: u64, Setup { uses_directory, is_partitioned, settings }: Setup<'_>) -> Self {
        let (schema, rules) = if uses_directory { (directory::SCHEMA, directory::RULES) } else { (GRANT_NUMBERS, "") };
        let world = World::bare(&CLUSTER, schema).await;
        let version = world.sql("select current_setting('server_version_num')::int / 10000").await.parse().unwrap();
        for depth in 0..3 {
            // PostgreSQL 14 cascades a referenced row's move between partitions as a delete.
            world.sql(&create_table(depth, is_partitioned && (version >= 15 || depth == 2))).await;
        }
        world.migrate(&format!("{settings}{RULES}{rules}")).await;
        let cast = cast(&world, uses_directory).await;
        let callers: Vec<Caller> = cast.iter().map(|(caller, _)| caller.clone()).collect();
        let gateway = world.serve().await;
        Self { world, gateway, cast, author: Author::new(seed, &callers, uses_directory), version }
    }
}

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

/// As [`World::settle`], but without a new connection for every round.
pub async fn settle(session: &Session) {
    eventually("the outbox is read", async || session.sql("select waiting from rowcast.backlog()").await == "0").await;
}

/// The tenant's newest sequence.
pub async fn head(session: &Session, tenant: &str) -> i64 {
    session.sql(&format!("select * from rowcast.head('{tenant}')")).await.parse().unwrap()
}
