//! Sets up a producer or a consumer in the same words for every client library.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Consumer, Process, Producer, Provider, Receipt, Record, in_checkout, installed, java};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    Java,
    Librdkafka,
    FranzGo,
    Sarama,
    KafkaGo,
    KafkaPython,
    /// Release 2.0.2, which is still widely used.
    KafkaPython2,
    Kafkajs,
}

impl Client {
    pub const ALL: [Self; 8] = [
        Self::Java,
        Self::Librdkafka,
        Self::FranzGo,
        Self::Sarama,
        Self::KafkaGo,
        Self::KafkaPython,
        Self::KafkaPython2,
        Self::Kafkajs,
    ];

    /// What it can write and read.
    pub fn codecs(self) -> &'static [&'static str] {
        let all = &["none", "gzip", "snappy", "lz4", "zstd"];
        match self {
            Self::Kafkajs => &all[..2],
            Self::KafkaPython2 => &all[..4],
            _ => all,
        }
    }
}

#[derive(Clone, Serialize)]
struct Tls {
    ca: PathBuf,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

#[derive(Clone, Serialize)]
struct Sasl {
    mechanism: String,
    user: String,
    password: String,
    /// For OAUTHBEARER, whose user and password are a client's id and secret.
    token_url: Option<String>,
}

/// What is not set keeps the library's default, except that a consumer starts at the earliest
/// offset, reads uncommitted records, and without a group reads partition 0.
#[derive(Clone, Serialize)]
pub struct Job {
    library: Client,
    bootstrap: String,
    topic: String,
    client_id: String,
    produce: bool,
    compression: String,
    idempotent: Option<bool>,
    transactional_id: Option<String>,
    group: Option<String>,
    share_group: Option<String>,
    by_pattern: bool,
    partitions: Vec<i32>,
    offset: Option<i64>,
    time: Option<i64>,
    read_committed: bool,
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    config: Map<String, Value>,
}

impl Job {
    pub fn new(library: Client, bootstrap: &str, topic: &str) -> Self {
        Self {
            library,
            bootstrap: bootstrap.into(),
            topic: topic.into(),
            client_id: format!("{library:?}"),
            produce: false,
            compression: "none".into(),
            idempotent: None,
            transactional_id: None,
            group: None,
            share_group: None,
            by_pattern: false,
            partitions: Vec::new(),
            offset: None,
            time: None,
            read_committed: false,
            tls: None,
            sasl: None,
            config: Map::new(),
        }
    }

    pub fn client_id(self, id: &str) -> Self {
        Self { client_id: id.into(), ..self }
    }

    /// One of [`Client::codecs`].
    pub fn compression(self, codec: &str) -> Self {
        Self { compression: codec.into(), ..self }
    }

    pub fn idempotent(self, on: bool) -> Self {
        Self { idempotent: Some(on), ..self }
    }

    /// Only for Java, librdkafka and franz-go.
    pub fn transactional(self, id: &str) -> Self {
        Self { transactional_id: Some(id.into()), ..self }
    }

    /// The consumer subscribes, unless it is assigned partitions. It commits when it is closed.
    pub fn group(self, name: &str) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// The consumer is a share consumer. Only for Java, librdkafka and franz-go.
    pub fn share_group(self, name: &str) -> Self {
        Self { share_group: Some(name.into()), ..self }
    }

    /// The topic is a regular expression for the broker to match. Only for Java, under KIP-848.
    pub fn by_pattern(self) -> Self {
        Self { by_pattern: true, ..self }
    }

    pub fn assign(self, partitions: impl IntoIterator<Item = i32>) -> Self {
        Self { partitions: partitions.into_iter().collect(), ..self }
    }

    /// Seeks in each assigned partition.
    pub fn seek(self, offset: i64) -> Self {
        Self { offset: Some(offset), ..self }
    }

    pub fn seek_time(self, unix_ms: i64) -> Self {
        Self { time: Some(unix_ms), ..self }
    }

    /// Not for sarama.
    pub fn read_committed(self) -> Self {
        Self { read_committed: true, ..self }
    }

    /// `identity` is a file from [`Authority::issue`](crate::Authority::issue).
    /// Only for Java, librdkafka and franz-go.
    pub fn tls(self, ca: &Path, identity: Option<&Path>) -> Self {
        let identity = identity.map(PathBuf::from);
        Self { tls: Some(Tls { ca: ca.into(), cert: identity.clone(), key: identity }), ..self }
    }

