//! A database URL, as hosted services hand them out, and unpooled connections to it.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Settings for other drivers, which hosted databases add to their URLs.
const IGNORED_PARAMETERS: [&str; 9] = [
    "pgbouncer",
    "supa",
    "schema",
    "connection_limit",
    "pool_timeout",
    "sslaccept",
    "gssencmode",
    "sslsni",
    "client_encoding",
];

#[derive(Clone)]
pub struct Target {
    pub(super) config: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
}

/// An unpooled session. Dropping it closes the socket at once, whatever is in flight.
pub struct Connection {
    pub client: Client,
    /// Signalled by each NOTIFY, and when the connection ends.
    pub notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

/// A URL with its TLS settings taken out, since the driver knows only some of them.
struct SplitUrl<'a> {
    for_driver: String,
    ssl_mode: Option<&'a str>,
    root_file: Option<String>,
}

fn split_url(url: &str) -> Result<SplitUrl<'_>> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let mut ssl_mode = None;
    let mut root_file = None;
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').unwrap_or((pair, "")) {
            ("sslmode", value) => ssl_mode = Some(value),
            ("ssl", "true") => ssl_mode = ssl_mode.or(Some("require")),
            ("sslrootcert", value) => root_file = Some(percent_decode_str(value).decode_utf8()?.into_owned()),
            (key, _) if IGNORED_PARAMETERS.contains(&key) => {}
            _ => kept.push(pair),
        }
    }
    if root_file.as_deref() == Some("system") {
        ssl_mode = ssl_mode.or(Some("verify-full"));
    }
    let for_driver = if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) };
    Ok(SplitUrl { for_driver, ssl_mode, root_file })
}

fn driver_ssl_mode(mode: &str) -> Result<SslMode> {
    Ok(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        other => bail!("sslmode={other} is not disable, allow, prefer, require, verify-ca or verify-full"),
    })
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let SplitUrl { for_driver, ssl_mode, root_file } = split_url(url.trim())?;
        let mut config: tokio_postgres::Config = for_driver
            .parse()
            .context("the database URL is not valid; it should look like postgres://user:password@host/name")?;
        if let Some(mode) = ssl_mode {
            config.ssl_mode(driver_ssl_mode(mode)?);
        }
        if config.get_application_name().is_none() {
            config.application_name("rowcast");
        }
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(Duration::from_secs(10));
        config.keepalives_idle(Duration::from_secs(10)).keepalives_interval(Duration::from_secs(2));
        Ok(Self { config, tls: tls::connector(ssl_mode, root_file.as_deref())? })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let (client, mut connection) =
            attempt.map_err(anyhow::Error::from).and_then(|outcome| Ok(outcome?)).with_context(|| {
                format!(
                    "cannot connect to the database {}; check database.url and that PostgreSQL is running",
                    self.config.get_dbname().unwrap_or_default()
                )
            })?;
        let notified = Arc::new(Notify::new());
        let signal = notified.clone();
        let driver = tokio::spawn(std::future::poll_fn(move |context| {
            loop {
                match std::task::ready!(connection.poll_message(context)) {
                    Some(Ok(AsyncMessage::Notification(_))) => signal.notify_one(),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => {
                        signal.notify_one();
                        return Poll::Ready(());
                    }
                }
            }
        }));
        Ok(Connection { client, notified, _driver: AbortOnDropHandle::new(driver) })
    }

    /// Sends a NOTIFY from one session to another, which a transaction pooler silently drops.
    pub async fn check_listen(&self) -> Result<()> {
        let (listener, sender) = (self.connect().await?, self.connect().await?);
        listener.client.batch_execute("listen rowcast_probe").await?;
        sender.client.batch_execute("notify rowcast_probe").await?;
        let heard = tokio::time::timeout(Duration::from_secs(3), listener.notified.notified()).await;
        listener.client.batch_execute("unlisten rowcast_probe").await?;
        heard.context(
            "LISTEN does not work on this connection, as happens behind PgBouncer in transaction mode; \
             set database.direct_url to a URL that bypasses the pooler",
        )
    }
}
