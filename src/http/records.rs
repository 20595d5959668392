//! `/api/aep/{path}` and `/v1/{path}`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::app::App;
use super::error::{ApiError, Code};
use super::request::{Authenticated, Body, Query, header_text};
use crate::model::entry::Verb;
use crate::model::grant::Capability;
use crate::model::row::write_json;
use crate::records::{ListQuery, Page, Record, Records, Write};

const JSON: (header::HeaderName, &str) = (header::CONTENT_TYPE, "application/json");

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    filter: Option<String>,
    /// 100 by default, and at most 1,000.
    max_page_size: Option<u32>,
    page_token: Option<String>,
}

/// Still percent-encoded, since an id may hold a slash or a comma.
fn record_path(uri: &Uri) -> &str {
    uri.path().strip_prefix("/api/aep/").or(uri.path().strip_prefix("/v1/")).unwrap_or_default()
}

fn record_response(record: Record) -> Response {
    ([JSON], [(header::ETAG, record.etag())], record.json).into_response()
}

fn page_response(page: Page) -> Response {
    let mut json = b"{\"results\":[".to_vec();
    json.extend(page.results.iter().map(|record| record.json.as_slice()).collect::<Vec<_>>().join(&b','));
    json.extend_from_slice(b"],\"next_page_token\":");
    write_json(&mut json, &page.next_page_token.unwrap_or_default());
    json.extend_from_slice(b",\"last_event_id\":");
    write_json(&mut json, &page.last_event_id);
    json.push(b'}');
    ([JSON], json).into_response()
}

pub async fn read(
    State(app): State<Arc<App>>,
    auth: Authenticated,
    Query(query): Query<PageQuery>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let caller = auth.caller(&app, Capability::Read)?;
    let _permit = app.quotas.acquire_pool_share(&caller.identity.tenant).await;
    let records =
        Records { database: &app.database, resolver: &app.resolver, generation: &|| app.hub.generation(), caller };
    let path = record_path(&uri);
    // Collections and ids alternate.
    if path.split('/').count() % 2 == 1 {
        let query = ListQuery {
            filter: query.filter.as_deref(),
            max_page_size: query.max_page_size.map(|size| size as usize),
            page_token: query.page_token.as_deref(),
        };
        return Ok(page_response(records.list(path, &query).await?));
    }
    let record = records.get(path).await?;
    match header_text(&headers, "if-none-match") {
        Some(tags) if record.has_etag_in(tags) => {
            Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, record.etag())]).into_response())
        }
        _ => Ok(record_response(record)),
    }
}

pub async fn write(
    State(app): State<Arc<App>>,
    auth: Authenticated,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Body(body): Body,
) -> Result<Response, ApiError> {
    let caller = auth.caller(&app, Capability::Write)?;
    let origin = origin(&headers)?;
    let verb = match method {
        Method::POST => Verb::Created,
        Method::PATCH => Verb::Updated,
        _ => Verb::Deleted,
    };
    let _permit = app.quotas.acquire_pool_share(&caller.identity.tenant).await;
    let records =
        Records { database: &app.database, resolver: &app.resolver, generation: &|| app.hub.generation(), caller };
    let write = Write { verb, body: &body, origin, if_match: header_text(&headers, "if-match") };
    Ok(match records.write(record_path(&uri), &write).await? {
        Some(record) if verb == Verb::Created => {
            (StatusCode::CREATED, [(header::LOCATION, format!("/api/aep/{}", record.path))], record_response(record))
                .into_response()
        }
        Some(record) => record_response(record),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// The tag by which a client knows its own writes when they come back as events.
fn origin(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    let tag = header_text(headers, "x-homestead-client").or(header_text(headers, "x-rowcast-client"));
    let Some(tag) = tag.filter(|tag| !tag.is_empty()) else { return Ok(None) };
    if tag.len() > 128 || !tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte)) {
        return Err(ApiError::new(
            Code::InvalidArgument,
            "X-Homestead-Client must be up to 128 letters, digits or _ . : -",
        ));
    }
    Ok(Some(tag))
}
