//! Accepts TLS with certificates that are read again when their files change.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tidegate_client::{TlsError, crypto_provider, read_certificates, read_key, read_roots};
use tidegate_metadata::config::{ClientAuth, TlsSettings};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::subject::rfc2253;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TlsAcceptor {
    settings: TlsSettings,
    protocols: Vec<Vec<u8>>,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    stamps: Vec<Option<(SystemTime, u64)>>,
    checked: Instant,
}

impl TlsAcceptor {
    /// `protocols` are offered through ALPN.
    pub fn new(settings: TlsSettings, protocols: &[&str]) -> Result<Self, TlsError> {
        let protocols: Vec<_> = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        let loaded = Loaded {
            stamps: stamps(&settings),
            config: load(&settings, &protocols)?,
            checked: Instant::now(),
        };
        Ok(Self { settings, protocols, loaded: Mutex::new(loaded) })
    }

    /// Also gives the principal of the client's certificate, if it showed one.
    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Option<Arc<str>>)> {
        let handshake = tokio_rustls::TlsAcceptor::from(self.current()).accept(socket);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let principal = certificate.map(|certificate| principal_of(certificate)).transpose()?;
        Ok((stream, principal))
    }

    fn current(&self) -> Arc<ServerConfig> {
        let mut loaded = self.loaded.lock();
        if loaded.checked.elapsed() >= RELOAD_INTERVAL {
            loaded.checked = Instant::now();
            let stamps = stamps(&self.settings);
            if stamps != loaded.stamps {
                loaded.stamps = stamps;
                match load(&self.settings, &self.protocols) {
                    Ok(config) => {
                        tracing::info!(file = %self.settings.certificates.display(), "reloaded the TLS certificates");
                        loaded.config = config;
                    }
                    Err(error) => tracing::error!("keeping the old TLS certificates: {error}"),
                }
            }
        }
        loaded.config.clone()
    }
}

fn stamps(settings: &TlsSettings) -> Vec<Option<(SystemTime, u64)>> {
    let files = [&settings.certificates, &settings.key].into_iter().chain(&settings.truststore);
    files
        .map(|file| file.metadata().and_then(|about| Ok((about.modified()?, about.len()))).ok())
        .collect()
}

fn load(settings: &TlsSettings, protocols: &[Vec<u8>]) -> Result<Arc<ServerConfig>, TlsError> {
    let verifier = match (&settings.truststore, settings.client_auth) {
        (None, _) | (_, ClientAuth::None) => WebPkiClientVerifier::no_client_auth(),
        (Some(roots), client_auth) => {
            let strict = WebPkiClientVerifier::builder_with_provider(
                read_roots(roots)?.into(),
                crypto_provider(),
            );
            let builder = if client_auth == ClientAuth::Required {
                strict
            } else {
                strict.allow_unauthenticated()
            };
            builder.build().map_err(|cause| TlsError::new(roots, cause))?
        }
    };
    let (chain, key) = (read_certificates(&settings.certificates)?, read_key(&settings.key)?);
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map_err(|cause| TlsError::new(&settings.key, cause))?;
    config.alpn_protocols = protocols.to_vec();
    Ok(Arc::new(config))
}

fn principal_of(certificate: &[u8]) -> io::Result<Arc<str>> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(certificate).map_err(io::Error::other)?;
    Ok(format!("User:{}", rfc2253(certificate.subject())?).into())
}
