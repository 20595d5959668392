//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::db::Database;
use crate::metrics::METRICS;
use crate::status::Status;

pub fn router(database: Database, status: Arc<Status>) -> Router {
    let readiness = async move || {
        if status.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not in touch with the database\n")
        }
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(database)
}

async fn metrics(State(database): State<Database>) -> impl IntoResponse {
    let pool = database.pool_status();
    for (state, count) in [
        ("idle", pool.available),
        ("busy", pool.size - pool.available),
        ("max", pool.max_size),
        ("waiting", pool.waiting),
    ] {
        METRICS.pool_connections.with_label_values(&[state]).set(count as i64);
    }
    // A scrape must answer even when the database does not.
    let backlog =
        tokio::time::timeout(Duration::from_secs(1), database.query("select * from rowcast.backlog()", &[])).await;
    if let Ok(Ok(rows)) = backlog
        && let Some(row) = rows.first()
    {
        METRICS.outbox_rows.set(row.get("waiting"));
        METRICS.outbox_age.set(row.get("oldest_seconds"));
    }
    let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}
