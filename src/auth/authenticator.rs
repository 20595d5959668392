//! Picks the way to check a request's token.

use anyhow::ensure;
use reqwest::header::{HeaderName, HeaderValue};

use super::caller::{Bearer, Caller, TokenKind};
use super::claims::ClaimMapping;
use super::error::AuthError;
use super::forward::Forwarder;
use super::jwt::Verifier;
use super::secrets::{SERVICE_KEY_PREFIX, Secrets, TOKEN_PREFIX};
use crate::access::Credential;
use crate::db::Database;
use crate::model::config;

/// What a request says of its sender.
pub struct Presented {
    /// From `Authorization: Bearer`, or from the cookie named in `auth.cookie`.
    pub token: Option<Box<str>>,
    /// The whole header, for `auth.forward`.
    pub header: Option<(HeaderName, HeaderValue)>,
}

pub struct Authenticator {
    jwt: Option<Verifier>,
    forward: Option<(Forwarder, ClaimMapping)>,
    secrets: Secrets,
}

impl Authenticator {
    pub fn new(settings: &config::Auth, database: Database) -> anyhow::Result<Self> {
        let jwt = Verifier::new(settings, database.clone())?;
        let forward = match &settings.forward {
            Some(forward) => Some((Forwarder::new(forward)?, ClaimMapping::for_replies(forward, database.clone())?)),
            None => None,
        };
        ensure!(
            jwt.is_some() || forward.is_some(),
            "no way to check tokens: set auth.jwt_secret (or ROWCAST_JWT_SECRET), auth.jwt_public_key, auth.jwks_url or [auth.forward]"
        );
        Ok(Self { jwt, forward, secrets: Secrets::new(database) })
    }

    /// Rowcast's own secrets, and JWTs that it has a key for, never go to the application.
    pub async fn authenticate(&self, presented: &Presented) -> Result<Bearer, AuthError> {
        let forward = self.forward.as_ref().zip(presented.header.as_ref());
        if let Some(token) = presented.token.as_deref() {
            if token.starts_with(TOKEN_PREFIX) {
                return self.secrets.check_personal_token(token).await.map(Bearer::Caller);
            }
            if token.starts_with(SERVICE_KEY_PREFIX) {
                return self.secrets.check_service_key(token).await.map(|()| Bearer::Service);
            }
            if let Some(jwt) = &self.jwt
                && (forward.is_none() || jsonwebtoken::decode_header(token).is_ok())
            {
                return jwt.verify(token).await.map(Bearer::Caller);
            }
        }
        let Some(((forwarder, mapping), (name, value))) = forward else { return Err(AuthError::Missing) };
        let claims = forwarder.claims(name, value).await?;
        let identity = mapping.identity(&claims).await?;
        Ok(Bearer::Caller(Caller { identity, credential: Credential::Stored, kind: TokenKind::Session }))
    }
}
