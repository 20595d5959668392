//! The one error shape, and its codes. docs/errors.md is their catalogue.

use axum::Json;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::Revocation;
use crate::auth::AuthError;
use crate::db::DbError;
use crate::feed::OpenError;
use crate::manage::ManageError;
use crate::records::RecordError;

pub type Reply<T> = Result<T, ApiError>;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    InvalidFilter,
    InvalidPageToken,
    InvalidBody,
    InvalidField,
    MissingToken,
    InvalidToken,
    TokenExpired,
    TokenRevoked,
    UnknownUser,
    InsufficientScope,
    PermissionDenied,
    NotWritable,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    PreconditionFailed,
    BodyTooLarge,
    RateLimited,
    TooManyStreams,
    HeadersTooLarge,
    Internal,
    DatabaseUnavailable,
    IssuerUnavailable,
    ResourceWithheld,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Self::InvalidArgument
            | Self::InvalidFilter
            | Self::InvalidPageToken
            | Self::InvalidBody
            | Self::InvalidField => StatusCode::BAD_REQUEST,
            Self::MissingToken | Self::InvalidToken | Self::TokenExpired | Self::TokenRevoked | Self::UnknownUser => {
                StatusCode::UNAUTHORIZED
            }
            Self::InsufficientScope | Self::PermissionDenied | Self::NotWritable => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict => StatusCode::CONFLICT,
            Self::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::RateLimited | Self::TooManyStreams => StatusCode::TOO_MANY_REQUESTS,
            Self::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::DatabaseUnavailable | Self::IssuerUnavailable | Self::ResourceWithheld => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ApiError {
    code: Code,
    message: String,
    /// Also in the gateway's log, for a 5xx.
    request_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    field_details: Vec<FieldDetail>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FieldDetail {
    field: String,
    message: String,
}

impl ApiError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), request_id: uuid::Uuid::new_v4().to_string(), field_details: Vec::new() }
    }

    pub fn of_fields(code: Code, fields: Vec<String>, problem: &str) -> Self {
        let subject = if fields.is_empty() { "the record".into() } else { fields.join(", ") };
        let field_details = fields.into_iter().map(|field| FieldDetail { field, message: problem.into() }).collect();
        Self { field_details, ..Self::new(code, format!("{subject} {problem}")) }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.code.status();
        let mut response = (status, [(REQUEST_ID, self.request_id.clone())], Json(self)).into_response();
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        if let Some((name, value)) = hint {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<DbError> for ApiError {
    fn from(error: DbError) -> Self {
        let reply = if error.kind().is_transient() {
            Self::new(Code::DatabaseUnavailable, "the database cannot be reached, or is not ready; try again")
        } else {
            Self::new(Code::Internal, "the request failed; the gateway's log has the cause under this request_id")
        };
        tracing::warn!(request_id = reply.request_id, %error, "a request failed");
        reply
    }
}

impl From<Revocation> for ApiError {
    fn from(revocation: Revocation) -> Self {
        match revocation {
            Revocation::TokenExpired => Self::new(Code::TokenExpired, "the token has expired"),
            Revocation::TokenRevoked => {
                Self::new(Code::TokenRevoked, "the token was revoked, or its user's sessions were ended")
            }
            Revocation::UserRemoved => Self::new(
                Code::UnknownUser,
                "the token's user is not a user of its tenant; rowcast.put_user or [directory] adds one, and `rowcast doctor` checks the directory",
            ),
        }
    }
}

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Invalid(reason) => Self::new(Code::InvalidToken, reason),
            AuthError::Missing => Self::new(Code::MissingToken, error.to_string()),
            AuthError::Expired => Revocation::TokenExpired.into(),
            AuthError::Unverifiable(reason) => Self::new(Code::IssuerUnavailable, reason),
            AuthError::Database(error) => error.into(),
        }
    }
}

impl From<OpenError> for ApiError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Revoked(revocation) => revocation.into(),
            OpenError::FilterNeedsOneResource => {
                Self::new(Code::InvalidFilter, "a filter needs `resources` to name exactly one resource")
            }
            OpenError::Filter(error) => Self::new(Code::InvalidFilter, error.to_string()),
            OpenError::TooManyStreams(whose) => Self::new(
                Code::TooManyStreams,
                format!("this {whose} has as many streams as limits.streams_per_{whose} allows"),
            ),
            OpenError::Database(error) => error.into(),
        }
    }
}

impl From<RecordError> for ApiError {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::NotFound => {
                Self::new(Code::NotFound, "there is no such record or collection, or it is not yours to read")
            }
            RecordError::Forbidden => {
                Self::new(Code::PermissionDenied, "this needs `write` on the record, both as it is and as it would be")
            }
            RecordError::NotWritable => Self::new(Code::NotWritable, "this resource is not writable over HTTP"),
            RecordError::WrongMethod => {
                Self::new(Code::MethodNotAllowed, "POST takes a collection; PATCH and DELETE take a record")
            }
            RecordError::Revoked(revocation) => revocation.into(),
            RecordError::Withheld => Self::new(
                Code::ResourceWithheld,
                "this resource's table has changed; it is withheld until `rowcast migrate` is run",
            ),
            RecordError::Filter(error) => Self::new(Code::InvalidFilter, error.to_string()),
            RecordError::PageToken => {
                Self::new(Code::InvalidPageToken, "page_token is not one that this collection and filter gave out")
            }
            RecordError::Body(reason) => Self::new(Code::InvalidBody, reason),
            RecordError::Invalid(fields, problem) => Self::of_fields(Code::InvalidField, fields, &problem),
            RecordError::Conflict(fields, problem) => Self::of_fields(Code::Conflict, fields, &problem),
            RecordError::Modified => {
                Self::new(Code::PreconditionFailed, "the record has changed since that ETag; get it again")
            }
            RecordError::Stale => DbError::Behind.into(),
            RecordError::Database(error) => error.into(),
        }
    }
}

impl From<ManageError> for ApiError {
    fn from(error: ManageError) -> Self {
        match error {
            ManageError::Misuse(reason) => Self::new(Code::InvalidArgument, reason),
            ManageError::Missing(reason) => Self::new(Code::NotFound, reason),
            ManageError::Database(error) => error.into(),
        }
    }
}
