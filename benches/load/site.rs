//! A gateway with its database, and what the operating system says of it.

use rowcast::db::Cluster;

use crate::audience::{Audience, Source};
use crate::load::{Load, WRITERS, Writer};
use crate::support::{Gateway, World, jwt};

/// With the other columns, a record of about 250 bytes.
pub const BODY: &str = "repeat('x', 130)";
pub const SCHEMA: &str = "create table notes (
    id bigint primary key, tenant text, owner text, assignee text, stamp text, body text)";
pub const NOTES: &str =
    "[resources.note]\ntable = 'notes'\nplural = 'notes'\ntenant = 'tenant'\nowner = 'owner'\nwritable = true\n";
pub const FOR_EVERYONE: &str = "[[grants]]\nsubject = 'everyone'\ntarget = '*'\ncapability = 'write'\n";

/// The user `seat` is in the tenant `seat % tenants`.
pub struct Site {
    pub world: World,
    pub gateway: Gateway,
    pub users: u64,
    pub tenants: u64,
}

impl Site {
    pub async fn new(cluster: &Cluster, schema: &str, rules: &str, users: u64, tenants: u64) -> Self {
        let world = World::on(cluster, schema, &format!("server.keepalive = '25s'\n{rules}")).await;
        world
            .sql(&format!(
                "select rowcast.put_user((n % {tenants})::text, n::text) from generate_series(0, {users} - 1) n"
            ))
            .await;
        Self { gateway: world.serve().await, world, users, tenants }
    }

    /// Everyone hears their tenant's notes.
    pub async fn households(cluster: &Cluster, users: u64, tenants: u64) -> Self {
        Self::new(cluster, SCHEMA, &format!("{NOTES}{FOR_EVERYONE}"), users, tenants).await
    }

    pub fn token(&self, seat: u64) -> String {
        jwt(&(seat % self.tenants).to_string(), &seat.to_string())
    }

    pub async fn audience(&self, channels: u64, path: &str) -> Audience {
        self.world.settle().await;
        Audience::gather(self.users, channels, async |seat| {
            Source::request(self.gateway.port(), path, &self.token(seat)).await
        })
        .await
    }

    pub fn insert(&self) -> String {
        format!("insert into notes values ($1::int8, ($1 % {})::text, null, null, $2, {BODY})", self.tenants)
    }

    pub async fn inserts(&self) -> Load {
        load(&self.world, &self.insert(), WRITERS).await
    }

    /// Microseconds of the gateway's CPU for each write, and the p99 latency in milliseconds.
    pub async fn cost(&self, load: &mut Load, audience: &Audience, rate: f64) -> (f64, f64) {
        load.run(audience, rate, 1.0).await;
        let before = self.cpu_seconds();
        let outcome = load.run(audience, rate, 5.0).await;
        assert!(outcome.is_exact, "deliveries were lost, doubled or leaked");
        ((self.cpu_seconds() - before) * 1e6 / outcome.writes as f64, outcome.p99_ms)
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.gateway.pid)).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    /// `VmRSS` is resident memory, and `VmHWM` its peak.
    pub fn kibibytes(&self, measure: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.gateway.pid)).unwrap();
        status
            .lines()
            .find(|line| line.starts_with(measure))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }
}

pub async fn load(world: &World, sql: &str, writers: usize) -> Load {
    let mut connected = Vec::new();
    for _ in 0..writers {
        let session = world.session().await;
        let statement = session.0.client.prepare(sql).await.unwrap();
        connected.push(Writer::Sql(session, statement));
    }
    Load::new(connected)
}
