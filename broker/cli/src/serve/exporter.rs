//! Sends spans to the collector that the standard `OTEL_EXPORTER_OTLP_*` variables describe.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::SpanData;
use opentelemetry_sdk::{Resource, trace};
use rustls::RootCertStore;
use tidegate_client::{TlsError, crypto_provider, read_certificates, read_key, read_roots};
use tonic::transport::{ClientTlsConfig, Identity};

use crate::input::read_text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The OTLP exporter, which by itself would fail in silence.
#[derive(Debug)]
pub struct Exporter {
    otlp: SpanExporter,
    is_failing: AtomicBool,
}

impl Exporter {
    pub fn from_variables(runtime: &tokio::runtime::Runtime) -> Result<Self> {
        let endpoint = otlp_variable("ENDPOINT").unwrap_or_default();
        // The specification's default is HTTP, but an endpoint on OTLP's gRPC port can only mean gRPC.
        let is_grpc_port = endpoint.trim_end_matches('/').ends_with(":4317");
        let protocol = otlp_variable("PROTOCOL")
            .unwrap_or(if is_grpc_port { "grpc" } else { "http/protobuf" }.into());
        let is_secure = match endpoint.split_once("://") {
            Some(("http", _)) => false,
            Some(("https", _)) => true,
            None if protocol == "grpc" => {
                !otlp_variable("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            }
            _ => bail!(
                "OTEL_EXPORTER_OTLP_ENDPOINT cannot be {endpoint:?}: it must start with http:// or https://"
            ),
        };
        let tls = is_secure.then(Tls::from_variables).transpose()?;
        let otlp = match protocol.as_str() {
            "grpc" => runtime.block_on(async { over_grpc(tls) }),
            "http/protobuf" => over_http(tls.unwrap_or_else(Tls::trusting_nobody)),
            other => bail!(
                "OTEL_EXPORTER_OTLP_PROTOCOL cannot be {other:?}: it must be grpc or http/protobuf"
            ),
        };
        let otlp = otlp.context("cannot set up the OTLP exporter")?;
        Ok(Self { otlp, is_failing: AtomicBool::new(false) })
    }
}

impl trace::SpanExporter for Exporter {
    /// Logs when exports start or stop failing, so that a dead collector cannot flood the log.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                tracing::warn!("dropping spans until the collector takes them: {error}")
            }
            (Ok(()), true) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

struct Tls {
    roots: RootCertStore,
    /// The certificate chain and its key, for mutual TLS.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    fn trusting_nobody() -> Self {
        Self { roots: RootCertStore::empty(), identity: None }
    }

    fn from_variables() -> Result<Self> {
        let path = |name: &str| otlp_variable(name).map(PathBuf::from);
        let roots = match path("CERTIFICATE") {
            Some(file) => read_roots(&file).context("OTEL_EXPORTER_OTLP_CERTIFICATE")?,
            None => system_roots()?,
        };
        let (chain, key) = (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY"));
        ensure!(
            chain.is_some() == key.is_some(),
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
        );
        Ok(Self { roots, identity: chain.zip(key) })
    }

    fn to_rustls(&self) -> Result<rustls::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.clone());
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let config = builder.with_client_auth_cert(read_certificates(chain)?, read_key(key)?);
        Ok(config.map_err(|cause| TlsError::new(key, cause))?)
    }

    fn into_tonic(self) -> Result<ClientTlsConfig> {
        // This names a bad file, which tonic would not.
        self.to_rustls()?;
        let config = ClientTlsConfig::new().trust_anchors(self.roots.roots);
        Ok(match &self.identity {
            Some((chain, key)) => {
                config.identity(Identity::from_pem(read_text(chain)?, read_text(key)?))
            }
            None => config,
        })
    }
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "this system trusts no certificate authority; name the collector's in OTEL_EXPORTER_OTLP_CERTIFICATE"
    );
    Ok(roots)
}

fn over_grpc(tls: Option<Tls>) -> Result<SpanExporter> {
    let builder = SpanExporter::builder().with_tonic();
    Ok(match tls {
        Some(tls) => builder.with_tls_config(tls.into_tonic()?).build(),
        None => builder.build(),
    }?)
}

/// The exporter's own client would read none of the TLS variables.
fn over_http(tls: Tls) -> Result<SpanExporter> {
    let timeout_ms = otlp_variable("TIMEOUT").and_then(|text| text.parse().ok());
    let client = reqwest::blocking::Client::builder()
        .tls_backend_preconfigured(tls.to_rustls()?)
        .timeout(timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis))
        .build()?;
    Ok(SpanExporter::builder().with_http().with_http_client(client).build()?)
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}
