//! The settings of a broker.

use super::connections::HostLimits;
use super::listeners::{self, Listener};
use super::setting::{Secret, Setting, Value, ValueType, at_least, settings, suggestion};
use super::topic::TOPIC_SETTINGS;
use crate::{Configs, SecretConfigs};

settings! {
    /// A broker's settings, apart from the defaults that it gives to topics.
    BrokerConfig, BROKER_SETTINGS {
        /// This broker's id.
        node_id: i32 = "node.id", "1", in at_least(0);
        /// The data folder.
        data_dir: String = "log.dirs", "tidegate-data";
        /// The rack or zone. A partition's replicas are spread over racks.
        rack: String = "broker.rack", "";
        /// `uring`, `threads`, or `auto` for io_uring where it is allowed.
        io_backend: String = "io.backend", "auto";
        /// `text` or `json`.
        log_format: String = "logging.format", "text";
        /// A level such as `debug`, or a filter such as `info,tidegate_cluster=debug`.
        log_level: String = "logging.level", "info";

        /// The Kafka listeners, each `NAME://HOST:PORT`. An empty host means every interface, in IPv4 and IPv6.
        listeners: Vec<String> = "listeners", "PLAINTEXT://127.0.0.1:9092";
        /// The addresses that clients are told to use, each `NAME://HOST:PORT`. An empty host means this machine's canonical name.
        advertised_listeners: Vec<String> = "advertised.listeners", "";
        /// `NAME:PROTOCOL` for each listener that is not named after its protocol. `ADMIN` names
        /// the gRPC port and `CLUSTER` the port between brokers.
        protocol_map: Vec<String> = "listener.security.protocol.map", "";
        /// The address of the gRPC admin port.
        admin_listen: String = "admin.listen", "127.0.0.1:9644";
        /// Lets an admin port that asks for no login listen beyond loopback.
        admin_allow_unauthenticated: bool = "admin.allow.unauthenticated", "false";
        /// Further host names under which the console and the schema registry answer, such as a Service's or an ingress's. `*.example.com` stands for every name under that domain. `localhost`, IP addresses and the names that this broker advertises always pass.
        admin_allowed_hosts: Vec<String> = "admin.allowed.hosts", "";
        /// The console's client id at the OpenID Connect provider. Setting it lets people log in there.
        console_client_id: String = "console.oidc.client.id", "";
        /// That client's secret. Empty for a public client.
        console_client_secret: Secret = "console.oidc.client.secret", "";
        /// The scopes that the console asks for, separated by spaces.
        console_scope: String = "console.oidc.scope", "openid";
        /// A further port with the schema registry at its root. It has the admin port's TLS and logins. Empty for none.
        registry_listen: String = "registry.listen", "";
        /// The address of `/metrics`, `/healthz` and `/readyz`.
        metrics_listen: String = "metrics.listen", "127.0.0.1:9464";

        /// The URLs of an outside schema registry, which the rules then use in place of the built-in one. Give every broker the same.
        registry_urls: Vec<String> = "schema.registry.url", "";
        /// `USER:PASSWORD` for that registry.
        registry_login: Secret = "schema.registry.basic.auth.user.info", "";
        /// A store with the authorities that sign that registry's certificate. Empty for the system's.
        registry_truststore: String = "schema.registry.ssl.truststore.location", "";
        /// Its password.
        registry_truststore_password: Secret = "schema.registry.ssl.truststore.password", "";
        /// A store with the certificate chain and the key to show to that registry.
        registry_keystore: String = "schema.registry.ssl.keystore.location", "";
        /// Its password.
        registry_keystore_password: Secret = "schema.registry.ssl.keystore.password", "";

        /// The place for tiered topics' records: `s3://`, `gs://` or `az://` with a bucket and a prefix, or `file://`. Give every broker the same.
        remote_url: String = "remote.storage.url", "";
        /// The URL of a server that stands in for the cloud's, such as MinIO.
        remote_endpoint: String = "remote.storage.endpoint", "";
        /// The bucket's region in S3.
        remote_region: String = "remote.storage.region", "";
        /// S3's access key id, or Azure's account name.
        remote_access_key: String = "remote.storage.access.key", "";
        /// S3's secret key, Azure's account key, or the JSON key of a Google service account.
        remote_secret_key: Secret = "remote.storage.secret.key", "";
        /// Takes credentials from the cloud's usual variables and its metadata address, in place of the keys.
        remote_ambient_credentials: bool = "remote.storage.ambient.credentials", "false";
        /// The memory for records that are read from remote storage.
        remote_cache_bytes: i64 = "remote.storage.cache.bytes", "268435456", in at_least(16 << 20);

        /// Balances the cluster when a broker joins, is gone for long, or runs short of disk.
        auto_balance: bool = "balance.auto.enable", "false";
        /// How long a broker must be down before its replicas are moved.
        balance_gone_ms: i64 = "balance.broker.gone.ms", "900000", in at_least(1000);
        /// How full a disk must be to count as short. No balance fills one past this.
        balance_disk_percent: i32 = "balance.disk.percent", "80", in 1..=100;
        /// How fast a broker sends the backlog of replicas that are being moved. New records come on top.
        move_rate: i64 = "replica.move.bytes.per.second", "33554432", in at_least(1);
        /// In place of that, the bytes a second that a broker sends for the topics' `leader.replication.throttled.replicas`.
        leader_throttled_rate: i64 = "leader.replication.throttled.rate", "9223372036854775807", in at_least(1);
        /// The bytes a second that a broker fetches for the topics' `follower.replication.throttled.replicas`.
        follower_throttled_rate: i64 = "follower.replication.throttled.rate", "9223372036854775807", in at_least(1);

        /// The address on which other brokers reach this one. Empty for a single node.
        cluster_listen: String = "cluster.listen", "";
        /// The address that other brokers are told to use, if `controller.quorum.voters` has none.
        cluster_advertise: String = "cluster.advertise", "";
        /// The founding voters, each `ID@HOST:PORT`. A broker that is not listed joins them.
        voters: Vec<String> = "controller.quorum.voters", "";
        /// A secret that brokers must prove to each other that they share. A cluster port beyond loopback needs it, or TLS with an authority of its own.
        cluster_secret: Secret = "cluster.secret", "";
        /// The time between the controller's calls to the other voters. They replace a controller that is silent for three to four times as long.
        election_timeout_ms: i32 = "controller.quorum.election.timeout.ms", "500", in 100..=60_000;
        /// The fewest metadata changes between two snapshots. A large snapshot also waits until the log is about half its size.
        metadata_snapshot_changes: i32 = "metadata.snapshot.changes", "2000", in at_least(1);
        /// The time between a broker's heartbeats. If it is not set, it is at most a quarter of the session timeout.
        heartbeat_interval_ms: i32 = "broker.heartbeat.interval.ms", "500", in at_least(10);
        /// How long a broker may be silent before its partitions fail over.
        session_timeout_ms: i32 = "broker.session.timeout.ms", "2000", in at_least(100);
        /// How long a follower may lag before it leaves the ISR.
        replica_lag_time_max_ms: i64 = "replica.lag.time.max.ms", "30000", in at_least(1000);
        /// Whether leaders return to the preferred replica by themselves.
        auto_leader_rebalance: bool = "auto.leader.rebalance.enable", "true";
        /// The time between those checks.
        leader_imbalance_check_seconds: i64 = "leader.imbalance.check.interval.seconds", "5", in 1..=86_400;

        /// Whether producing to or subscribing to a missing topic creates it.
        auto_create_topics: bool = "auto.create.topics.enable", "true";
        /// Whether topics can be deleted.
        delete_topic_enable: bool = "delete.topic.enable", "true";
        /// The partitions of a topic that is created without a count.
        num_partitions: i32 = "num.partitions", "1", in at_least(1);
        /// The replicas of a topic that is created without a count.
        default_replication_factor: i32 = "default.replication.factor", "1", in 1..=32_767;
        /// The time between retention checks.
        retention_check_interval_ms: i64 = "log.retention.check.interval.ms", "300000", in at_least(1);
        /// The time between looks for a log to compact.
        cleaner_backoff_ms: i64 = "log.cleaner.backoff.ms", "15000", in at_least(0);
        /// The memory for keys in one pass of compaction.
        cleaner_buffer_bytes: i64 = "log.cleaner.dedupe.buffer.size", "134217728", in at_least(1 << 16);
        /// The time between checkpoints, which bound the work of recovery.
        checkpoint_interval_ms: i64 = "log.flush.offset.checkpoint.interval.ms", "60000", in at_least(1);
        /// How fast the background scrub reads the logs, looking for damage.
        scrub_bytes_per_second: i64 = "log.scrub.bytes.per.second", "8388608", in at_least(1 << 16);
        /// The longest pause between two scrubs of all logs. A short scrub is repeated sooner.
        scrub_interval_ms: i64 = "log.scrub.interval.ms", "86400000", in at_least(1);
        /// The most that all logs may have unsynced before writers wait for the disk. -1 is half of
        /// what makes Linux put a writer to sleep.
        unsynced_max_bytes: i64 = "log.unsynced.max.bytes", "-1", in at_least(-1);
        /// The most disk space that the journal takes, and so the most that a restart replays from
        /// it. With 0, each log syncs its own files.
        journal_bytes: i64 = "log.journal.bytes", "536870912", in at_least(0);
        /// How long a partition remembers a silent producer.
        producer_id_expiration_ms: i64 = "producer.id.expiration.ms", "86400000", in at_least(1);
        /// The most that a routed partition may have undelivered before it refuses, retriably.
        route_backlog_bytes: i64 = "route.backlog.max.bytes", "67108864", in at_least(1);

        /// The largest request.
        request_max_bytes: i32 = "socket.request.max.bytes", "104857600", in at_least(1024);
        /// The memory for large requests that are being read or handled, over all connections.
        queued_request_bytes: i64 = "queued.max.request.bytes", "268435456", in at_least(1 << 20);
        /// The most that one batch may decompress to.
        decompressed_max_bytes: i32 = "batch.decompressed.max.bytes", "67108864", in at_least(1024);
        /// The largest reply to a fetch, but for one oversized batch.
        fetch_max_bytes: i32 = "fetch.max.bytes", "57671680", in at_least(1024);
        /// The memory for batches that views have rewritten and readers have yet to take.
        view_reply_bytes: i64 = "view.replies.max.bytes", "268435456", in at_least(1);
        /// The most fetch sessions.
        fetch_session_slots: i32 = "max.incremental.fetch.session.cache.slots", "1000", in at_least(0);
        /// The most Kafka connections. It is lowered to fit the limit on open files.
        max_connections: i32 = "max.connections", "2147483647", in at_least(0);
        /// The most Kafka connections from one address.
        max_connections_per_ip: i32 = "max.connections.per.ip", "2147483647", in at_least(0);
        /// `HOST:COUNT` for each address or name that has a limit of its own.
        max_connections_overrides: HostLimits = "max.connections.per.ip.overrides", "";
        /// The most new Kafka connections in a second. Further ones wait.
        max_connection_rate: i32 = "max.connection.creation.rate", "2147483647", in at_least(1);
        /// How long a SASL login lasts before the client must repeat it. With 0, only a token's expiry ends one.
        max_reauth_ms: i64 = "connections.max.reauth.ms", "0", in at_least(0);
        /// How long a connection may be idle, or refuse to read, before it is closed.
        connections_max_idle_ms: i64 = "connections.max.idle.ms", "600000", in at_least(1);
        /// How long a client may take to send the body of a large request, or to log in.
        request_read_timeout_ms: i64 = "socket.request.read.timeout.ms", "30000", in at_least(1);

        /// How long a new group waits for more members before its first assignment. At 0, kafka-python 3.0 can hang as it joins.
        group_initial_rebalance_delay_ms: i32 = "group.initial.rebalance.delay.ms", "250", in at_least(0);
        /// The shortest session that a classic member may ask for.
        group_min_session_timeout_ms: i32 = "group.min.session.timeout.ms", "6000", in at_least(0);
        /// The longest session that a classic member may ask for.
        group_max_session_timeout_ms: i32 = "group.max.session.timeout.ms", "1800000", in at_least(0);
        /// The most members of a group.
        group_max_size: i32 = "group.max.size", "2147483647", in at_least(1);
        /// The session of a member that uses `group.protocol=consumer`.
        consumer_session_timeout_ms: i32 = "group.consumer.session.timeout.ms", "45000", in at_least(1);
        /// The time between such a member's heartbeats.
        consumer_heartbeat_interval_ms: i32 = "group.consumer.heartbeat.interval.ms", "5000", in at_least(1);
        /// The session of a share group's member.
        share_session_timeout_ms: i32 = "group.share.session.timeout.ms", "45000", in at_least(1);
        /// The time between such a member's heartbeats.
        share_heartbeat_interval_ms: i32 = "group.share.heartbeat.interval.ms", "5000", in at_least(1);
        /// The most members of a share group.
        share_max_size: i32 = "group.share.max.size", "200", in 1..=1000;
        /// The most share sessions on this broker. A share consumer has one on each broker that it reads from.
        share_max_sessions: i32 = "group.share.max.share.sessions", "2000", in at_least(1);
        /// The default of a group's `share.delivery.count.limit`.
        share_delivery_count_limit: i32 = "group.share.delivery.count.limit", "5", in 2..=25;
        /// The default of a group's `share.partition.max.record.locks`.
        share_max_record_locks: i32 = "group.share.partition.max.record.locks", "2000", in 100..=10_000;
        /// The default of a group's `share.record.lock.duration.ms`.
        share_record_lock_duration_ms: i32 = "group.share.record.lock.duration.ms", "30000", in 1000..=3_600_000;
        /// What the name of a share group's dead-letter topic must start with.
        dead_letter_topic_prefix: String = "errors.deadletterqueue.topic.name.prefix", "dlq.";
        /// The most metadata in one committed offset.
        offset_metadata_max_bytes: i32 = "offset.metadata.max.bytes", "4096", in at_least(0);
        /// How long an empty group's offsets are kept.
        offsets_retention_minutes: i32 = "offsets.retention.minutes", "10080", in at_least(1);
        /// The time between checks for expired offsets.
        offsets_retention_check_interval_ms: i64 = "offsets.retention.check.interval.ms", "600000", in at_least(1);
        /// The partitions of `__consumer_offsets`, fixed when it is created.
        offsets_topic_partitions: i32 = "offsets.topic.num.partitions", "50", in 1..=10_000;
        /// The replicas of `__consumer_offsets`, as far as there are brokers for them.
        offsets_topic_replication_factor: i32 = "offsets.topic.replication.factor", "3", in at_least(1);
        /// The segment size of `__consumer_offsets`.
        offsets_topic_segment_bytes: i32 = "offsets.topic.segment.bytes", "104857600", in at_least(1 << 20);
        /// The longest timeout that a transactional producer may ask for.
        transaction_max_timeout_ms: i32 = "transaction.max.timeout.ms", "900000", in at_least(1);
        /// How long an unused transactional id is kept.
        transactional_id_expiration_ms: i32 = "transactional.id.expiration.ms", "604800000", in at_least(1);
        /// The partitions of `__transaction_state`, fixed when it is created.
        transaction_log_partitions: i32 = "transaction.state.log.num.partitions", "50", in 1..=10_000;
        /// The replicas of `__transaction_state`, as far as there are brokers for them.
        transaction_log_replication_factor: i32 = "transaction.state.log.replication.factor", "3", in at_least(1);
        /// The `min.insync.replicas` of `__transaction_state`.
        transaction_log_min_isr: i32 = "transaction.state.log.min.isr", "2", in at_least(1);
        /// The segment size of `__transaction_state`.
        transaction_log_segment_bytes: i32 = "transaction.state.log.segment.bytes", "104857600", in at_least(1 << 20);

        /// A PEM, PKCS#12 or JKS file with the certificate chain, and the key unless `ssl.key.location` is set.
        ssl_keystore: String = "ssl.keystore.location", "";
        /// Its password.
        ssl_keystore_password: Secret = "ssl.keystore.password", "";
        /// `PEM`, `PKCS12` or `JKS`, to refuse a file of another kind.
        ssl_keystore_type: String = "ssl.keystore.type", "";
        /// The certificate chain as PEM text, in place of a file.
        ssl_inline_chain: Secret = "ssl.keystore.certificate.chain", "";
        /// The key as PEM text, in place of a file.
        ssl_inline_key: Secret = "ssl.keystore.key", "";
        /// A PEM file with the private key.
        ssl_key: String = "ssl.key.location", "";
        /// The key's password, if it is not the store's.
        ssl_key_password: Secret = "ssl.key.password", "";
        /// A PEM, PKCS#12 or JKS file with the authorities that sign clients' and brokers' certificates.
        ssl_truststore: String = "ssl.truststore.location", "";
        /// Its password.
        ssl_truststore_password: Secret = "ssl.truststore.password", "";
        /// `PEM`, `PKCS12` or `JKS`, to refuse a file of another kind.
        ssl_truststore_type: String = "ssl.truststore.type", "";
        /// The authorities as PEM text, in place of a file.
        ssl_inline_trusted: Secret = "ssl.truststore.certificates", "";
        /// Empty lets a broker's certificate on the cluster port lack the broker's name.
        ssl_host_check: String = "ssl.endpoint.identification.algorithm", "https";
        /// Which of `TLSv1.2` and `TLSv1.3` to speak.
        ssl_protocols: Vec<String> = "ssl.enabled.protocols", "TLSv1.2,TLSv1.3";
        /// The cipher suites to choose from, by Java's names. Those without ECDHE and authenticated encryption are left out.
        ssl_cipher_suites: Vec<String> = "ssl.cipher.suites", "";
        /// Rules of the form `RULE:PATTERN/REPLACEMENT/[L or U]` that turn a certificate's subject into a user's name.
        ssl_principal_rules: String = "ssl.principal.mapping.rules", "DEFAULT";
        /// Whether clients show a certificate: `none`, `requested` or `required`.
        ssl_client_auth: listeners::ClientAuth = "ssl.client.auth", "none";
        /// The mechanisms that SASL listeners offer.
        sasl_mechanisms: Vec<String> = "sasl.enabled.mechanisms", "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN";
        /// The `iss` that a token must have. Setting it turns OAuth on.
        oauth_issuer: String = "sasl.oauthbearer.expected.issuer", "";
        /// A token's `aud` must have one of these.
        oauth_audiences: Vec<String> = "sasl.oauthbearer.expected.audience", "";
        /// The provider's keys, as an `https:` or a `file:` URL. Empty finds them through the issuer.
        oauth_keys_url: String = "sasl.oauthbearer.jwks.endpoint.url", "";
        /// The time between two fetches of the keys. A token with a new key causes one at once.
        oauth_refresh_ms: i64 = "sasl.oauthbearer.jwks.endpoint.refresh.ms", "3600000", in at_least(100);
        /// The claim that gives the user's name.
        oauth_user_claim: String = "sasl.oauthbearer.sub.claim.name", "sub";
        /// How far the provider's clock may differ from the broker's.
        oauth_clock_skew_seconds: i32 = "sasl.oauthbearer.clock.skew.seconds", "30", in 0..=3600;
        /// Lets the provider be reached without TLS beyond loopback.
        oauth_allow_http: bool = "sasl.oauthbearer.allow.http", "false";
        /// A store with the authorities that sign the provider's certificate. Empty for the system's.
        oauth_truststore: String = "sasl.oauthbearer.ssl.truststore.location", "";
        /// Its password.
        oauth_truststore_password: Secret = "sasl.oauthbearer.ssl.truststore.password", "";
        /// `NAME:PASSWORD` pairs, separated by commas. Each pair is applied once, and creates its user if that does not exist.
        bootstrap_users: Secret = "bootstrap.users", "";
        /// Turns ACLs on. Whatever no ACL allows is then denied.
        acl_enable: bool = "acl.enable", "false";
        /// Principals that no ACL binds, separated by semicolons, such as `User:admin`.
        super_users: String = "super.users", "";
        /// Opens to everyone the resources that have no ACL.
        allow_everyone_if_no_acl: bool = "allow.everyone.if.no.acl.found", "false";
    }
    fixed {
        "log.cleaner.enable": Boolean = "true";
    }
}

