//! Logs on standard error, and traces over OTLP when the standard variables name an endpoint.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use tidegate_metadata::config::BrokerConfig;
use tidegate_node::Sampling;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::exporter::{Exporter, otlp_variable, variable};

/// Spans with this target are exported, and no others.
const TRACE_TARGET: &str = "tidegate::trace";
/// A dead collector delays a stop by no more than this.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    /// `None` while tracing is off.
    pub sampling: Option<Sampling>,
    provider: Option<SdkTracerProvider>,
}

pub fn start(config: &BrokerConfig, runtime: &tokio::runtime::Runtime) -> Result<Telemetry> {
    let logs = fmt::layer().with_writer(std::io::stderr);
    let logs = match config.log_format.as_str() {
        "text" => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).boxed(),
        "json" => logs.json().flatten_event(true).boxed(),
        other => bail!("logging.format cannot be {other:?}: it must be one of text, json"),
    };
    // openraft logs each failed call to a stopped broker as an error; the broker reports those itself.
    let levels = format!("openraft=off,{}", config.log_level)
        .parse::<Targets>()
        .ok()
        .filter(|levels| levels.default_level().is_some());
    let levels = levels.with_context(|| {
        format!(
            "logging.level cannot be {:?}: it must start with a level such as info or debug",
            config.log_level
        )
    })?;

    let sampling = sampling()?;
    let provider = sampling.map(|sampling| provider(config, sampling, runtime)).transpose()?;
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tidegate"));
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_target(false);
        layer.with_filter(Targets::new().with_target(TRACE_TARGET, tracing::Level::INFO))
    });
    let events = filter_fn(|metadata| metadata.is_event());
    tracing_subscriber::registry().with(logs.with_filter(levels.and(events))).with(spans).init();
    Ok(Telemetry { sampling, provider })
}

impl Telemetry {
    pub fn flush(self) {
        if let Some(Err(error)) =
            self.provider.map(|provider| provider.shutdown_with_timeout(FLUSH_LIMIT))
        {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}

fn sampling() -> Result<Option<Sampling>> {
    let is_off = variable("OTEL_SDK_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
    if is_off || otlp_variable("ENDPOINT").is_none() {
        return Ok(None);
    }
    let name = variable("OTEL_TRACES_SAMPLER").unwrap_or("parentbased_always_on".into());
    let root = name.strip_prefix("parentbased_");
    let ratio = match root.unwrap_or(&name) {
        "always_on" => 1.0,
        "always_off" if root.is_none() => return Ok(None),
        "always_off" => 0.0,
        "traceidratio" => {
            let text = variable("OTEL_TRACES_SAMPLER_ARG").unwrap_or("1".into());
            let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.with_context(|| {
                format!("OTEL_TRACES_SAMPLER_ARG cannot be {text:?}: it must be from 0 to 1")
            })?
        }
        _ => bail!(
            "OTEL_TRACES_SAMPLER cannot be {name:?}: it must be always_on, always_off or traceidratio, with or without parentbased_"
        ),
    };
    Ok(Some(Sampling { ratio, parent_based: root.is_some() }))
}

fn provider(
    config: &BrokerConfig,
    sampling: Sampling,
    runtime: &tokio::runtime::Runtime,
) -> Result<SdkTracerProvider> {
    let mut resource = Resource::builder().with_attributes([
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", config.node_id.to_string()),
    ]);
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name("tidegate");
    }
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
    // The node has drawn its lots before it opens a span. The queue is bounded, and drops when full.
    let sampler = if sampling.parent_based {
        Sampler::ParentBased(Box::new(Sampler::AlwaysOn))
    } else {
        Sampler::AlwaysOn
    };
    let builder =
        SdkTracerProvider::builder().with_resource(resource.build()).with_sampler(sampler);
    Ok(builder.with_batch_exporter(Exporter::from_variables(runtime)?).build())
}
