//! `GET /api/events` and `GET /v1/events`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::Version;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use serde::Deserialize;
use tokio::sync::Notify;

use super::app::App;
use super::error::ApiError;
use super::request::{Authenticated, Query, header_text};
use super::server::Disconnect;
use crate::access::{Identity, Revocation};
use crate::auth::{AuthError, Bearer, Caller, Presented, TokenKind};
use crate::feed::{CloseReason, Reauthenticate, StreamOptions, StreamRequest};
use crate::model::cursor::Feed;
use crate::model::grant::Capability;

const RECORD_KEEPALIVE: Duration = Duration::from_secs(25);
const THIN_KEEPALIVE: Duration = Duration::from_secs(15);

const HEADERS: [(&str, &str); 3] = [
    ("content-type", "text/event-stream"),
    // `no-transform` keeps proxies from compressing, and so buffering, the stream.
    ("cache-control", "no-cache, no-store, no-transform"),
    ("x-accel-buffering", "no"),
];

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// Resource names, separated by commas.
    resources: Option<String>,
    /// Narrows a single resource.
    filter: Option<String>,
    /// Also send what a delete took along.
    side_effects: Option<bool>,
    /// Serves where the Last-Event-ID header is absent.
    last_event_id: Option<String>,
}

/// Stream changes, with their records.
#[utoipa::path(get, path = "/api/events", tag = "feeds", params(EventsQuery), responses((status = 200, description = "Server-Sent Events", content_type = "text/event-stream")))]
pub async fn record_feed(
    State(app): State<Arc<App>>,
    auth: Authenticated,
    Query(query): Query<EventsQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    open(app, auth, query, request, Feed::Record).await
}

/// Stream changes, as ids and named events.
#[utoipa::path(get, path = "/v1/events", tag = "feeds", params(EventsQuery), responses((status = 200, description = "Server-Sent Events", content_type = "text/event-stream")))]
pub async fn thin_feed(
    State(app): State<Arc<App>>,
    auth: Authenticated,
    Query(query): Query<EventsQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    open(app, auth, query, request, Feed::Thin).await
}

/// Why the stream must end, if the token that opened it is no longer accepted.
async fn reauthenticate(app: Arc<App>, presented: Arc<Presented>, identity: Identity) -> Option<CloseReason> {
    match app.authenticator.authenticate(&presented).await {
        Ok(Bearer::Caller(caller)) if caller.identity == identity => None,
        // While the database is away, nothing is sent anyway. Expiry has a timer of its own.
        Err(AuthError::Database(_) | AuthError::Expired) => None,
        Err(AuthError::Unverifiable(_)) => Some(CloseReason::Shutdown),
        _ => Some(CloseReason::Revoked(Revocation::TokenRevoked)),
    }
}

async fn open(
    app: Arc<App>,
    auth: Authenticated,
    query: EventsQuery,
    request: Request,
    feed: Feed,
) -> Result<Response, ApiError> {
    let (parts, _) = request.into_parts();
    let caller = auth.caller(&app, Capability::Read)?;
    let from_header = header_text(&parts.headers, "last-event-id").filter(|id| !id.is_empty());
    let stream = StreamRequest {
        identity: &caller.identity,
        credential: caller.credential,
        feed,
        resources: query.resources.as_deref(),
        filter: query.filter.as_deref(),
        side_effects: query.side_effects.unwrap_or(false),
        cursor: from_header.or(query.last_event_id.as_deref().filter(|id| !id.is_empty())),
        is_cursor_in_url: query.last_event_id.is_some(),
    };
    let default_keepalive = if feed == Feed::Record { RECORD_KEEPALIVE } else { THIN_KEEPALIVE };
    let options = StreamOptions {
        keepalive: app.config.server.keepalive.unwrap_or(default_keepalive),
        reauthenticate: reauthenticator(&app, &auth.presented, caller),
        disconnect: disconnect_handle(&parts),
    };
    let body = stream.open(&app.hub, &app.resolver, &app.config.limits, options).await?;
    Ok((HEADERS, axum::body::Body::new(body)).into_response())
}

fn reauthenticator(app: &Arc<App>, presented: &Arc<Presented>, caller: &Caller) -> Reauthenticate {
    // The log tells a stream of a personal token's revocation, and asking again would count as a use.
    if caller.kind == TokenKind::Personal {
        return Box::new(|| std::future::ready(None).boxed());
    }
    let app = app.clone();
    let presented = presented.clone();
    let identity = caller.identity.clone();
    Box::new(move || reauthenticate(app.clone(), presented.clone(), identity.clone()).boxed())
}

/// `None` under HTTP/2, where other requests share the connection.
fn disconnect_handle(parts: &Parts) -> Option<Arc<Notify>> {
    if parts.version >= Version::HTTP_2 {
        return None;
    }
    parts.extensions.get::<Disconnect>().map(|disconnect| disconnect.0.clone())
}
