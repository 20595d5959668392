//! A token becomes a caller. Whether that caller still exists is `access`'s question.

mod claims;
mod forward;
mod jwks;
mod jwt;
mod secrets;

use anyhow::{Context, ensure};
use reqwest::header::{HeaderName, HeaderValue};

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

/// What a request says of its sender.
pub struct Presented {
    /// From `Authorization: Bearer`, or from the cookie named in `auth.cookie`.
    pub token: Option<Box<str>>,
    /// The whole header, for `auth.forward`.
    pub header: Option<(HeaderName, HeaderValue)>,
}

pub enum Bearer {
    Caller(Caller),
    /// A backend, which manages every tenant and reads no record.
    Service,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("send a token as `Authorization: Bearer TOKEN`")]
    Missing,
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
    jwt: Option<jwt::Verifier>,
    forward: Option<(forward::Forwarder, claims::Claims)>,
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

fn web_url(setting: &str, url: &str) -> anyhow::Result<reqwest::Url> {
    let url = reqwest::Url::parse(url).with_context(|| format!("{setting} is not a URL"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "{setting} must begin with https:// or http://");
    Ok(url)
}

impl Authenticator {
    pub fn new(settings: &config::Auth, database: Database) -> anyhow::Result<Self> {
        let jwt = jwt::Verifier::new(settings, database.clone())?;
        let forward = settings.forward.as_ref().map(|forward| {
            anyhow::Ok((forward::Forwarder::new(forward)?, claims::Claims::of_replies(forward, database.clone())?))
        });
        ensure!(
            jwt.is_some() || forward.is_some(),
            "no way to check tokens: set auth.jwt_secret (or ROWCAST_JWT_SECRET), auth.jwt_public_key, auth.jwks_url or [auth.forward]"
        );
        Ok(Self { jwt, forward: forward.transpose()?, secrets: secrets::Secrets::new(database) })
    }

    /// Rowcast's own secrets, and JWTs that it has a key for, never go to the application.
    pub async fn authenticate(&self, presented: &Presented) -> Result<Bearer, AuthError> {
        let forward = self.forward.as_ref().zip(presented.header.as_ref());
        match (presented.token.as_deref(), &self.jwt, forward) {
            (Some(token), ..) if token.starts_with(TOKEN_PREFIX) => {
                self.secrets.personal(token).await.map(Bearer::Caller)
            }
            (Some(token), ..) if token.starts_with(SERVICE_KEY_PREFIX) => {
                self.secrets.service(token).await.map(|()| Bearer::Service)
            }
            (Some(token), Some(jwt), _) if forward.is_none() || jsonwebtoken::decode_header(token).is_ok() => {
                jwt.verify(token).await.map(Bearer::Caller)
            }
            (.., Some(((application, claims), (name, value)))) => {
                let identity = claims.identity(&*application.ask(name, value).await?).await?;
                Ok(Bearer::Caller(Caller { identity, credential: Credential::Stored, kind: TokenKind::Session }))
            }
            _ => Err(AuthError::Missing),
        }
    }
}
