//! The client's side of a TLS handshake.

use std::io;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslVerifyMode};
use openssl::stack::Stack;
use openssl::x509::verify::{X509CheckFlags, X509VerifyParam};
use openssl::x509::{X509, X509StoreContext, X509VerifyResult};
use tokio::net::TcpStream;

use super::{
    TlsError, TlsProperties, TlsStream, handshake_error, refused_certificate, tls_context,
    trust_store,
};

#[derive(Clone)]
pub struct TlsConnector {
    context: SslContext,
    checks_host: bool,
    offers_http2: bool,
}

impl TlsConnector {
    pub fn new(tls: &TlsProperties) -> Result<Self, TlsError> {
        let mut context = tls_context(tls, &tls.trusted_or_system()?)?;
        context.set_verify(SslVerifyMode::PEER);
        Ok(Self { context: context.build(), checks_host: tls.checks_host(), offers_http2: false })
    }

    /// Offers HTTP/2 through ALPN, which gRPC requires.
    pub fn for_grpc(self) -> Self {
        Self { offers_http2: true, ..self }
    }

    /// Checks the server's certificate against the host in `address`, which is `HOST:PORT`.
    pub async fn connect(&self, socket: TcpStream, address: &str) -> io::Result<TlsStream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        if host.is_empty() {
            // Given an empty name, OpenSSL would accept a certificate for any host.
            return Err(io::Error::other("TLS needs a host to check the certificate against"));
        }
        let mut ssl = Ssl::new(&self.context)?;
        if self.offers_http2 {
            ssl.set_alpn_protos(b"\x02h2")?;
        }
        let ip = host.parse().ok();
        if ip.is_none() {
            ssl.set_hostname(host)?;
        }
        match ip {
            _ if !self.checks_host => {}
            Some(ip) => ssl.param_mut().set_ip(ip)?,
            None => {
                ssl.param_mut().set_hostflags(X509CheckFlags::ALWAYS_CHECK_SUBJECT);
                ssl.param_mut().set_host(host)?;
            }
        }
        let checks_name = self.checks_host && ip.is_none();
        let mut stream = TlsStream::new(ssl, socket)?;
        let outcome = Pin::new(&mut stream).connect().await;
        outcome.map_err(|error| handshake_error(error, stream.ssl()))?;
        match stream.ssl().peer_certificate().filter(|it| checks_name && lists_dns_names(it)) {
            None => Ok(stream),
            Some(certificate) => match check_dns_names(certificate, host)? {
                X509VerifyResult::OK => Ok(stream),
                verdict => Err(refused_certificate(verdict)),
            },
        }
    }
}

fn lists_dns_names(certificate: &X509) -> bool {
    certificate.subject_alt_names().is_some_and(|all| all.iter().any(|it| it.dnsname().is_some()))
}

/// Checks the host against the certificate's DNS names alone.
///
/// Java accepts the common name only if the certificate lists no DNS name. OpenSSL accepts it
/// either always or never. So the handshake accepts it, and this second check runs if the
/// certificate lists a DNS name.
fn check_dns_names(certificate: X509, host: &str) -> Result<X509VerifyResult, ErrorStack> {
    let mut wanted = X509VerifyParam::new()?;
    wanted.set_hostflags(X509CheckFlags::NEVER_CHECK_SUBJECT);
    wanted.set_host(host)?;
    let mut store = trust_store(std::slice::from_ref(&certificate))?;
    store.set_param(&wanted)?;
    let (store, no_intermediates) = (store.build(), Stack::new()?);
    X509StoreContext::new()?.init(&store, &certificate, &no_intermediates, |check| {
        check.verify_cert().map(|_| check.error())
    })
}