    /// Only for Java, librdkafka and franz-go.
    pub fn sasl(self, mechanism: &str, user: &str, password: &str) -> Self {
        let [mechanism, user, password] = [mechanism, user, password].map(String::from);
        Self { sasl: Some(Sasl { mechanism, user, password, token_url: None }), ..self }
    }

    /// Only for Java, librdkafka and franz-go.
    pub fn oauth(self, provider: &Provider, client: &str) -> Self {
        let mut job = self.sasl("OAUTHBEARER", client, "secret");
        job.sasl.iter_mut().for_each(|sasl| sasl.token_url = Some(provider.token_url()));
        job
    }

    /// A setting by Java's name, or librdkafka's. For kafka-python the dots become underscores, the
    /// Go driver knows a few, and kafkajs takes the names of its own options.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.config.insert(name.into(), value.into());
        self
    }

    /// Caps each wait between tries at 200 ms. It is for Java, librdkafka and franz-go.
    pub fn short_back_offs(self) -> Self {
        let other = match self.library {
            Client::FranzGo => "metadata.min.age.ms",
            _ => "reconnect.backoff.max.ms",
        };
        self.set("retry.backoff.max.ms", 200).set(other, 200)
    }

    pub fn producer(self) -> Producer {
        Producer::new(Self { produce: true, ..self }.spawn())
    }

    /// Gives each record's fate, in the order of the records.
    #[track_caller]
    pub fn try_produce(self, records: impl IntoIterator<Item = Record>) -> Vec<Receipt> {
        let mut producer = self.producer();
        producer.send(records);
        producer.finish()
    }

    /// Gives each record's partition and offset, and fails the test if one is refused.
    #[track_caller]
    pub fn produce(self, records: impl IntoIterator<Item = Record>) -> Vec<(i32, i64)> {
        self.try_produce(records).into_iter().collect::<Result<_, _>>().unwrap()
    }

    pub fn consumer(mut self) -> Consumer {
        if self.group.is_none() && self.partitions.is_empty() {
            self.partitions = vec![0];
        }
        Consumer::new(self.spawn())
    }

    /// Waits for `count` records, and closes the consumer. Any more that came are given too.
    #[track_caller]
    pub fn consume(self, count: usize) -> Vec<Record> {
        let mut consumer = self.consumer();
        let mut records = consumer.take(count);
        records.extend(consumer.close());
        records
    }

