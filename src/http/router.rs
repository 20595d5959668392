//! The public listener's routes, and which origins may call them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::http::{HeaderValue, Method, header};
use axum::routing::get;
use tower_http::cors::{AllowHeaders, CorsLayer};

use super::app::App;
use super::error::{self, ApiError, Code};
use super::{console, events, management, middleware, openapi, records};

impl App {
    pub fn router(self: &Arc<Self>, demo: Vec<console::Member>) -> anyhow::Result<Router> {
        let records = get(records::read).post(records::write).patch(records::write).delete(records::write);
        let router = Router::new()
            .route("/api/events", get(events::record_feed))
            .route("/v1/events", get(events::thin_feed))
            .route("/api/aep/{*path}", records)
            .route("/v1/{*path}", get(records::read))
            .route("/openapi.json", get(openapi::document))
            .merge(management::routes())
            .merge(console::routes(demo))
            .fallback(async || ApiError::new(Code::NotFound, "there is no such route; /openapi.json lists them"))
            .method_not_allowed_fallback(async || {
                ApiError::new(Code::MethodNotAllowed, "this route does not take that method")
            })
            .layer(axum::middleware::from_fn_with_state(self.clone(), middleware::wrap))
            .with_state(self.clone());
        Ok(if self.config.server.cors_origins.is_empty() { router } else { router.layer(self.cors()?) })
    }

    fn cors(&self) -> anyhow::Result<CorsLayer> {
        let origins = self.config.server.cors_origins.iter().map(|listed| parse_origin(listed));
        Ok(CorsLayer::new()
            .allow_origin(origins.collect::<anyhow::Result<Vec<_>>>()?)
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([header::ETAG, header::LOCATION, header::RETRY_AFTER, error::REQUEST_ID])
            .allow_credentials(self.config.auth.cookie.is_some() || self.config.auth.forward.is_some())
            .max_age(std::time::Duration::from_secs(3600)))
    }
}

fn parse_origin(listed: &str) -> anyhow::Result<HeaderValue> {
    let origin = url::Url::parse(listed)
        .ok()
        .filter(|url| url.has_host())
        .with_context(|| format!("server.cors_origins: `{listed}` is not an origin such as https://app.example"))?;
    ensure!(matches!(origin.path(), "" | "/"), "server.cors_origins: `{listed}` has a path, which an origin does not");
    Ok(HeaderValue::from_str(origin.as_str().trim_end_matches('/'))?)
}
