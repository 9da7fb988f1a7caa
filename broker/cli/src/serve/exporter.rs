//! Sends spans to the collector that the standard `OTEL_EXPORTER_OTLP_*` variables describe.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::SpanData;
use opentelemetry_sdk::{Resource, trace};
use tidegate_client::{TlsConnector, TlsProperties, http_tls};
use tonic::transport::Endpoint;

use super::otel_variables::{Parser, otlp_variable};
use crate::grpc_tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// What the specification suggests for a timeout of 0, which means no limit.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Wraps the OTLP exporter, which by itself logs no failures.
#[derive(Debug)]
pub struct Exporter {
    otlp: SpanExporter,
    is_failing: AtomicBool,
}

impl Exporter {
    pub fn from_variables(parser: &mut Parser, runtime: &tokio::runtime::Runtime) -> Result<Self> {
        let endpoint = otlp_variable("ENDPOINT").unwrap_or_default();
        let is_grpc = parser.get_otlp("PROTOCOL", "grpc or http/protobuf", |name| match name {
            "grpc" => Some(true),
            "http/protobuf" => Some(false),
            _ => None,
        });
        // The specification's default is HTTP, but an endpoint on OTLP's gRPC port can only mean
        // gRPC.
        let is_grpc = is_grpc.unwrap_or(endpoint.trim_end_matches('/').ends_with(":4317"));
        let (is_secure, address) = match endpoint.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            None if is_grpc => {
                let is_insecure =
                    parser.get_otlp("INSECURE", "true or false", |it| it.parse().ok());
                (is_insecure != Some(true), &*endpoint)
            }
            _ => bail!(
                "OTEL_EXPORTER_OTLP_ENDPOINT cannot be {endpoint:?}: it must start with http:// or https://"
            ),
        };
        let timeout = parser.get_otlp("TIMEOUT", "a number of milliseconds", |it| it.parse().ok());
        let timeout = match timeout {
            None => DEFAULT_TIMEOUT,
            Some(0) => LONGEST_TIMEOUT,
            Some(limit_ms) => Duration::from_millis(limit_ms).min(LONGEST_TIMEOUT),
        };
        let tls = is_secure.then(tls_from_variables).transpose()?;
        let otlp = if is_grpc {
            runtime.block_on(async { over_grpc(address, tls, timeout) })
        } else {
            over_http(tls, timeout)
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

fn tls_from_variables() -> Result<TlsProperties> {
    let path = |name: &str| otlp_variable(name).map(PathBuf::from);
    let mut tls = TlsProperties::default();
    if let Some(file) = path("CERTIFICATE") {
        tls = tls.trusting(&file);
    }
    tls.trusted_or_system().context("OTEL_EXPORTER_OTLP_CERTIFICATE")?;
    match (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY")) {
        (Some(chain), Some(key)) => Ok(tls.with_identity(&chain, &key)),
        (None, None) => Ok(tls),
        _ => bail!(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
        ),
    }
}

fn over_grpc(address: &str, tls: Option<TlsProperties>, timeout: Duration) -> Result<SpanExporter> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
        .context("OTEL_EXPORTER_OTLP_ENDPOINT")?
        .connect_timeout(timeout)
        .timeout(timeout);
    let channel = match tls {
        Some(tls) => {
            let tls = TlsConnector::new(&tls)?;
            endpoint.connect_with_connector_lazy(grpc_tls::connector(tls))
        }
        None => endpoint.connect_lazy(),
    };
    let builder = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
    Ok(builder.with_channel(channel).with_timeout(timeout).build()?)
}

/// The exporter's own client would read none of the TLS variables.
fn over_http(tls: Option<TlsProperties>, timeout: Duration) -> Result<SpanExporter> {
    let (trusted, identity) = tls.as_ref().map(http_tls).transpose()?.unwrap_or_default();
    let mut client = reqwest::blocking::Client::builder().tls_certs_only(trusted).timeout(timeout);
    if let Some(identity) = identity {
        client = client.identity(identity);
    }
    let builder = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
    Ok(builder.with_http_client(client.build()?).with_timeout(timeout).build()?)
}