/// The settings that can change while a broker runs, besides the defaults for topics.
pub(super) const DYNAMIC_SETTINGS: [&str; 8] = [
    "balance.auto.enable",
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "max.connection.creation.rate",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "replica.move.bytes.per.second",
];

/// The validated settings that a broker was started with.
#[derive(Clone, Debug)]
pub struct StaticConfig {
    pub broker: BrokerConfig,
    pub kafka_listeners: Vec<Listener>,
    pub admin_listener: Listener,
    pub cluster_listener: Option<Listener>,
    /// Only the settings that were given.
    pub given: SecretConfigs,
}

impl StaticConfig {
    pub fn new(given: Configs) -> Result<Self, String> {
        given.iter().try_for_each(|(key, value)| Self::check(key, value))?;
        let mut broker = BrokerConfig::build(|setting| given.get(setting.name).cloned());
        if !given.contains_key("broker.heartbeat.interval.ms") {
            broker.heartbeat_interval_ms =
                broker.heartbeat_interval_ms.min(broker.session_timeout_ms / 4);
        }
        if broker.session_timeout_ms < broker.heartbeat_interval_ms.saturating_mul(2) {
            return Err(
                "broker.session.timeout.ms must be at least twice broker.heartbeat.interval.ms"
                    .into(),
            );
        }
        if broker.data_dir.contains(',') {
            return Err("log.dirs takes one folder; join several disks with RAID or LVM".into());
        }
        if broker.max_connections_per_ip == 0 && broker.max_connections_overrides.0.is_empty() {
            return Err("max.connections.per.ip can be 0 only if there are overrides".into());
        }
        let (kafka_listeners, admin_listener, cluster_listener) =
            listeners::parse(&broker, &given)?;
        Ok(Self {
            broker,
            kafka_listeners,
            admin_listener,
            cluster_listener,
            given: SecretConfigs(given),
        })
    }

