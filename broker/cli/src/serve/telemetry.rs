//! Logs on standard error, and traces over OTLP when the standard variables name an endpoint.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanId, TraceId, TracerProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, Sampler, SdkTracerProvider};
use tidegate_metadata::config::BrokerConfig;
use tidegate_node::{LogLevels, Sampling};
use tokio::sync::watch;
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets, filter_fn};
use tracing_subscriber::layer::{Filter, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use super::exporter::Exporter;
use super::otel_variables::{Parser, otlp_variable, variable};

/// Spans with this target are exported, and no others.
const TRACE_TARGET: &str = "tidegate::trace";
/// A dead collector delays a stop by no more than this.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    /// `None` while tracing is off.
    pub sampling: Option<Sampling>,
    pub log_filter: LogFilter,
    provider: Option<SdkTracerProvider>,
}

#[derive(Clone)]
pub struct LogFilter(reload::Handle<Targets, Registry>);

impl LogFilter {
    fn new(levels: LogLevels) -> (impl Filter<Registry>, Self) {
        let (levels, handle) = reload::Layer::new(targets(levels));
        // Without a hint the whole filter has none, and must be asked about each of the millions of
        // trace lines that compiling a plugin would write.
        let events = filter_fn(|it| it.is_event()).with_max_level_hint(LevelFilter::TRACE);
        (levels.and(events), Self(handle))
    }

    /// Applies each change of the levels.
    pub async fn follow(self, mut levels: watch::Receiver<LogLevels>) {
        while levels.changed().await.is_ok() {
            let targets = targets(levels.borrow_and_update().clone());
            if let Err(error) = self.0.reload(targets) {
                tracing::warn!("cannot change the log levels: {error}");
            }
        }
    }
}

fn targets(LogLevels { root, by_prefix }: LogLevels) -> Targets {
    Targets::new().with_default(root).with_targets(by_prefix)
}

pub fn start(config: &BrokerConfig, runtime: &tokio::runtime::Runtime) -> Result<Telemetry> {
    let logs = fmt::layer().with_writer(std::io::stderr);
    let logs = match config.log_format.as_str() {
        "text" => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).boxed(),
        "json" => logs.json().flatten_event(true).boxed(),
        other => bail!("logging.format cannot be {other:?}: it must be one of text, json"),
    };
    let levels = LogLevels::parse(&config.log_level).with_context(|| {
        format!(
            "logging.level cannot be {:?}: it must start with a level such as info or debug",
            config.log_level
        )
    })?;

    let mut parser = Parser::default();
    let sampling = sampling(&mut parser);
    let provider = sampling.map(|it| provider(config, it, &mut parser, runtime)).transpose()?;
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tidegate"));
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_target(false);
        layer.with_filter(Targets::new().with_target(TRACE_TARGET, tracing::Level::INFO))
    });
    let (events, log_filter) = LogFilter::new(levels);
    tracing_subscriber::registry().with(logs.with_filter(events)).with(spans).init();
    parser.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(Telemetry { sampling, log_filter, provider })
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

fn sampling(parser: &mut Parser) -> Option<Sampling> {
    otlp_variable("ENDPOINT")?;
    let is_disabled = parser.get("OTEL_SDK_DISABLED", "true or false", |it| it.parse().ok());
    let exports = parser.get("OTEL_TRACES_EXPORTER", "otlp or none", |names| {
        let has = |wanted| names.split(',').any(|name| name.trim() == wanted);
        (has("otlp") || has("none")).then(|| has("otlp"))
    });
    if is_disabled == Some(true) || exports == Some(false) {
        return None;
    }
    let samplers = "always_on, always_off or traceidratio, with or without parentbased_";
    let sampler = parser.get("OTEL_TRACES_SAMPLER", samplers, |name| {
        let root = name.strip_prefix("parentbased_");
        let fixed_ratio = match root.unwrap_or(name) {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => None,
            _ => return None,
        };
        Some((root.is_some(), fixed_ratio))
    });
    let (parent_based, fixed_ratio) = sampler.unwrap_or((true, Some(1.0)));
    let ratio = fixed_ratio.or_else(|| {
        parser.get("OTEL_TRACES_SAMPLER_ARG", "from 0 to 1", |text| {
            text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
        })
    });
    let ratio = ratio.unwrap_or(1.0);
    (parent_based || ratio > 0.0).then_some(Sampling { ratio, parent_based })
}

fn provider(
    config: &BrokerConfig,
    sampling: Sampling,
    parser: &mut Parser,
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
    // The node has already sampled before it opens a span, so the SDK keeps every span. Its export
    // queue is bounded, and drops spans when it is full.
    let sampler = if sampling.parent_based {
        Sampler::ParentBased(Box::new(Sampler::AlwaysOn))
    } else {
        Sampler::AlwaysOn
    };
    let builder = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_sampler(sampler)
        .with_id_generator(SampledIds(sampling.ratio));
    Ok(builder.with_batch_exporter(Exporter::from_variables(parser, runtime)?).build())
}

/// The node samples a new trace before the trace has an id. This generator then picks an id that
/// `traceidratio` accepts at the same ratio, so that other samplers agree with the node.
#[derive(Debug)]
struct SampledIds(f64);

impl IdGenerator for SampledIds {
    fn new_trace_id(&self) -> TraceId {
        let id = u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes());
        let low = (id as u64).checked_rem((self.0 * u64::MAX as f64) as u64).unwrap_or(id as u64);
        TraceId::from(id >> 64 << 64 | u128::from(low))
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

#[test]
fn lines_below_the_level_are_ruled_out_in_advance() {
    let (filter, _) = LogFilter::new(LogLevels::parse("info").unwrap());
    assert_eq!(filter.max_level_hint(), Some(LevelFilter::INFO));
}
