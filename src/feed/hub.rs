//! The tenants that have streams on this gateway, or had some lately.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use super::frame::CloseReason;
use super::ring::MAX_AGE_MICROSECONDS;
use super::subscriber::Subscriber;
use super::tenant::Tenant;
use crate::access::Generation;
use crate::db::{Database, DbError};
use crate::log::{self, Sink};
use crate::model::entry::{Entry, Reset};
use crate::model::{Map, TenantId};

/// Shared evenly between the rings.
const RING_BYTES: usize = 64 << 20;
const LARGEST_RING_BYTES: usize = 8 << 20;
const LOG_CACHE_BYTES: u64 = 32 << 20;
/// Streams near each other in the log read from the same multiple of this, and so share the read.
const LOG_STRIDE: i64 = 256;

type Entries = Arc<[Arc<Entry>]>;

pub struct Hub {
    state: RwLock<State>,
    database: Database,
    log_reads: moka::future::Cache<(Uuid, TenantId, i64), Entries>,
}

#[derive(Default)]
struct State {
    /// `None` until the first is known, and after shutdown.
    generation: Option<Generation>,
    tenants: Map<TenantId, Arc<Mutex<Tenant>>>,
}

impl State {
    fn ring_weight(&self) -> usize {
        LARGEST_RING_BYTES.min(RING_BYTES / self.tenants.len().max(1))
    }

    /// Drops every tenant, and ends each of its streams with `end`.
    fn retire(&mut self, end: impl Fn(&mut Subscriber)) {
        for (_, tenant) in self.tenants.drain() {
            let mut tenant = tenant.lock();
            tenant.is_retired = true;
            tenant.for_each_subscriber(&end);
        }
    }
}

impl Hub {
    pub fn new(database: Database) -> Self {
        let weigh = |_: &_, entries: &Entries| {
            entries.iter().map(|entry| entry.body.weight()).sum::<usize>().try_into().unwrap_or(u32::MAX)
        };
        let log_reads = moka::future::Cache::builder()
            .max_capacity(LOG_CACHE_BYTES)
            .weigher(weigh)
            .time_to_live(Duration::from_secs(5));
        Self {
            state: RwLock::default(),
            database,
            log_reads: log_reads.eviction_policy(moka::policy::EvictionPolicy::lru()).build(),
        }
    }

    pub fn generation(&self) -> Option<Generation> {
        self.state.read().generation.clone()
    }

    pub(super) fn database(&self) -> &Database {
        &self.database
    }

    /// From now on, and while the caller holds it, the tenant misses no entry.
    pub(super) fn tenant(&self, name: &TenantId) -> Option<(Generation, Arc<Mutex<Tenant>>)> {
        let mut state = self.state.write();
        let generation = state.generation.clone()?;
        let tenant = state
            .tenants
            .entry(name.clone())
            .or_insert_with(|| Arc::new(Mutex::new(Tenant::new(generation.rules.clone()))));
        Some((generation, tenant.clone()))
    }

    /// Entries that include `position + 1`, or `None` if the log no longer has it.
    pub(super) async fn read_log(
        &self,
        epoch: Uuid,
        tenant: &TenantId,
        position: i64,
    ) -> Result<Option<Entries>, Arc<DbError>> {
        for start in [position - position % LOG_STRIDE, position] {
            let key = (epoch, tenant.clone(), start);
            let read = async {
                log::read(&self.database, epoch, tenant, start).await.map(|entries| entries.unwrap_or_default().into())
            };
            let entries = self.log_reads.try_get_with(key.clone(), read).await?;
            if entries.last().is_some_and(|last| last.sequence > position) {
                return Ok(Some(entries));
            }
            self.log_reads.invalidate(&key).await;
        }
        Ok(None)
    }

    pub fn shut_down(&self) {
        let mut state = self.state.write();
        state.generation = None;
        state.retire(|subscriber| subscriber.close(CloseReason::Shutdown));
    }

    /// Evicts old entries, and tenants that have had no stream lately.
    pub async fn sweep(&self) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            let mut state = self.state.write();
            let ring_weight = state.ring_weight();
            let now = jiff::Timestamp::now().as_microsecond();
            state.tenants.retain(|_, tenant| {
                let mut locked = tenant.lock();
                locked.ring.trim(ring_weight, now);
                let is_idle = locked.ring.is_empty() || now - locked.last_left_at > MAX_AGE_MICROSECONDS;
                Arc::strong_count(tenant) > 1 || !is_idle
            });
        }
    }
}

impl Sink for Hub {
    fn enter(&self, generation: Generation) {
        let mut state = self.state.write();
        if state.generation.as_ref().is_some_and(|current| current.epoch != generation.epoch) {
            state.retire(|subscriber| subscriber.reset(Reset::DatabaseChanged));
        }
        for tenant in state.tenants.values() {
            tenant.lock().rules = generation.rules.clone();
        }
        state.generation = Some(generation);
    }

    fn wants(&self, tenant: &str) -> bool {
        self.state.read().tenants.contains_key(tenant)
    }

    fn publish(&self, tenant: &str, entries: &[Arc<Entry>]) {
        let state = self.state.read();
        let found = state.tenants.get(tenant).cloned();
        let ring_weight = state.ring_weight();
        drop(state);
        if let Some(tenant) = found {
            tenant.lock().publish(entries, ring_weight);
        }
    }

    /// Each client reconnects, and its cursor is then checked against the log.
    fn lost_track(&self) {
        self.state.write().retire(|subscriber| subscriber.reset(Reset::SubscriberOverflow));
    }
}
