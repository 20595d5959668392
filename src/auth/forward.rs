//! Opaque sessions: the application is asked who a header belongs to.

use std::sync::Arc;

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use moka::future::Cache;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, HeaderName, HeaderValue};

use super::error::AuthError;
use crate::model::config;
use crate::model::row::Row;

const MAX_REPLY_BYTES: usize = 256 << 10;

pub struct Forwarder {
    url: reqwest::Url,
    client: reqwest::Client,
    /// By the header's digest. `None` is a session that the application refused.
    replies: Cache<Vec<u8>, Option<Arc<Row>>>,
}

impl Forwarder {
    pub fn new(settings: &config::Forward) -> anyhow::Result<Self> {
        let url = super::web_url::parse("auth.forward.url", &settings.url)?;
        // The header goes to this URL and nowhere else.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        let weigh = |_: &_, reply: &Option<Arc<Row>>| 256 + reply.as_ref().map_or(0, |row| row.content().len() as u32);
        Ok(Self {
            url,
            client: client.timeout(settings.timeout).build()?,
            replies: Cache::builder().max_capacity(32 << 20).weigher(weigh).time_to_live(settings.cache).build(),
        })
    }

    /// The members of the application's reply.
    pub async fn claims(&self, name: &HeaderName, value: &HeaderValue) -> Result<Arc<Row>, AuthError> {
        let key = digest(&SHA256, &[name.as_str().as_bytes(), value.as_bytes()].concat()).as_ref().to_vec();
        let fetch = async {
            let outcome = Box::pin(self.fetch(name, value)).await;
            outcome.inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "auth.forward.url failed"))
        };
        match self.replies.try_get_with(key, fetch).await {
            Ok(reply) => reply.ok_or_else(|| AuthError::invalid("the application does not know this session")),
            Err(_) => Err(AuthError::Unverifiable("the application could not say whose session this is".into())),
        }
    }

    async fn fetch(&self, name: &HeaderName, value: &HeaderValue) -> anyhow::Result<Option<Arc<Row>>> {
        let request = self.client.get(self.url.clone()).header(name, value).header(ACCEPT, "application/json");
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        ensure!(response.status() == StatusCode::OK, "it answered {}, and not 200, 401 or 403", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_REPLY_BYTES, "its reply is larger than {MAX_REPLY_BYTES} bytes");
        }
        // The parser's own words may quote the reply.
        let reply = std::str::from_utf8(&body).ok().and_then(|text| Row::from_object(text).ok());
        Ok(Some(Arc::new(reply.context("its reply is not a JSON object")?)))
    }
}
