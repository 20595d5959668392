//! Limits that keep one caller from spoiling the gateway for the others.

use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::{ApiError, Code};
use crate::access::Identity;
use crate::model::config::Config;
use crate::model::{TenantId, UserId};

pub struct Quotas {
    rate: Quota,
    /// A user's tokens share one allowance.
    limiters: Cache<(TenantId, UserId), Arc<DefaultDirectRateLimiter>>,
    connections_per_tenant: usize,
    pool_shares: Cache<TenantId, Arc<Semaphore>>,
}

impl Quotas {
    pub fn new(config: &Config) -> Self {
        let idle = Duration::from_secs(60);
        Self {
            rate: Quota::per_second(config.limits.requests_per_second),
            limiters: Cache::builder().time_to_idle(idle).build(),
            connections_per_tenant: config.database.pool_size.get().div_ceil(2) as usize,
            pool_shares: Cache::builder().time_to_idle(idle).build(),
        }
    }

    pub fn count_request(&self, caller: &Identity) -> Result<(), ApiError> {
        let limiter = self
            .limiters
            .get_with((caller.tenant.clone(), caller.user.clone()), || Arc::new(RateLimiter::direct(self.rate)));
        limiter.check().map_err(|_| {
            ApiError::new(Code::RateLimited, format!("this user may make {} requests a second", self.rate.burst_size()))
        })
    }

    /// A tenant whose requests are slow queues for its half of the pool, and leaves the other half free.
    pub async fn acquire_pool_share(&self, tenant: &TenantId) -> Option<OwnedSemaphorePermit> {
        self.pool_shares
            .get_with_by_ref(tenant, || Arc::new(Semaphore::new(self.connections_per_tenant)))
            .acquire_owned()
            .await
            .ok()
    }
}
