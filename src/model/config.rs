//! `rowcast.toml`: reading it, and the settings that belong to one gateway.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};

use super::ResourceName;
use super::spec::{DirectorySpec, GrantSpec, ResourceSpec, Spec};
use super::spelling::nearest;
use super::tuning::Tuning;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub database: Database,
    pub server: Server,
    pub auth: Auth,
    pub replay: Replay,
    pub capture: Capture,
    pub limits: Limits,
    pub tuning: Tuning,
    resources: BTreeMap<ResourceName, ResourceSpec>,
    grants: Vec<GrantSpec>,
    directory: DirectorySpec,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Database {
    pub url: Option<SecretString>,
    /// For LISTEN and session locks, where `url` leads to a transaction pooler.
    pub direct_url: Option<SecretString>,
    pub pool_size: NonZeroU32,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub cors_origins: Vec<String>,
    /// Replaces both feeds' keepalive periods.
    #[serde(deserialize_with = "some_duration")]
    pub keepalive: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub jwt_secret: Option<SecretString>,
    pub jwt_public_key: Option<PathBuf>,
    pub jwks_url: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub jwks_cooldown: Duration,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub subject_claim: String,
    pub tenant_claim: String,
    pub tenant_from_membership: bool,
    /// A filter over a JWT's claims.
    pub require: Option<String>,
    pub read_scope: String,
    pub write_scope: String,
    pub cookie: Option<String>,
    pub forward: Option<Forward>,
}

/// The members of the application's reply count as claims.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Forward {
    pub url: String,
    pub subject_claim: String,
    pub tenant_claim: String,
    pub tenant_from_membership: bool,
    pub require: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub cache: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    #[serde(deserialize_with = "duration")]
    pub retention: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    pub notify: bool,
    pub bulk_rows: usize,
    /// Run `migrate` again when a table or a trigger has been dropped.
    pub repair: bool,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub streams_per_user: usize,
    pub streams_per_tenant: usize,
    pub requests_per_second: NonZeroU32,
    pub body_bytes: usize,
    pub header_bytes: usize,
    #[serde(deserialize_with = "duration")]
    pub request_timeout: Duration,
}

impl Default for Database {
    fn default() -> Self {
        Self { url: None, direct_url: None, pool_size: const { NonZeroU32::new(16).unwrap() } }
    }
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            admin_listen: (Ipv4Addr::LOCALHOST, 9464).into(),
            tls_cert: None,
            tls_key: None,
            cors_origins: Vec::new(),
            keepalive: None,
        }
    }
}

impl Default for Auth {
    fn default() -> Self {
        Self {
            jwt_secret: None,
            jwt_public_key: None,
            jwks_url: None,
            jwks_cooldown: Duration::from_secs(5),
            issuer: None,
            audience: None,
            subject_claim: "sub".into(),
            tenant_claim: "tenant".into(),
            read_scope: "rowcast:read".into(),
            write_scope: "rowcast:write".into(),
            tenant_from_membership: false,
            require: None,
            cookie: None,
            forward: None,
        }
    }
}

impl Default for Forward {
    fn default() -> Self {
        Self {
            url: String::new(),
            subject_claim: "id".into(),
            tenant_claim: "tenant".into(),
            tenant_from_membership: false,
            require: None,
            timeout: Duration::from_secs(2),
            cache: Duration::from_secs(5),
        }
    }
}

impl Default for Replay {
    fn default() -> Self {
        Self { retention: Duration::from_secs(24 * 3600) }
    }
}

impl Default for Capture {
    fn default() -> Self {
        Self { notify: true, bulk_rows: 100_000, repair: false }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            streams_per_user: 2_000,
            streams_per_tenant: 50_000,
            requests_per_second: const { NonZeroU32::new(5_000).unwrap() },
            body_bytes: 4 << 20,
            header_bytes: 32 << 10,
            request_timeout: Duration::from_secs(20),
        }
    }
}

impl Config {
    /// Reads the file, then lets the environment override its secrets and addresses.
    pub fn load(file: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {} (name another file with --config)", file.display()))?;
        let mut config = Self::parse(&text).with_context(|| format!("{} is not valid", file.display()))?;
        config.apply_environment()?;
        config.resolve_paths(file.parent().unwrap_or(file));
        Ok(config)
    }

    fn apply_environment(&mut self) -> Result<()> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        for (name, setting) in [
            ("ROWCAST_DATABASE_URL", &mut self.database.url),
            ("ROWCAST_DATABASE_DIRECT_URL", &mut self.database.direct_url),
            ("ROWCAST_JWT_SECRET", &mut self.auth.jwt_secret),
        ] {
            if let Some(value) = variable(name) {
                *setting = Some(value.into());
            }
        }
        for (name, address) in
            [("ROWCAST_LISTEN", &mut self.server.listen), ("ROWCAST_ADMIN_LISTEN", &mut self.server.admin_listen)]
        {
            if let Some(value) = variable(name) {
                *address = value.parse().with_context(|| format!("{name} is not an address such as 0.0.0.0:8080"))?;
            }
        }
        Ok(())
    }

    /// Paths in the file are relative to its folder.
    fn resolve_paths(&mut self, folder: &Path) {
        let paths = [&mut self.server.tls_cert, &mut self.server.tls_key, &mut self.auth.jwt_public_key];
        for path in paths.into_iter().flatten() {
            *path = folder.join(&path);
        }
    }

    /// Errors give the line but do not quote it, since it may hold a secret.
    pub fn parse(text: &str) -> Result<Self> {
        // Line endings must not make a multi-line query differ between two copies of one file.
        let text = &text.replace("\r\n", "\n");
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let message = error.message();
            let mut quoted = message.split('`').skip(1).step_by(2);
            match quoted.next() {
                Some(typed) if message.starts_with("unknown") => {
                    anyhow!("line {line}: {message}{}", nearest(typed, quoted))
                }
                _ => anyhow!("line {line}: {message}"),
            }
        })
    }

    pub fn spec(&self) -> Spec {
        Spec {
            resources: self.resources.clone(),
            grants: self.grants.clone(),
            directory: self.directory.clone(),
            notify: self.capture.notify,
        }
    }
}

/// Reads a span such as `90s`, `24h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = text.parse::<jiff::Span>().and_then(|span| span.to_duration(days)).ok();
    span.filter(|span| span.is_positive())
        .map(|span| span.unsigned_abs())
        .with_context(|| format!("\"{text}\" is not a length of time such as \"90s\", \"24h\" or \"7d\""))
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}
