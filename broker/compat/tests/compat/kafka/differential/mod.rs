//! The same seeded requests, mistakes included, go to Tidegate and to Apache Kafka.

mod catalog;
mod groups;
mod records;
mod share;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;
use tidegate_compat::{Broker, Kafka, Server, Wire, eventually};
use tidegate_protocol::Request;
use tidegate_protocol::messages::FindCoordinatorRequest;

/// Errors that say only "not yet".
static TRANSIENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("NOT_LEADER_OR_FOLLOWER|LEADER_NOT_AVAILABLE|COORDINATOR_(LOAD|NOT)|NOT_COORDINATOR|CONCURRENT_TRANS|NOT_ENOUGH_REPLICAS").unwrap()
});

/// What may differ: wording, clocks, addresses, and the values of ids.
static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    let wording = r#"error_message: (None|Some\("([^"\\]|\\.)*"\))"#;
    let ids = r#"topic_id: [\w-]{22}|ProducerId\(\d+\)|-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"#;
    Regex::new(&format!(r"{wording}|{ids}|port: \d+|start_time_ms: Timestamp\(\d+\)")).unwrap()
});

/// One seed's requests to one broker.
struct Session {
    wire: Wire,
    /// For a script that needs more connections.
    address: String,
    random: Rng,
    /// Starts every name, so that seeds do not meet.
    prefix: String,
    /// Each request, and its reply.
    transcript: Vec<(String, String)>,
}

impl Session {
    fn new(server: &impl Server, seed: u64) -> Self {
        Self {
            wire: server.wire(),
            address: server.bootstrap(),
            random: Rng::with_seed(seed),
            prefix: format!("s{seed}-"),
            transcript: Vec::new(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Sends the request until its answer is final, and records nothing.
    fn settled<R: Request<Response: Debug> + Debug>(
        &mut self,
        version: i16,
        request: &R,
    ) -> R::Response {
        eventually(R::NAME, || {
            Some(self.wire.call_at(version, request))
                .filter(|reply| !TRANSIENT.is_match(&format!("{reply:?}")))
        })
    }

    /// Records what `view` makes of the reply.
    fn ask_viewing<R: Request<Response: Debug> + Debug, V: Debug>(
        &mut self,
        version: i16,
        request: &R,
        view: impl FnOnce(&R::Response) -> V,
    ) -> R::Response {
        let reply = self.settled(version, request);
        let seen = INCIDENTAL.replace_all(&format!("{:?}", view(&reply)), "_").into_owned();
        self.transcript.push((format!("v{version} {request:?}"), seen));
        reply
    }

    /// At any version from `oldest` to `newest`.
    fn ask<R: Request<Response: Debug> + Debug>(
        &mut self,
        (oldest, newest): (i16, i16),
        request: &R,
    ) -> R::Response
    where
        R::Response: Clone,
    {
        let version = self.random.i16(oldest..=newest);
        self.ask_viewing(version, request, Clone::clone)
    }
}

type Script = fn(&mut Session);

fn transcript(server: &impl Server, seed: u64, script: Script) -> Vec<(String, String)> {
    let mut session = Session::new(server, seed);
    for key_type in [0, 1] {
        session.settled(
            3,
            &FindCoordinatorRequest { key: "any".into(), key_type, ..Default::default() },
        );
    }
    script(&mut session);
    session.transcript
}

#[test]
fn replies_are_those_of_apache_kafka() {
    let settings = [
        "auto.create.topics.enable=false",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
    ];
    let for_kafka = [
        "group.consumer.assignment.interval.ms=0",
        "group.share.assignment.interval.ms=0",
        "group.share.min.record.lock.duration.ms=1000",
    ];
    let (kafka, tidegate) =
        (Kafka::start(&[&settings[..], &for_kafka].concat()), Broker::start(&settings));
    let scripts: [Script; 7] = [
        topics::script,
        records::script,
        groups::classic,
        groups::consumer,
        transactions::v1,
        transactions::v2,
        share::script,
    ];
    let rounds = std::env::var("TIDEGATE_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let mut differences = BTreeMap::new();
    for (seed, script) in (0..).zip(scripts.repeat(rounds)) {
        let (theirs, ours) =
            (transcript(&kafka, seed, script), transcript(&tidegate, seed, script));
        assert!(theirs.len() >= 40);
        for (step, ((request, theirs), (_, ours))) in
            theirs.iter().zip(&ours).enumerate().filter(|(_, (theirs, ours))| theirs.1 != ours.1)
        {
            // One example of each kind: the words that only one of the replies has.
            let words = |text: &str| {
                std::collections::BTreeSet::from_iter(
                    text.split(|letter: char| !letter.is_alphabetic() && letter != '_')
                        .map(str::to_owned),
                )
            };
            let kind =
                (request.split(' ').nth(1).map(str::to_owned), &words(theirs) ^ &words(ours));
            differences.entry(kind).or_insert_with(|| format!("seed {seed}, step {step}: {request}\n  Kafka:    {theirs}\n  Tidegate: {ours}\n"));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.into_values().collect::<String>());
    assert_eq!(share::stock_clients(&tidegate), share::stock_clients(&kafka));
}
