//! JSON Web Tokens, by shared secret, public key or JWKS.

use std::sync::Arc;

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use secrecy::ExposeSecret;
use serde_json::value::RawValue;

use super::caller::{Caller, TokenKind};
use super::claims::ClaimMapping;
use super::error::AuthError;
use super::jwks::KeySet;
use crate::access::Credential;
use crate::db::Database;
use crate::model::config;
use crate::model::grant::Capability;
use crate::model::row::Row;

/// Seconds by which an issuer's clock may run ahead of ours.
const CLOCK_SKEW: f64 = 5.0;

pub struct Verifier {
    keys: Vec<DecodingKey>,
    jwks: Option<Arc<KeySet>>,
    issuer: Option<String>,
    audience: Option<String>,
    mapping: ClaimMapping,
    read_scope: String,
    write_scope: String,
}

impl Verifier {
    /// `None` if no key is configured.
    pub fn new(settings: &config::Auth, database: Database) -> anyhow::Result<Option<Self>> {
        let keys = configured_keys(settings)?;
        let jwks = settings.jwks_url.as_ref().map(|url| KeySet::new(url, settings.jwks_cooldown)).transpose()?;
        if keys.is_empty() && jwks.is_none() {
            return Ok(None);
        }
        let is_public = jwks.is_some() || settings.jwt_public_key.is_some();
        ensure!(
            !is_public || (settings.issuer.is_some() && settings.audience.is_some()),
            "a public key or JWKS needs auth.issuer and auth.audience, or tokens meant for other services would be accepted"
        );
        Ok(Some(Self {
            keys,
            jwks,
            issuer: settings.issuer.clone(),
            audience: settings.audience.clone(),
            mapping: ClaimMapping::for_jwts(settings, database)?,
            read_scope: settings.read_scope.clone(),
            write_scope: settings.write_scope.clone(),
        }))
    }

    pub async fn verify(&self, token: &str) -> Result<Caller, AuthError> {
        let claims = self.signed_claims(token).await?;
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        let expires_at =
            time_claim(&claims, "exp")?.ok_or_else(|| AuthError::invalid("the token has no `exp` claim"))?;
        if expires_at <= now {
            return Err(AuthError::Expired);
        }
        if time_claim(&claims, "nbf")?.is_some_and(|not_before| not_before > now + CLOCK_SKEW) {
            return Err(AuthError::invalid("the token is not valid yet"));
        }
        Ok(Caller {
            identity: self.mapping.identity(&claims).await?,
            credential: Credential::Jwt { issued_at: time_claim(&claims, "iat")?, expires_at },
            kind: claims.get("scope").map_or(TokenKind::Session, |scope| TokenKind::OAuth(self.capability_of(scope))),
        })
    }

    /// `scope` is JSON: a list of names, or one string of them.
    fn capability_of(&self, scope: &str) -> Option<Capability> {
        let listed = serde_json::from_str::<Vec<String>>(scope).map(|names| names.join(" "));
        let names = listed.or_else(|_| serde_json::from_str::<String>(scope)).unwrap_or_default();
        let has = |wanted: &str| names.split_whitespace().any(|name| name == wanted);
        if has(&self.write_scope) {
            Some(Capability::Write)
        } else if has(&self.read_scope) {
            Some(Capability::Read)
        } else {
            None
        }
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        // `verify` checks the times itself, with no leeway on expiry.
        validation.validate_exp = false;
        validation.validate_aud = self.audience.is_some();
        validation.required_spec_claims.clear();
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = &self.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        validation
    }

    async fn signed_claims(&self, token: &str) -> Result<Row, AuthError> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| AuthError::invalid("the token is neither a JWT nor a personal access token"))?;
        // A key serves its own family alone, so a public key can never be taken for a secret.
        let suits = |key: &&DecodingKey| key.family().algorithms().contains(&header.alg);
        let published = match &self.jwks {
            Some(set) if !jsonwebtoken::AlgorithmFamily::Hmac.algorithms().contains(&header.alg) => {
                set.find(header.kid.as_deref()).await?
            }
            _ => Vec::new(),
        };
        let validation = self.validation(header.alg);
        for key in self.keys.iter().chain(&published).filter(suits) {
            match jsonwebtoken::decode::<Box<RawValue>>(token, key, &validation)
                .map_err(jsonwebtoken::errors::Error::into_kind)
            {
                Ok(decoded) => {
                    return Row::from_object(decoded.claims.get())
                        .map_err(|_| AuthError::invalid("the token's claims are not an object"));
                }
                Err(ErrorKind::InvalidIssuer) => return Err(AuthError::invalid("the token is from another issuer")),
                Err(ErrorKind::InvalidAudience) => return Err(AuthError::invalid("the token is for another audience")),
                Err(ErrorKind::MissingRequiredClaim(name)) => {
                    return Err(AuthError::invalid(format!("the token has no `{name}` claim")));
                }
                Err(_) => {}
            }
        }
        Err(AuthError::invalid("the token's signature matches no known key"))
    }
}

/// The keys that the settings hold or name.
fn configured_keys(settings: &config::Auth) -> anyhow::Result<Vec<DecodingKey>> {
    let mut keys = Vec::new();
    if let Some(secret) = &settings.jwt_secret {
        ensure!(
            secret.expose_secret().len() >= 32,
            "auth.jwt_secret must be 32 bytes or more; `openssl rand -hex 32` makes one"
        );
        keys.push(DecodingKey::from_secret(secret.expose_secret().as_bytes())?);
    }
    if let Some(file) = &settings.jwt_public_key {
        let pem = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read auth.jwt_public_key, {}", file.display()))?;
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        keys.push(
            readers
                .iter()
                .find_map(|read| read(pem.as_bytes()).ok())
                .context("auth.jwt_public_key is not an RSA, EC or Ed25519 public key in PEM")?,
        );
    }
    Ok(keys)
}

/// Seconds since 1970.
fn time_claim(claims: &Row, name: &str) -> Result<Option<f64>, AuthError> {
    let seconds = claims.get(name).map(str::parse).transpose();
    seconds.map_err(|_| AuthError::invalid(format!("the token's `{name}` is not a number")))
}
