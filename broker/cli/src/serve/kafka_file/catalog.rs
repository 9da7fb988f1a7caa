//! What becomes of each of Kafka's broker settings that Tidegate does not have.

/// These only tune the JVM broker's threads, buffers, timers and metrics. `*` stands for any text.
const TUNING: &[&str] = &[
    "*.append.linger.ms",
    "*.assignment.interval.ms",
    "*.cached.buffer.max.bytes",
    "*.compression.codec",
    "*.load.buffer.size",
    "*.purgatory.purge.interval.requests",
    "*.threads",
    "*quota.window.*",
    "add.partitions.to.txn.retry.*",
    "auto.include.jmx.reporter",
    "broker.id.generation.enable",
    "confluent.balancer.*",
    "confluent.license*",
    "confluent.metrics.*",
    "confluent.support.*",
    "connection.failed.authentication.delay.ms",
    "control.plane.listener.name",
    "controlled.shutdown.*",
    "controller.performance.*",
    "controller.quorum.*.bytes",
    "controller.quorum.*.ms",
    "controller.socket.timeout.ms",
    "delegation.token.*.ms",
    "early.start.listeners",
    "group.*.max.heartbeat.interval.ms",
    "group.*.max.session.timeout.ms",
    "group.*.min.heartbeat.interval.ms",
    "group.*.min.session.timeout.ms",
    "group.coordinator.rebalance.protocols",
    "group.share.*",
    "group.streams.*",
    "initial.broker.registration.timeout.ms",
    "inter.broker.protocol.version",
    "kafka.metrics.*",
    "leader.imbalance.per.broker.percentage",
    "log.cleaner.io.*",
    "log.dir.failure.timeout.ms",
    "log.flush.scheduler.interval.ms",
    "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms",
    "log.message.downconversion.enable",
    "log.message.format.version",
    "max.request.partition.size.limit",
    "metadata.log.*.bytes",
    "metadata.log.*.ms",
    "metadata.log.max.record.bytes.between.snapshots",
    "metadata.max.*",
    "metric.reporters",
    "metrics.num.samples",
    "metrics.recording.level",
    "metrics.sample.window.ms",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "offsets.commit.*",
    "password.encoder.*",
    "producer.id.expiration.check.interval.ms",
    "queued.max.requests",
    "remote.log.index.*",
    "remote.log.manager.*",
    "remote.log.metadata.*",
    "remote.log.reader.*",
    "remote.log.storage.manager.*",
    "replica.fetch.*",
    "replica.high.watermark.checkpoint.interval.ms",
    "replica.socket.*",
    "request.timeout.ms",
    "reserved.broker.max.id",
    "sasl.kerberos.*",
    "sasl.login.*",
    "sasl.mechanism.*",
    "sasl.oauthbearer.assertion.*",
    "sasl.oauthbearer.client.*",
    "sasl.oauthbearer.jwks.endpoint.retry.*",
    "sasl.oauthbearer.scope*",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.server.max.receive.size",
    "share.coordinator.*",
    "socket.*.buffer.bytes",
    "socket.connection.setup.*",
    "socket.listen.backlog.size",
    "ssl.allow.*",
    "ssl.keymanager.algorithm",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "telemetry.max.bytes",
    "transaction.*.cleanup.interval.ms",
    "zookeeper.*",
];

const NO_JAVA: &str = "Tidegate loads no Java classes; remove it";
const USE_POLICY: &str =
    "attach the plugin topic-rules, or a topic policy of your own, and remove it";
const LACKING: &str = "Tidegate has no such feature; remove it";

/// These bear on safety or behaviour. Each has the value at which it does nothing, and the advice.
const BEHAVIOUR: &[(&str, &str, &str)] = &[
    ("alter.config.policy.class.name", "", USE_POLICY),
    ("client.quota.callback.class", "", "set quotas with `tidegate quota`, and remove it"),
    ("config.providers*", "", "give secrets in TIDEGATE_* variables, and remove it"),
    (
        "controller.quorum.auto.join.enable",
        "false",
        "a broker that is not a voter joins by itself; remove it",
    ),
    ("cordoned.log.dirs", "", "use `tidegate cluster drain`, and remove it"),
    ("create.topic.policy.class.name", "", USE_POLICY),
    ("delegation.token.*", "", "there are no delegation tokens; use OAuth or SCRAM, and remove it"),
    ("group.consumer.assignors", "uniform,range", "those two are built in; remove it"),
    ("group.consumer.max.size", "2147483647", "use group.max.size"),
    ("group.consumer.migration.policy", "bidirectional", LACKING),
    (
        "log.message.timestamp.difference.max.ms",
        "9223372036854775807",
        "use log.message.timestamp.before.max.ms and after.max.ms",
    ),
    ("max.decompressed.message.bytes", "2147483639", "use batch.decompressed.max.bytes"),
    ("metadata.log.dir", "", "the metadata is kept in log.dirs; remove it"),
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
        "use ssl.principal.mapping.rules or sasl.oauthbearer.sub.claim.name",
    ),
    ("queued.max.request.bytes", "-1", "give at least 1048576, or remove it"),
    ("remote.log.storage.system.enable", "false", LACKING),
    ("replica.selector.class", "", LACKING),
    ("sasl.*.class", "", NO_JAVA),
    (
        "sasl.oauthbearer.allow.unverified.*",
        "false",
        "the issuer and the audience are always checked; set both, and remove it",
    ),
    ("security.providers", "", NO_JAVA),
    ("ssl.engine.factory.class", "", NO_JAVA),
    ("ssl.provider", "", NO_JAVA),
    (
        "transaction.partition.verification.enable",
        "true",
        "transactions are always verified; remove it",
    ),
    ("transaction.two.phase.commit.enable", "false", LACKING),
    ("unstable.*", "false", LACKING),
];

pub(super) enum Fate {
    NotNeeded,
    /// With what to do about it.
    Lacking(&'static str),
}

/// `None` for a setting that Kafka does not have either.
pub(super) fn fate_of(key: &str, value: &str) -> Option<Fate> {
    let for_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = for_listener.map_or(key, |(_, key)| key);
    let matches = |pattern: &str| {
        wildcard::Wildcard::new(pattern.as_bytes()).is_ok_and(|it| it.is_match(key.as_bytes()))
    };
    if TUNING.iter().copied().any(matches) {
        return Some(Fate::NotNeeded);
    }
    match BEHAVIOUR.iter().find(|(pattern, ..)| matches(pattern)) {
        Some((_, idle, _)) if value.replace(' ', "").eq_ignore_ascii_case(idle) => {
            Some(Fate::NotNeeded)
        }
        Some((.., advice)) => Some(Fate::Lacking(advice)),
        None if for_listener.is_some() && key.starts_with("max.connection") => {
            Some(Fate::Lacking("the limit is for all listeners together; remove the prefix"))
        }
        None => None,
    }
}
