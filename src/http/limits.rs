//! Limits that keep one caller from spoiling the gateway for the others.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{ApiError, App, Code};
use crate::access::Identity;
use crate::db::DbError;
use crate::metrics::METRICS;
use crate::model::config::Config;
use crate::model::{TenantId, UserId};

pub struct Quotas {
    rate: Quota,
    /// A user's tokens share one allowance.
    limiters: Cache<(TenantId, UserId), Arc<DefaultDirectRateLimiter>>,
    connections_per_tenant: usize,
    shares: Cache<TenantId, Arc<Semaphore>>,
}

impl Quotas {
    pub fn new(config: &Config) -> Self {
        let idle = Duration::from_secs(60);
        Self {
            rate: Quota::per_second(config.limits.requests_per_second),
            limiters: Cache::builder().time_to_idle(idle).build(),
            connections_per_tenant: config.database.pool_size.get().div_ceil(2) as usize,
            shares: Cache::builder().time_to_idle(idle).build(),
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
    pub async fn take_turn(&self, tenant: &TenantId) -> Option<OwnedSemaphorePermit> {
        self.shares
            .get_with_by_ref(tenant, || Arc::new(Semaphore::new(self.connections_per_tenant)))
            .acquire_owned()
            .await
            .ok()
    }
}

/// Wraps every route.
pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let limits = &app.config.limits;
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let head_bytes =
        target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
    let mut response = if head_bytes > limits.header_bytes {
        ApiError::new(
            Code::HeadersTooLarge,
            format!("the URL and headers are larger than {} bytes", limits.header_bytes),
        )
        .into_response()
    } else {
        // A slow body is refused first, under its own code.
        let answer = tokio::time::timeout(limits.request_timeout + Duration::from_secs(1), next.run(request)).await;
        answer.unwrap_or_else(|_| ApiError::from(DbError::Behind).into_response())
    };
    METRICS.responses.with_label_values(&[response.status().as_str()]).inc();
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
