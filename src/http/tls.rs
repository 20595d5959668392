//! HTTPS, with a certificate that can be replaced while streams stay open.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arc_swap::ArcSwap;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::model::config;

const RELOAD_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Certificate {
    chain_file: PathBuf,
    key_file: PathBuf,
    current: ArcSwap<CertifiedKey>,
}

fn read(chain_file: &PathBuf, key_file: &PathBuf) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_file_iter(chain_file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read server.tls_cert, {}", chain_file.display()))?;
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read server.tls_key, {}", key_file.display()))?;
    CertifiedKey::from_der(chain, key, &default_provider())
        .context("server.tls_cert and server.tls_key are not a certificate and its key")
}

impl Certificate {
    pub fn load(settings: &config::Server) -> Result<Option<Arc<Self>>> {
        match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (Some(chain_file), Some(key_file)) => Ok(Some(Arc::new(Self {
                current: ArcSwap::from_pointee(read(&chain_file, &key_file)?),
                chain_file,
                key_file,
            }))),
            (None, None) => Ok(None),
            _ => bail!("HTTPS needs both server.tls_cert and server.tls_key"),
        }
    }

    pub fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor> {
        let builder = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// A pair that is half written or does not match leaves the old one in use.
    pub async fn keep_fresh(&self) -> Infallible {
        let mut was_readable = true;
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let fresh = read(&self.chain_file, &self.key_file);
            let is_readable = fresh.is_ok();
            match fresh {
                Ok(fresh) if fresh.cert != self.current.load().cert => {
                    self.current.store(Arc::new(fresh));
                    tracing::info!("loaded a new certificate");
                }
                Err(error) if was_readable => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the old certificate")
                }
                _ => {}
            }
            was_readable = is_readable;
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}
