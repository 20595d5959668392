//! What wraps every route: a tracing span, the limits on header size and time, and the common headers.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::{Instrument, Span};

use super::app::App;
use super::error::{ApiError, Code};
use crate::db::DbError;
use crate::metrics::METRICS;
use crate::model::TenantId;
use crate::model::config::Limits;

/// A span shows only this much of a path, since the rest holds the ids of records and users.
const ROUTES: [&str; 6] = ["/api/events", "/api/aep", "/api/tenants", "/v1/events", "/v1", "/openapi.json"];

pub async fn wrap(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let span = request_span(&request);
    let mut response = run_within(&app.config.limits, request, next).instrument(span).await;
    METRICS.responses.with_label_values(&[response.status().as_str()]).inc();
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// At the level of warnings, so that they keep it when the log is set to show nothing less.
fn request_span(request: &Request) -> Span {
    let route = ROUTES.into_iter().find(|route| request.uri().path().starts_with(route));
    tracing::warn_span!("request", method = request.method().as_str(), route, tenant = tracing::field::Empty)
}

/// Names the tenant in the request's span, once it is known.
pub fn record_tenant(tenant: &TenantId) {
    Span::current().record("tenant", tenant.as_str());
}

async fn run_within(limits: &Limits, request: Request, next: Next) -> Response {
    if head_bytes(&request) > limits.header_bytes {
        let message = format!("the URL and headers are larger than {} bytes", limits.header_bytes);
        return ApiError::new(Code::HeadersTooLarge, message).into_response();
    }
    // The extra second lets a slow body be refused first, under its own code.
    let answer = tokio::time::timeout(limits.request_timeout + Duration::from_secs(1), next.run(request)).await;
    answer.unwrap_or_else(|_| ApiError::from(DbError::Behind).into_response())
}

fn head_bytes(request: &Request) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}
