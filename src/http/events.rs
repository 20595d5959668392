//! `GET /api/events` and `GET /v1/events`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::Version;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use serde::Deserialize;

use super::request::{Authenticated, Query, header_text};
use super::server::HangUp;
use super::{ApiError, App};
use crate::access::{Identity, Revocation};
use crate::auth::{AuthError, Bearer, Presented, TokenKind};
use crate::feed::{CloseReason, StreamOptions, StreamRequest};
use crate::model::cursor::Feed;
use crate::model::grant::Capability;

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

/// Why the stream must end, if whoever vouched for its caller no longer does.
async fn recheck((app, presented, identity): (Arc<App>, Arc<Presented>, Identity)) -> Option<CloseReason> {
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
    let opening = StreamRequest {
        identity: &caller.identity,
        credential: caller.credential,
        feed,
        resources: query.resources.as_deref(),
        filter: query.filter.as_deref(),
        side_effects: query.side_effects.unwrap_or(false),
        cursor: from_header.or(query.last_event_id.as_deref().filter(|id| !id.is_empty())),
        is_cursor_in_url: query.last_event_id.is_some(),
    };
    // The log tells a stream of a personal token's revocation, and asking again would count as a use.
    let vouched =
        (caller.kind != TokenKind::Personal).then(|| (app.clone(), auth.presented.clone(), caller.identity.clone()));
    let recheck = move || vouched.clone().map_or(std::future::ready(None).boxed(), |vouched| recheck(vouched).boxed());
    let supervision = StreamOptions {
        keepalive: app.config.server.keepalive.unwrap_or(Duration::from_secs(if feed == Feed::Record {
            25
        } else {
            15
        })),
        reauthenticate: Box::new(recheck),
        disconnect: parts
            .extensions
            .get::<HangUp>()
            .filter(|_| parts.version < Version::HTTP_2)
            .map(|hang_up| hang_up.0.clone()),
    };
    let body = opening.open(&app.hub, &app.resolver, &app.config.limits, supervision).await?;
    Ok((HEADERS, axum::body::Body::new(body)).into_response())
}
