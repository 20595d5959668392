//! Why a token was not accepted.

use crate::db::DbError;

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("send a token as `Authorization: Bearer TOKEN`")]
    Missing,
    #[error("{0}")]
    Invalid(String),
    #[error("the token has expired")]
    Expired,
    /// The issuer or the application cannot be reached.
    #[error("{0}")]
    Unverifiable(String),
    #[error(transparent)]
    Database(#[from] DbError),
}

impl AuthError {
    pub(super) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }
}