    /// Checks one setting by itself. The error names the key and the fix.
    pub fn check(key: &str, value: &str) -> Result<(), String> {
        let setting = find(key)
            .ok_or_else(|| format!("unknown setting {key:?}{}", suggestion(key, broker_keys())))?;
        setting.check(value).map_err(|fault| format!("{key} cannot be {value:?}: {fault}"))
    }
}

pub fn is_broker_key(key: &str) -> bool {
    find(key).is_some()
}

/// Whether an unknown key was probably meant as a setting. That is so if it is within two typos of
/// a known key, or if it is about security.
pub fn resembles_broker_key(key: &str) -> bool {
    const SECURITY_PREFIXES: [&str; 7] =
        ["acl.", "authorizer.", "controller.listener.", "listener.", "sasl.", "ssl.", "super."];
    SECURITY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || broker_keys().any(|known| strsim::damerau_levenshtein(key, known) <= 2)
}

pub(super) fn find(key: &str) -> Option<&'static Setting> {
    let key = listeners::split_prefix(key).map_or(key, |(_, key)| key);
    BROKER_SETTINGS.iter().find(|setting| setting.name == key).or_else(|| topic_setting_behind(key))
}

pub(super) fn topic_setting_behind(key: &str) -> Option<&'static Setting> {
    TOPIC_SETTINGS.iter().find(|setting| setting.synonyms.iter().any(|(name, _)| *name == key))
}

fn broker_keys() -> impl Iterator<Item = &'static str> {
    let synonyms =
        TOPIC_SETTINGS.iter().flat_map(|setting| setting.synonyms).map(|(name, _)| *name);
    BROKER_SETTINGS.iter().map(|setting| setting.name).chain(synonyms)
}
