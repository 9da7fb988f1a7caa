//! TLS settings that clients and listeners share. OpenSSL does all validation.

mod connector;
mod properties;
mod stores;

use std::io;

pub use connector::TlsConnector;
use openssl::error::ErrorStack;
use openssl::ssl::{
    self, SslContextBuilder, SslMethod, SslMode, SslOptions, SslRef, SslSessionCacheMode,
    SslVersion,
};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
pub use properties::{Identity, TlsProperties};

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
    /// `name` is the store's file, or the setting that holds it.
    #[error("cannot use {name} for TLS: {cause}")]
    Store { name: String, cause: String },
    #[error("{0}")]
    Setting(String),
    #[error("cannot set up TLS: {}", reasons(.0))]
    Setup(#[from] ErrorStack),
}

/// A context for TLS 1.2 and 1.3 that trusts only `trusted`.
pub fn tls_context(tls: &TlsProperties, trusted: &[X509]) -> Result<SslContextBuilder, TlsError> {
    let mut context = SslContextBuilder::new(SslMethod::tls())?;
    context.set_security_level(SECURITY_LEVEL);
    set_protocols(&mut context, tls)?;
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
    if let Some(identity) = tls.identity()? {
        set_identity(&mut context, identity)?;
    }
    Ok(context)
}

/// Applies `ssl.enabled.protocols` and `ssl.cipher.suites`, which can only narrow the choice.
fn set_protocols(context: &mut SslContextBuilder, tls: &TlsProperties) -> Result<(), TlsError> {
    let list = |key| tls.get(key).map(|list| list.split(',').map(str::trim).collect::<Vec<_>>());
    let protocols = list("ssl.enabled.protocols");
    let is_enabled = |name: &str| {
        protocols.as_ref().is_none_or(|all| all.iter().any(|it| it.eq_ignore_ascii_case(name)))
    };
    let (mut has_1_2, mut has_1_3) = (is_enabled("TLSv1.2"), is_enabled("TLSv1.3"));
    context.set_cipher_list(TLS_1_2_CIPHERS)?;
    if let Some(suites) = list("ssl.cipher.suites") {
        let names = suites.into_iter().filter(|name| !name.contains('\0')).map(ssl::cipher_name);
        let safe = names.filter(|name| name.contains("GCM") || name.contains("CHACHA20"));
        let (newer, mut older): (Vec<_>, Vec<_>) = safe.partition(|name| name.starts_with("TLS_"));
        older.retain(|name| name.starts_with("ECDHE"));
        (has_1_2, has_1_3) = (has_1_2 && !older.is_empty(), has_1_3 && !newer.is_empty());
        context.set_ciphersuites(&newer.join(":"))?;
        if has_1_2 {
            context.set_cipher_list(&older.join(":"))?;
        }
    }
    if !has_1_2 && !has_1_3 {
        return Err(TlsError::Setting(
            "ssl.enabled.protocols and ssl.cipher.suites leave nothing to use; allow TLSv1.3, or \
             TLSv1.2 with a suite that has ECDHE and GCM or CHACHA20"
                .into(),
        ));
    }
    let version = |is_1_2| Some(if is_1_2 { SslVersion::TLS1_2 } else { SslVersion::TLS1_3 });
    context.set_min_proto_version(version(has_1_2))?;
    Ok(context.set_max_proto_version(version(!has_1_3))?)
}

/// As in Java, every certificate in the store is trusted, whether or not it is a root.
fn trust_store(trusted: &[X509]) -> Result<X509StoreBuilder, ErrorStack> {
    let mut store = X509StoreBuilder::new()?;
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    trusted.iter().try_for_each(|certificate| store.add_cert(certificate.clone()))?;
    Ok(store)
}

fn set_identity(context: &mut SslContextBuilder, identity: Identity) -> Result<(), TlsError> {
    let Identity { mut chain, key, source } = identity;
    let unsafe_certificate = |errors: ErrorStack| {
        let advice = "issue one with an elliptic-curve key, or an RSA key of at least 2048 bits";
        TlsError::Store { name: source.clone(), cause: format!("{}; {advice}", reasons(&errors)) }
    };
    context.set_certificate(&chain.remove(0)).map_err(unsafe_certificate)?;
    context.set_private_key(&key).map_err(unsafe_certificate)?;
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
