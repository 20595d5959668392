//! The faults.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rowcast::db::Cluster;
use tokio::time::sleep;

use crate::support::*;

/// Dealt like a deck of cards, so that even a short run has every kind.
const DECK: [&str; 14] = [
    "kill a gateway",
    "kill a gateway",
    "kill a gateway",
    "kill both gateways",
    "restart a gateway",
    "freeze a gateway",
    "freeze a gateway",
    "cut connections",
    "cut connections",
    "silence connections",
    "end backends",
    "end backends",
    "restart the database",
    "crash the database",
];

pub struct Injector<'a> {
    cluster: &'a Cluster,
    world: &'a World,
    random: StdRng,
    deck: Vec<&'static str>,
    /// Each with its own way to the database.
    gateways: Vec<(Gateway, Relay)>,
    pub urls: Arc<Mutex<[String; 2]>>,
    pub tally: BTreeMap<&'static str, usize>,
}

impl<'a> Injector<'a> {
    pub async fn start(cluster: &'a Cluster, world: &'a World, seed: u64) -> Self {
        let mut gateways = Vec::new();
        for _ in 0..2 {
            let relay = Relay::to(cluster.port).await;
            gateways.push((Gateway::start(world.serve_through(&relay)).await, relay));
        }
        let urls = Arc::new(Mutex::new([0, 1].map(|which| gateways[which].0.url.clone())));
        Self {
            cluster,
            world,
            random: StdRng::seed_from_u64(seed),
            deck: Vec::new(),
            gateways,
            urls,
            tally: BTreeMap::new(),
        }
    }

    pub async fn streams(&self) -> f64 {
        self.gateways[0].0.metric("rowcast_streams").await + self.gateways[1].0.metric("rowcast_streams").await
    }

    pub fn count(&self, fault: &str) -> usize {
        self.tally.get(fault).copied().unwrap_or(0)
    }

    async fn replace(&mut self, those: &[usize], signal: Signal) {
        for &which in those {
            self.gateways[which].0.stop(signal).await;
        }
        self.pause(300).await;
        for &which in those {
            self.gateways[which].0 = Gateway::start(self.world.serve_through(&self.gateways[which].1)).await;
            self.urls.lock()[which] = self.gateways[which].0.url.clone();
        }
    }

    async fn pause(&mut self, most_milliseconds: u64) {
        sleep(Duration::from_millis(self.random.random_range(0..most_milliseconds))).await;
    }

    pub async fn strike(&mut self) {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.deck.shuffle(&mut self.random);
        }
        let (fault, which) = (self.deck.pop().unwrap(), self.random.random_range(0..2));
        *self.tally.entry(fault).or_default() += 1;
        let restart =
            |mode: &str| self.cluster.run("pg_ctl", &["restart", "-D", "data", "-l", "log", "-m", mode]).unwrap();
        match fault {
            "kill a gateway" => self.replace(&[which], Signal::SIGKILL).await,
            "kill both gateways" => self.replace(&[0, 1], Signal::SIGKILL).await,
            "restart a gateway" => self.replace(&[which], Signal::SIGTERM).await,
            "freeze a gateway" => {
                self.gateways[which].0.signal(Signal::SIGSTOP);
                // Now and then, long enough to lose the lead.
                sleep(Duration::from_millis(if self.count(fault).is_multiple_of(6) { 12_000 } else { 700 })).await;
                self.gateways[which].0.signal(Signal::SIGCONT);
            }
            "cut connections" => self.gateways[which].1.cut(),
            "silence connections" => self.gateways[which].1.silence(),
            "end backends" => {
                let some = format!("usename = '{}' and pid % 2 = {which}", self.world.name);
                self.cluster
                    .run(
                        "psql",
                        &["-Xc", &format!("select pg_terminate_backend(pid) from pg_stat_activity where {some}")],
                    )
                    .unwrap();
            }
            "restart the database" => drop(restart("fast")),
            _ => drop(restart("immediate")),
        }
        self.pause(1200).await;
    }
}
