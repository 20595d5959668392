//! A database URL, as hosted services hand them out, and unpooled connections to it.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Settings for other drivers, which hosted databases add to their URLs.
const FOREIGN_KEYS: [&str; 9] = [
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

/// A session of one's own. Dropping it closes the socket at once, whatever is in flight.
pub struct Connection {
    pub client: Client,
    /// Signalled by each NOTIFY, and when the connection ends.
    pub notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (mut mode, mut root_file, mut kept) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or((pair, "")) {
                ("sslmode", value) => mode = Some(value),
                ("ssl", "true") => mode = mode.or(Some("require")),
                ("sslrootcert", value) => root_file = Some(percent_decode_str(value).decode_utf8()?.into_owned()),
                (key, _) if FOREIGN_KEYS.contains(&key) => {}
                _ => kept.push(pair),
            }
        }
        let url = if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) };
        let mut config: tokio_postgres::Config = url
            .parse()
            .context("the database URL is not valid; it should look like postgres://user:password@host/name")?;
        let mode = mode.or((root_file.as_deref() == Some("system")).then_some("verify-full"));
        match mode {
            None => &mut config,
            Some("disable") => config.ssl_mode(SslMode::Disable),
            Some("allow" | "prefer") => config.ssl_mode(SslMode::Prefer),
            Some("require" | "verify-ca" | "verify-full") => config.ssl_mode(SslMode::Require),
            Some(other) => bail!("sslmode={other} is not disable, allow, prefer, require, verify-ca or verify-full"),
        };
        if config.get_application_name().is_none() {
            config.application_name("rowcast");
        }
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(Duration::from_secs(10));
        config.keepalives_idle(Duration::from_secs(10)).keepalives_interval(Duration::from_secs(2));

        // As in libpq, naming a root certificate makes `require` check it.
        let checks_chain = root_file.is_some() || matches!(mode, Some("verify-ca" | "verify-full"));
        let roots = checks_chain.then(|| root_store(root_file.as_deref())).transpose()?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            rustls::ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let mut tls = match roots {
            Some(roots) if mode == Some("verify-full") => builder
                .with_webpki_verifier(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?),
            roots => {
                let algorithms = provider.signature_verification_algorithms;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost { roots, algorithms }))
            }
        }
        .with_no_client_auth();
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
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

fn root_store(file: Option<&str>) -> Result<RootCertStore> {
    let certificates = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read sslrootcert {file}"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    anyhow::ensure!(!roots.is_empty(), "no root certificate was found; check sslrootcert in the database URL");
    Ok(roots)
}

/// What libpq does below `verify-full`: it ignores the host name, and without roots the chain too.
#[derive(Debug)]
struct AnyHost {
    roots: Option<RootCertStore>,
    algorithms: rustls::crypto::WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some(roots) = &self.roots {
            let leaf = ParsedCertificate::try_from(leaf)?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        rustls::crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        rustls::crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
