//! TLS settings that clients and listeners share. OpenSSL does all validation.

mod connector;
mod pem;

use std::io;
use std::path::{Path, PathBuf};

pub use connector::{TlsConnector, TlsFiles};
use openssl::error::ErrorStack;
use openssl::ssl::{
    self, SslContextBuilder, SslMethod, SslMode, SslOptions, SslRef, SslSessionCacheMode,
    SslVersion,
};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
pub use pem::{read_certificates, read_key};

pub type TlsStream = tokio_openssl::SslStream<tokio::net::TcpStream>;

/// At least 112 bits of security: no RSA key under 2,048 bits, and no MD5 or SHA-1 signature.
const SECURITY_LEVEL: u32 = 2;
const TLS_1_2_CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";
/// Java's schemes for signing a handshake, without DSA and SHA-1. They are spelled out because a
/// handshake with OpenSSL's defaults does not offer Ed448.
const SIGNATURE_SCHEMES: &str = "ecdsa_secp256r1_sha256:ecdsa_secp384r1_sha384:\
    ecdsa_secp521r1_sha512:ed25519:ed448:\
    rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:\
    rsa_pss_pss_sha256:rsa_pss_pss_sha384:rsa_pss_pss_sha512:\
    rsa_pkcs1_sha256:rsa_pkcs1_sha384:rsa_pkcs1_sha512";

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {} for TLS: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot set up TLS: {}", reasons(.0))]
    Setup(#[from] ErrorStack),
}

impl TlsError {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }
}

/// A context for TLS 1.2 and 1.3 that trusts only `trusted`. `identity` has the paths of this
/// side's certificate chain and key.
pub fn tls_context(
    trusted: &[X509],
    identity: Option<(&Path, &Path)>,
) -> Result<SslContextBuilder, TlsError> {
    let mut context = SslContextBuilder::new(SslMethod::tls())?;
    context.set_security_level(SECURITY_LEVEL);
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(TLS_1_2_CIPHERS)?;
    context.set_sigalgs_list(SIGNATURE_SCHEMES)?;
    // Sessions are not resumed, so every connection has its certificate checked.
    context.set_options(SslOptions::NO_RENEGOTIATION | SslOptions::NO_TICKET);
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    context.set_num_tickets(0)?;
    // `AsyncWrite` requires the first two modes. The third keeps idle connections small.
    context.set_mode(
        SslMode::ACCEPT_MOVING_WRITE_BUFFER
            | SslMode::ENABLE_PARTIAL_WRITE
            | SslMode::RELEASE_BUFFERS
            | SslMode::NO_AUTO_CHAIN,
    );
    context.set_read_ahead(true);
    context.set_cert_store(trust_store(trusted)?.build());
    if let Some((chain, key)) = identity {
        set_identity(&mut context, chain, key)?;
    }
    Ok(context)
}

/// As in Java, every certificate in the store is trusted, whether or not it is a root.
fn trust_store(trusted: &[X509]) -> Result<X509StoreBuilder, ErrorStack> {
    let mut store = X509StoreBuilder::new()?;
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    trusted.iter().try_for_each(|certificate| store.add_cert(certificate.clone()))?;
    Ok(store)
}

fn set_identity(
    context: &mut SslContextBuilder,
    chain_file: &Path,
    key_file: &Path,
) -> Result<(), TlsError> {
    let (mut chain, key) = (read_certificates(chain_file)?, read_key(key_file)?);
    let is_for_key =
        |certificate: &X509| certificate.public_key().is_ok_and(|it| it.public_eq(&key));
    let own = chain.iter().position(is_for_key).ok_or_else(|| {
        TlsError::new(key_file, format!("its key fits no certificate in {}", chain_file.display()))
    })?;
    let unsafe_certificate = |errors: ErrorStack| {
        let advice = "issue one with an elliptic-curve key, or an RSA key of at least 2048 bits";
        TlsError::new(chain_file, format!("{}; {advice}", reasons(&errors)))
    };
    context.set_certificate(&chain.remove(own)).map_err(unsafe_certificate)?;
    context.set_private_key(&key).map_err(|errors| TlsError::new(key_file, reasons(&errors)))?;
    chain
        .into_iter()
        .try_for_each(|it| context.add_extra_chain_cert(it))
        .map_err(unsafe_certificate)
}

/// Says why a handshake failed, without OpenSSL's codes and source locations.
pub fn handshake_error(error: ssl::Error, connection: &SslRef) -> io::Error {
    let cause = match (connection.verify_result(), error.ssl_error()) {
        (verdict, _) if verdict != X509VerifyResult::OK => return refused_certificate(verdict),
        (_, Some(errors)) => reasons(errors),
        (_, None) => error.to_string(),
    };
    io::Error::other(format!("the TLS handshake failed: {cause}"))
}

/// Gives a failed read or write of a [`TlsStream`] a plain message. Other errors stay as they are.
pub(crate) fn in_plain_words(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<ssl::Error>());
    match cause.and_then(ssl::Error::ssl_error).map(reasons) {
        Some(reason) if reason.is_empty() => io::Error::other("the TLS connection broke off"),
        Some(reason) => io::Error::other(format!("the TLS connection failed: {reason}")),
        None => error,
    }
}

fn refused_certificate(verdict: X509VerifyResult) -> io::Error {
    io::Error::other(format!("the peer's certificate is refused: {}", verdict.error_string()))
}

fn reasons(errors: &ErrorStack) -> String {
    let reasons: Vec<_> = errors.errors().iter().filter_map(|error| error.reason()).collect();
    reasons.join(": ")
}
