//! A token becomes a caller. Whether that caller still exists is `access`'s question.

mod jwks;
mod jwt;
mod secrets;

use crate::access::{Credential, Identity};
use crate::db::{Database, DbError};
use crate::model::config;
use crate::model::grant::Capability;

pub use secrets::token_identity;
use secrets::{SERVICE_KEY_PREFIX, TOKEN_PREFIX};

#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    pub credential: Credential,
    pub kind: TokenKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Session,
    /// With the most that its scopes allow.
    OAuth(Option<Capability>),
    Personal,
}

pub enum Bearer {
    Caller(Caller),
    /// A backend, which manages every tenant and reads no record.
    Service,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("{0}")]
    Invalid(String),
    #[error("the token has expired")]
    Expired,
    /// Whoever could vouch for the token cannot be reached.
    #[error("{0}")]
    Unverifiable(String),
    #[error(transparent)]
    Database(#[from] DbError),
}

pub struct Authenticator {
    jwt: jwt::Verifier,
    secrets: secrets::Secrets,
}

impl Caller {
    pub fn has_scope(&self, wanted: Capability) -> bool {
        match self.kind {
            TokenKind::Session | TokenKind::Personal | TokenKind::OAuth(Some(Capability::Write)) => true,
            TokenKind::OAuth(most) => most == Some(wanted),
        }
    }
}

impl Authenticator {
    pub fn new(settings: &config::Auth, database: Database) -> anyhow::Result<Self> {
        Ok(Self { jwt: jwt::Verifier::new(settings)?, secrets: secrets::Secrets::new(database) })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Bearer, AuthError> {
        if token.starts_with(TOKEN_PREFIX) {
            self.secrets.personal(token).await.map(Bearer::Caller)
        } else if token.starts_with(SERVICE_KEY_PREFIX) {
            self.secrets.service(token).await.map(|()| Bearer::Service)
        } else {
            self.jwt.verify(token).await.map(Bearer::Caller)
        }
    }
}
