//! Turns PEM files into TLS settings.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The certificates to trust.
    pub ca: PathBuf,
    /// The certificate chain and its key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

impl TlsError {
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| TlsError::new(path, cause))?;
    if chain.is_empty() {
        return Err(TlsError::new(path, "it holds no PEM certificate"));
    }
    Ok(chain)
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|cause| TlsError::new(path, format!("{cause}; expected an unencrypted PEM key")))
}

pub fn read_roots(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        roots.add(certificate).map_err(|cause| TlsError::new(path, cause))?;
    }
    Ok(roots)
}

// rustls deprecates `ring` for lacking post-quantum key exchange. Its other provider needs cmake.
#[allow(deprecated)]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client_config(files: &TlsFiles) -> Result<Arc<rustls::ClientConfig>, TlsError> {
    let builder = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(|cause| TlsError::new(&files.ca, cause))?
        .with_root_certificates(read_roots(&files.ca)?);
    Ok(Arc::new(match &files.identity {
        Some((chain, key)) => builder
            .with_client_auth_cert(read_certificates(chain)?, read_key(key)?)
            .map_err(|cause| TlsError::new(key, cause))?,
        None => builder.with_no_client_auth(),
    }))
}

/// Checks the server's certificate against the host in `address`.
pub async fn handshake(
    socket: TcpStream,
    address: &str,
    config: Arc<rustls::ClientConfig>,
) -> io::Result<TlsStream<TcpStream>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, socket).await
}
