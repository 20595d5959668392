//! An issuer's published keys. The last good set is kept through an outage.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::AuthError;

/// A key that the issuer withdraws is accepted for about this many cooldowns more.
const COOLDOWNS_PER_REFRESH: u32 = 12;

pub struct KeySet {
    url: reqwest::Url,
    client: reqwest::Client,
    cooldown: Duration,
    keys: ArcSwapOption<Vec<PublishedKey>>,
    /// Held during a fetch, so that many callers make one.
    last_attempt: Mutex<Option<Instant>>,
}

struct PublishedKey {
    id: Option<String>,
    key: DecodingKey,
}

#[derive(serde::Deserialize)]
struct Document {
    keys: Vec<serde_json::Value>,
}

impl KeySet {
    pub fn new(url: &str, cooldown: Duration) -> anyhow::Result<Arc<Self>> {
        let url = super::web_url::parse("auth.jwks_url", url)?;
        let client = reqwest::Client::builder()
            .timeout(Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Arc::new(Self { url, client, cooldown, keys: ArcSwapOption::empty(), last_attempt: Mutex::new(None) }))
    }

    /// The keys that could have signed a token with this `kid`.
    pub async fn find(self: &Arc<Self>, id: Option<&str>) -> Result<Vec<DecodingKey>, AuthError> {
        if let Some(keys) = self.matching(id)
            && !keys.is_empty()
        {
            self.refresh_in_background_if_due();
            return Ok(keys);
        }
        self.refresh().await;
        self.matching(id).ok_or_else(|| AuthError::Unverifiable("the issuer's keys cannot be fetched".into()))
    }

    /// `None` until a fetch has succeeded.
    fn matching(&self, id: Option<&str>) -> Option<Vec<DecodingKey>> {
        let keys = self.keys.load_full()?;
        let matching = keys.iter().filter(|published| id.is_none() || published.id.as_deref() == id);
        Some(matching.map(|published| published.key.clone()).collect())
    }

    fn refresh_in_background_if_due(self: &Arc<Self>) {
        let period = self.cooldown * COOLDOWNS_PER_REFRESH;
        if self.last_attempt.try_lock().is_ok_and(|last| last.is_none_or(|last| last.elapsed() > period)) {
            let set = self.clone();
            tokio::spawn(async move { set.refresh().await });
        }
    }

    async fn refresh(&self) {
        let mut last_attempt = self.last_attempt.lock().await;
        if last_attempt.is_some_and(|last| last.elapsed() < self.cooldown) {
            return;
        }
        *last_attempt = Some(Instant::now());
        match self.fetch().await {
            Ok(keys) => self.keys.store(Some(Arc::new(keys))),
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot fetch the JWKS; keeping the last good set")
            }
        }
        *last_attempt = Some(Instant::now());
    }

    async fn fetch(&self) -> anyhow::Result<Vec<PublishedKey>> {
        let response = self.client.get(self.url.clone()).send().await.and_then(reqwest::Response::error_for_status);
        let document: Document = response.map_err(reqwest::Error::without_url)?.json().await?;
        // One key of a kind that we cannot use must not spoil the others.
        let keys: Vec<_> = document.keys.into_iter().filter_map(signing_key).collect();
        ensure!(!keys.is_empty(), "it holds no signing key");
        Ok(keys)
    }
}

fn signing_key(json: serde_json::Value) -> Option<PublishedKey> {
    let jwk: Jwk = serde_json::from_value(json).ok()?;
    if jwk.common.public_key_use == Some(PublicKeyUse::Encryption) {
        return None;
    }
    // Anyone could sign with a shared secret that has been published.
    let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
    Some(PublishedKey { id: jwk.common.key_id, key })
}