    fn spawn(mut self) -> Process {
        let script = |program: PathBuf, path: &str| {
            let mut command = Command::new(program);
            command.arg(in_checkout("broker/compat/clients").join(path));
            command
        };
        let mut command = match self.library {
            Client::Java if self.share_group.is_some() => java("ShareDriver"),
            Client::Librdkafka if self.share_group.is_some() => {
                script(installed("python"), "python/librdkafka_share_driver.py")
            }
            Client::Java => java("Driver"),
            Client::Librdkafka => script(installed("python"), "python/librdkafka_driver.py"),
            Client::KafkaPython => script(installed("python"), "python/kafka_python_driver.py"),
            Client::KafkaPython2 => {
                let mut python = script(installed("python"), "python/kafka_python_driver.py");
                python.env("PYTHONPATH", installed("kafka-python-2"));
                python
            }
            Client::FranzGo | Client::Sarama | Client::KafkaGo => Command::new(installed("go")),
            Client::Kafkajs => {
                let mut node = script(installed("nodejs"), "node/driver.js");
                node.env("NODE_PATH", installed("node"));
                node
            }
        };
        if let Some(url) = self.sasl.as_ref().and_then(|sasl| sasl.token_url.as_ref()) {
            let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}");
            command.env("JDK_JAVA_OPTIONS", allowed);
        }
        self.config = self.native_config();
        Process::spawn(command.arg(json!(self).to_string()))
    }

    /// The Go and JavaScript drivers read the job's own fields instead.
    fn native_config(&self) -> Map<String, Value> {
        let own = self.config.clone().into_iter();
        let all = || self.common_settings().into_iter().chain(self.security_settings());
        let all =
            || all().filter(|it| !it.1.is_null()).map(|(name, value)| (name.to_owned(), value));
        match self.library {
            Client::Kafkajs => own.collect(),
            Client::FranzGo | Client::Sarama | Client::KafkaGo => {
                let text =
                    |value: Value| if value.is_string() { value } else { value.to_string().into() };
                own.map(|(name, value)| (name, text(value))).collect()
            }
            Client::Java | Client::Librdkafka => all().chain(own).collect(),
            Client::KafkaPython | Client::KafkaPython2 => {
                all().chain(own).map(|(name, it)| (name.replace('.', "_"), it)).collect()
            }
        }
    }

    fn common_settings(&self) -> Vec<(&'static str, Value)> {
        let servers = match self.library {
            Client::KafkaPython | Client::KafkaPython2 => self.bootstrap.split(',').collect(),
            _ => json!(self.bootstrap),
        };
        let mut settings =
            vec![("bootstrap.servers", servers), ("client.id", json!(self.client_id))];
        // That release refuses settings that it does not know, so it gets them only when they are on.
        let is_old = self.library == Client::KafkaPython2;
        // Its default of 2 s is too short for a busy machine.
        settings.extend(is_old.then(|| ("api.version.auto.timeout.ms", json!(30_000))));
        if self.produce {
            settings.extend([
                ("compression.type", json!(Some(&self.compression).filter(|it| *it != "none"))),
                ("enable.idempotence", json!(self.idempotent.filter(|on| *on || !is_old))),
                ("transactional.id", json!(self.transactional_id)),
            ]);
            return settings;
        }
        if self.share_group.is_some() {
            settings.push(("group.id", json!(self.share_group)));
            return settings;
        }
        // librdkafka's consumer needs a group's name even when it uses no group.
        let unused = (self.library == Client::Librdkafka).then_some("unused");
        let isolation = if self.read_committed { "read_committed" } else { "read_uncommitted" };
        settings.extend([
            ("group.id", json!(self.group.as_deref().or(unused))),
            ("enable.auto.commit", json!(self.group.is_some())),
            ("auto.offset.reset", json!("earliest")),
            ("isolation.level", json!((self.read_committed || !is_old).then_some(isolation))),
        ]);
        settings
    }

    fn security_settings(&self) -> Vec<(&'static str, Value)> {
        let protocol = match (&self.sasl, &self.tls) {
            (None, None) => "PLAINTEXT",
            (None, Some(_)) => "SSL",
            (Some(_), None) => "SASL_PLAINTEXT",
            (Some(_), Some(_)) => "SASL_SSL",
        };
        let mut settings = vec![("security.protocol", json!(protocol))];
        if let Some(Tls { ca, cert, key }) = &self.tls {
            let (ca, key) = (json!(ca), json!(key));
            settings.extend(match self.library {
                Client::Java => vec![
                    ("ssl.truststore.type", json!("PEM")),
                    ("ssl.truststore.location", ca),
                    ("ssl.keystore.type", json!(cert.as_ref().map(|_| "PEM"))),
                    ("ssl.keystore.location", key),
                ],
                _ => vec![
                    ("ssl.ca.location", ca),
                    ("ssl.certificate.location", json!(cert)),
                    ("ssl.key.location", key),
                ],
            });
        }
        if let Some(Sasl { mechanism, user, password, token_url: Some(url) }) = &self.sasl {
            let package = "org.apache.kafka.common.security.oauthbearer";
            settings.push(("sasl.mechanism", json!(mechanism)));
            settings.push(("sasl.oauthbearer.token.endpoint.url", json!(url)));
            settings.extend(match self.library {
                Client::Java => vec![
                    (
                        "sasl.jaas.config",
                        json!(format!("{package}.OAuthBearerLoginModule required;")),
                    ),
                    (
                        "sasl.login.callback.handler.class",
                        json!(format!("{package}.OAuthBearerLoginCallbackHandler")),
                    ),
                    ("sasl.oauthbearer.client.credentials.client.id", json!(user)),
                    ("sasl.oauthbearer.client.credentials.client.secret", json!(password)),
                    // The defaults are for tokens that last minutes.
                    ("sasl.login.refresh.min.period.seconds", json!(0)),
                    ("sasl.login.refresh.buffer.seconds", json!(0)),
                    ("sasl.login.refresh.window.factor", json!(0.5)),
                ],
                _ => vec![
                    ("sasl.oauthbearer.method", json!("oidc")),
                    ("sasl.oauthbearer.client.id", json!(user)),
                    ("sasl.oauthbearer.client.secret", json!(password)),
                ],
            });
        } else if let Some(Sasl { mechanism, user, password, .. }) = &self.sasl {
            let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
            let jaas = format!(
                "org.apache.kafka.common.security.{module}LoginModule required \
                 username={user:?} password={password:?};"
            );
            let (user, password) = (json!(user), json!(password));
            settings.push(("sasl.mechanism", json!(mechanism)));
            settings.extend(match self.library {
                Client::Java => vec![("sasl.jaas.config", json!(jaas))],
                _ => vec![("sasl.username", user), ("sasl.password", password)],
            });
        }
        settings
    }
}
