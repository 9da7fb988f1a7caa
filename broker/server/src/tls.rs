//! Accepts TLS with certificates that are read again when their files change.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use openssl::ssl::{AlpnError, Ssl, SslContext, SslVerifyMode, select_next_proto};
use openssl::x509::X509Ref;
use parking_lot::Mutex;
use tidegate_client::{TlsError, TlsProperties, TlsStream, handshake_error, tls_context};
use tidegate_metadata::config::{ClientAuth, TlsSettings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use x509_parser::asn1_rs::FromDer;
use x509_parser::x509::X509Name;

use crate::principal_rules::PrincipalRules;
use crate::subject::rfc2253;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER_LIMIT: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 64 << 10;

pub struct TlsAcceptor {
    properties: TlsProperties,
    client_auth: ClientAuth,
    principal_rules: PrincipalRules,
    /// In ALPN's wire format: each name after its length.
    protocols: &'static [u8],
    loaded: Mutex<Loaded>,
}

struct Loaded {
    context: SslContext,
    stamps: Vec<Option<(SystemTime, u64)>>,
    checked: Instant,
}

impl TlsAcceptor {
    pub fn new(settings: TlsSettings) -> Result<Self, TlsError> {
        Self::offering(settings, b"")
    }

    /// Agrees through ALPN to HTTP/2, which gRPC requires, or else to HTTP/1.1.
    pub fn for_http(settings: TlsSettings) -> Result<Self, TlsError> {
        Self::offering(settings, b"\x02h2\x08http/1.1")
    }

    fn offering(settings: TlsSettings, protocols: &'static [u8]) -> Result<Self, TlsError> {
        let TlsSettings { properties, principal_rules, client_auth } = settings;
        let properties = TlsProperties::new(&properties.0, "");
        let principal_rules = (principal_rules.parse())
            .map_err(|fault| TlsError::Setting(format!("ssl.principal.mapping.rules: {fault}")))?;
        let loaded = Mutex::new(Loaded {
            stamps: stamps(&properties),
            context: load(&properties, client_auth, protocols)?,
            checked: Instant::now(),
        });
        Ok(Self { properties, client_auth, principal_rules, protocols, loaded })
    }

    /// Also gives the principal of the client's certificate, if it showed one.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream, Option<Arc<str>>)> {
        let mut stream = TlsStream::new(Ssl::new(&self.current())?, socket)?;
        let outcome =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, Pin::new(&mut stream).accept()).await?;
        if let Err(error) = outcome {
            let error = handshake_error(error, stream.ssl());
            let _ = tokio::time::timeout(LINGER_LIMIT, linger(stream.get_mut())).await;
            return Err(error);
        }
        let principal = stream.ssl().peer_certificate().map(|it| self.principal_of(&it));
        Ok((stream, principal.transpose()?))
    }

    fn principal_of(&self, certificate: &X509Ref) -> io::Result<Arc<str>> {
        let subject = certificate.subject_name().to_der()?;
        let subject = rfc2253(&X509Name::from_der(&subject).map_err(io::Error::other)?.1)?;
        let name = self.principal_rules.name_for(&subject).ok_or_else(|| {
            io::Error::other(format!("no rule in ssl.principal.mapping.rules matches {subject:?}"))
        })?;
        Ok(format!("User:{name}").into())
    }

    fn current(&self) -> SslContext {
        let mut loaded = self.loaded.lock();
        if loaded.checked.elapsed() >= RELOAD_INTERVAL {
            loaded.checked = Instant::now();
            let stamps = stamps(&self.properties);
            if stamps != loaded.stamps {
                loaded.stamps = stamps;
                match load(&self.properties, self.client_auth, self.protocols) {
                    Ok(context) => {
                        tracing::info!(file = ?self.properties.files().next(), "reloaded the TLS certificates");
                        loaded.context = context;
                    }
                    Err(error) => tracing::error!("keeping the old TLS certificates: {error}"),
                }
            }
        }
        loaded.context.clone()
    }
}

/// In TLS 1.3, a client keeps sending before it learns that its certificate was refused. Closing
/// with those bytes unread would reset the connection, and the client would never see the reason.
async fn linger(socket: &mut TcpStream) -> io::Result<u64> {
    socket.shutdown().await?;
    tokio::io::copy(&mut socket.take(LINGER_BYTES), &mut tokio::io::sink()).await
}

fn stamps(properties: &TlsProperties) -> Vec<Option<(SystemTime, u64)>> {
    (properties.files())
        .map(|file| file.metadata().and_then(|about| Ok((about.modified()?, about.len()))).ok())
        .collect()
}

fn load(
    properties: &TlsProperties,
    client_auth: ClientAuth,
    protocols: &'static [u8],
) -> Result<SslContext, TlsError> {
    let trusted = if client_auth == ClientAuth::None { None } else { properties.trusted()? };
    let trusted = trusted.unwrap_or_default();
    let mut context = tls_context(properties, &trusted)?;
    context.set_verify(match client_auth {
        ClientAuth::None => SslVerifyMode::NONE,
        ClientAuth::Requested => SslVerifyMode::PEER,
        ClientAuth::Required => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
    });
    // A client with several certificates chooses by these names.
    trusted.iter().try_for_each(|certificate| context.add_client_ca(certificate))?;
    if !protocols.is_empty() {
        context.set_alpn_select_callback(move |_, offered| {
            select_next_proto(protocols, offered).ok_or(AlpnError::ALERT_FATAL)
        });
    }
    Ok(context.build())
}
