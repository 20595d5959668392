//! Reading a request: its token, its query, its path and its body. Each failure has the one error shape.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::app::App;
use super::error::{ApiError, Code};
use super::middleware;
use crate::auth::{Bearer, Caller, Presented};
use crate::model::config;
use crate::model::grant::Capability;

pub struct Authenticated {
    pub bearer: Bearer,
    pub presented: Arc<Presented>,
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Bytes that are not text make a value that nothing accepts.
    headers.get(name).map(|value| value.to_str().unwrap_or("\u{fffd}"))
}

/// Everything is copied, since a header's value pins the connection's read buffer.
fn presented(parts: &Parts, settings: &config::Auth) -> Result<Presented, ApiError> {
    if let Some(value) = header_text(&parts.headers, "authorization") {
        return from_authorization(value, settings);
    }
    // A browser sends cookies unasked, so they never authorize a change.
    if parts.method != Method::GET {
        return Ok(Presented { token: None, header: None });
    }
    Ok(from_cookies(&parts.headers, settings))
}

fn from_authorization(value: &str, settings: &config::Auth) -> Result<Presented, ApiError> {
    let token = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if token.is_none() && settings.forward.is_none() {
        return Err(ApiError::new(Code::InvalidToken, "Authorization must be `Bearer TOKEN`"));
    }
    let token = token.map(|(_, token)| token.trim().into());
    Ok(Presented { token, header: header_to_forward(header::AUTHORIZATION, value.as_bytes(), settings) })
}

fn from_cookies(headers: &HeaderMap, settings: &config::Auth) -> Presented {
    // HTTP/2 sends each cookie on its own line.
    let line = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
    let mut cookies = cookie::Cookie::split_parse(String::from_utf8_lossy(&line)).flatten();
    let named = cookies.find(|cookie| Some(cookie.name()) == settings.cookie.as_deref());
    let token = named.map(|cookie| cookie.value_trimmed().into());
    Presented { token, header: header_to_forward(header::COOKIE, &line, settings) }
}

fn header_to_forward(name: HeaderName, value: &[u8], settings: &config::Auth) -> Option<(HeaderName, HeaderValue)> {
    if settings.forward.is_none() || value.is_empty() {
        return None;
    }
    Some((name, HeaderValue::from_bytes(value).ok()?))
}

impl FromRequestParts<Arc<App>> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, ApiError> {
        let presented = Arc::new(presented(parts, &app.config.auth)?);
        let bearer = app.authenticator.authenticate(&presented).await?;
        if let Bearer::Caller(caller) = &bearer {
            middleware::record_tenant(&caller.identity.tenant);
            app.quotas.count_request(&caller.identity)?;
        }
        Ok(Self { bearer, presented })
    }
}

impl Authenticated {
    /// The user, if the token's scope reaches this far.
    pub fn caller(&self, app: &App, wanted: Capability) -> Result<&Caller, ApiError> {
        let scope = if wanted == Capability::Read { &app.config.auth.read_scope } else { &app.config.auth.write_scope };
        match &self.bearer {
            Bearer::Caller(caller) if caller.has_scope(wanted) => Ok(caller),
            Bearer::Caller(_) => {
                Err(ApiError::new(Code::InsufficientScope, format!("the token lacks the scope {scope}")))
            }
            Bearer::Service => {
                Err(ApiError::new(Code::PermissionDenied, "a service key manages tenants, and reads no records"))
            }
        }
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| ApiError::new(Code::InvalidArgument, rejection.body_text()))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ApiError::new(Code::InvalidArgument, rejection.body_text()))
    }
}

/// Within the limits of size and time, and without a byte order mark.
pub struct Body(pub Bytes);

impl FromRequest<Arc<App>> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ApiError> {
        let limits = &app.config.limits;
        let too_large = || {
            ApiError::new(
                Code::BodyTooLarge,
                format!("the body is cut short, or larger than {} bytes", limits.body_bytes),
            )
        };
        if http_body::Body::size_hint(request.body()).lower() > limits.body_bytes as u64 {
            return Err(too_large());
        }
        let read =
            tokio::time::timeout(limits.request_timeout, axum::body::to_bytes(request.into_body(), limits.body_bytes))
                .await;
        let bytes = read
            .map_err(|_| ApiError::new(Code::RequestTimeout, "the body took too long to arrive"))?
            .map_err(|_| too_large())?;
        Ok(Self(bytes.strip_prefix("\u{feff}".as_bytes()).map_or_else(|| bytes.clone(), |rest| bytes.slice_ref(rest))))
    }
}

impl Body {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(if self.0.is_empty() { b"{}" } else { &self.0 }).map_err(|error| {
            ApiError::new(Code::InvalidBody, format!("the body is not what this route takes: {error}"))
        })
    }
}
