//! The check that the settings which name a server share.

use anyhow::{Context, ensure};

pub fn parse(setting: &str, url: &str) -> anyhow::Result<reqwest::Url> {
    let url = reqwest::Url::parse(url).with_context(|| format!("{setting} is not a URL"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "{setting} must begin with https:// or http://");
    Ok(url)
}
