//! The transaction coordinator.

use std::collections::BTreeMap;

use tidegate_coordinator::transaction::*;
use tidegate_protocol::messages::ListTransactionsRequest;
use tidegate_protocol::records::TransactionOutcome::{self, Abort, Commit};
use tidegate_protocol::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, TopicPartition};

use crate::harness::{Entry, entries_of};

const ID: &str = "tx";
const TIMEOUT_MS: i32 = 1_000;
const CONFIG: TransactionConfig =
    TransactionConfig { max_timeout_ms: 5_000, id_expiration_ms: 100_000 };

struct Broker {
    coordinator: TransactionCoordinator,
    log: Vec<Entry>,
    markers: Vec<Markers>,
    now: Timestamp,
    next_id: i64,
}

impl Broker {
    fn new() -> Self {
        Self {
            coordinator: TransactionCoordinator::new(CONFIG),
            log: Vec::new(),
            markers: Vec::new(),
            now: Timestamp(0),
            next_id: 0,
        }
    }

    fn run<T>(&mut self, operation: impl FnOnce(&mut TransactionCoordinator, Timestamp) -> T) -> T {
        self.next_id += 1;
        self.coordinator.supply_producer_id(ProducerId(self.next_id));
        let outcome = operation(&mut self.coordinator, self.now);
        self.log.extend(
            self.coordinator
                .pending_records()
                .take_batches(self.now)
                .iter()
                .flat_map(|batch| entries_of(batch, None)),
        );
        self.markers.extend(self.coordinator.take_markers());
        outcome
    }

    fn reload(&mut self) {
        (self.coordinator, self.markers) = (TransactionCoordinator::new(CONFIG), Vec::new());
        for entry in &self.log {
            let Entry::Record { record, .. } = entry else { continue };
            self.coordinator.replay(record).unwrap();
        }
        self.run(|coordinator, _| coordinator.finish_loading());
    }

    fn wait(&mut self, ms: i32) {
        self.now = self.now.plus_ms(ms.into());
        self.run(|coordinator, now| coordinator.tick(now));
    }

    fn write_markers(&mut self) -> Option<Markers> {
        let markers = self.markers.pop()?;
        self.run(|coordinator, now| coordinator.complete(&markers, now));
        Some(markers)
    }

    fn init(&mut self, current: Option<Producer>) -> Result<Producer, ErrorCode> {
        self.run(|coordinator, now| coordinator.init_producer(ID, TIMEOUT_MS, current, now))
    }

    /// Uses up the producer's epochs, and returns it in its last one.
    fn exhaust_epochs(&mut self) -> Producer {
        let mut last = self.init(None).unwrap();
        while last.epoch.0 < i16::MAX - 1 {
            last = self.init(None).unwrap();
        }
        self.log.drain(..self.log.len() - 1);
        last
    }

    fn add(
        &mut self,
        producer: Producer,
        partition: i32,
        protocol: Protocol,
    ) -> Result<(), ErrorCode> {
        self.run(|coordinator, now| {
            coordinator.add_partitions(
                ID,
                producer,
                &[TopicPartition::new("t", partition)],
                protocol,
                now,
            )
        })
    }

    fn end(
        &mut self,
        producer: Producer,
        outcome: TransactionOutcome,
        protocol: Protocol,
    ) -> Result<Producer, ErrorCode> {
        self.run(|coordinator, now| coordinator.end(ID, producer, outcome, protocol, now))
    }
}

#[test]
fn a_commit_survives_a_failover_and_can_be_repeated() {
    for protocol in [Protocol::V1, Protocol::V2] {
        let mut broker = Broker::new();
        let producer = broker.init(None).unwrap();
        assert_eq!(broker.end(producer, Commit, protocol), Err(ErrorCode::INVALID_TXN_STATE));
        broker.add(producer, 0, protocol).unwrap();
        let verified = [0, 1].map(|index| {
            broker.coordinator.verify_partition(ID, producer, &TopicPartition::new("t", index))
        });
        assert_eq!(verified, [Ok(()), Err(ErrorCode::TRANSACTION_ABORTABLE)]);
        let next = broker.end(producer, Commit, protocol).unwrap();
        assert_eq!(next.epoch.0, i16::from(protocol == Protocol::V2));
        assert_eq!(broker.add(next, 0, protocol), Err(ErrorCode::CONCURRENT_TRANSACTIONS));

        broker.reload();
        let markers = broker.write_markers().unwrap();
        assert_eq!(
            (markers.producer, markers.outcome, markers.partitions),
            (next, Commit, vec![TopicPartition::new("t", 0)])
        );
        assert_eq!(
            [Commit, Abort].map(|outcome| broker.end(producer, outcome, protocol)),
            [Ok(next), Err(ErrorCode::INVALID_TXN_STATE)]
        );
    }
}

#[test]
fn a_delayed_end_cannot_reach_the_next_transaction() {
    let mut broker = Broker::new();
    let first = broker.init(None).unwrap();
    let second = broker.end(first, Abort, Protocol::V2).unwrap();
    broker.write_markers();
    broker.add(second, 0, Protocol::V2).unwrap();
    assert_eq!(broker.end(first, Abort, Protocol::V2), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(broker.coordinator.describe(ID).unwrap().transaction_state, "Ongoing");
}

#[test]
fn a_new_producer_fences_the_old_but_a_timeout_lets_it_go_on() {
    let mut broker = Broker::new();
    let old = broker.init(None).unwrap();
    broker.add(old, 0, Protocol::V1).unwrap();
    broker.wait(TIMEOUT_MS - 1);
    assert!(broker.markers.is_empty());
    broker.wait(1);
    assert_eq!(
        broker.write_markers().map(|markers| (markers.outcome, markers.producer.epoch)),
        Some((Abort, ProducerEpoch(1)))
    );
    assert_eq!(
        [Protocol::V1, Protocol::V2].map(|protocol| broker.end(old, Commit, protocol)),
        [Err(ErrorCode::PRODUCER_FENCED); 2]
    );
    let resumed = broker.init(Some(old)).unwrap();
    broker.reload();
    assert_eq!(broker.init(Some(old)), Ok(resumed), "a retry gets the same answer");

    broker.add(resumed, 0, Protocol::V1).unwrap();
    assert_eq!(broker.init(None), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    broker.write_markers();
    assert_eq!(broker.init(Some(resumed)), Err(ErrorCode::PRODUCER_FENCED));
    assert!(broker.init(None).unwrap().epoch > resumed.epoch);
}

#[test]
fn a_producer_gets_a_new_id_when_its_epochs_run_out() {
    let mut broker = Broker::new();
    let last = broker.exhaust_epochs();
    let exhausted = broker.log.clone();
    broker.add(last, 0, Protocol::V2).unwrap();
    let next = broker.end(last, Commit, Protocol::V2).unwrap();
    assert!(next.id != last.id && next.epoch.0 == 0);
    assert_eq!(broker.add(next, 0, Protocol::V2), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    broker.reload();
    assert_eq!(
        broker.write_markers().unwrap().producer,
        Producer { id: last.id, epoch: ProducerEpoch(i16::MAX) }
    );
    assert_eq!(
        (broker.end(last, Commit, Protocol::V2), broker.add(next, 0, Protocol::V2)),
        (Ok(next), Ok(()))
    );

    broker.log = exhausted;
    broker.reload();
    let next = broker.init(Some(last)).unwrap();
    assert!(next.id != last.id && broker.init(Some(last)) == Ok(next));
}

#[test]
fn a_producer_that_times_out_in_its_last_epoch_goes_on_with_a_new_id() {
    let mut broker = Broker::new();
    let last = broker.exhaust_epochs();
    broker.add(last, 0, Protocol::V2).unwrap();
    broker.wait(TIMEOUT_MS);
    assert_eq!(broker.end(last, Abort, Protocol::V2), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    broker.write_markers().unwrap();
    let aborted = broker.log.clone();
    assert_eq!(broker.end(last, Commit, Protocol::V2), Err(ErrorCode::PRODUCER_FENCED));
    let next = broker.end(last, Abort, Protocol::V2).unwrap();
    assert!(next.id != last.id && next.epoch.0 == 0, "{next:?}");
    broker.reload();
    assert_eq!(broker.end(last, Abort, Protocol::V2), Ok(next), "a retry gets the same answer");
    assert_eq!(broker.add(next, 0, Protocol::V2), Ok(()));

    broker.log = aborted;
    broker.reload();
    let next = broker.init(Some(last)).unwrap();
    assert!(next.id != last.id && broker.add(next, 0, Protocol::V2).is_ok());
}

#[test]
fn ids_are_checked_listed_and_expired() {
    let mut broker = Broker::new();
    for (id, timeout_ms, error) in
        [("", 1, ErrorCode::INVALID_REQUEST), (ID, 5_001, ErrorCode::INVALID_TRANSACTION_TIMEOUT)]
    {
        assert_eq!(
            broker.run(|coordinator, now| coordinator.init_producer(id, timeout_ms, None, now)),
            Err(error)
        );
    }
    let producer = broker.init(None).unwrap();
    for (state, pattern, listed, unknown) in
        [("Empty", "t.", 1, 0), ("Empty", "t", 0, 0), ("Ongoing", "", 0, 0), ("Odd", "", 0, 1)]
    {
        let request = ListTransactionsRequest {
            state_filters: vec![state.into()],
            transactional_id_pattern: Some(pattern.into()),
            ..Default::default()
        };
        let filter = TransactionFilter::new(&request).unwrap();
        assert_eq!(
            (broker.coordinator.list(&filter, broker.now).len(), filter.unknown_states().len()),
            (listed, unknown)
        );
    }
    broker.wait(CONFIG.id_expiration_ms);
    broker.reload();
    assert_eq!(broker.coordinator.describe(ID), Err(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND));
    assert_eq!(broker.add(producer, 0, Protocol::V1), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

/// A client, with the number of the transaction that it is writing.
#[derive(Clone, Copy)]
struct Client {
    producer: Producer,
    number: u32,
    /// The outcome that the client asked for. After asking, it only repeats that request.
    ending: Option<TransactionOutcome>,
}

/// Old and new incarnations of one producer act in any order, through timeouts, lost replies and
/// failovers. Every write must get a marker, the same for a whole transaction, and a commit only if
/// its client asked for one. An outcome that a client was told is final.
#[test]
fn every_transaction_is_atomic() {
    // After the random steps, whatever is still open times out and gets its markers.
    const TIMEOUT_STEP: u8 = 128;
    const MARKERS_STEP: u8 = TIMEOUT_STEP + 1;
    let mut commits = 0;
    for seed in 0..400 {
        let (mut broker, mut random) = (Broker::new(), fastrand::Rng::with_seed(seed));
        let protocol = if seed % 2 == 0 { Protocol::V1 } else { Protocol::V2 };
        let (mut clients, mut unmarked) = (Vec::<Client>::new(), Vec::<(i32, u32)>::new());
        let (mut asked, mut outcomes) = (BTreeMap::new(), BTreeMap::new());
        for step in 0..=MARKERS_STEP {
            let index = clients.len().saturating_sub(1 + usize::from(random.u8(..4) == 0));
            let action = if step < TIMEOUT_STEP { random.u8(..24) } else { step };
            match (action, clients.get_mut(index)) {
                (0, _) | (_, None) => clients.extend(broker.init(None).map(|producer| Client {
                    producer,
                    number: step.into(),
                    ending: None,
                })),
                (1, _) => broker.reload(),
                (2, _) => broker.wait(TIMEOUT_MS / 2),
                (TIMEOUT_STEP, _) => broker.wait(TIMEOUT_MS),
                (3..9 | MARKERS_STEP, _) => {
                    let Some(markers) = broker.write_markers() else { continue };
                    for (_, number) in unmarked.extract_if(.., |write| {
                        markers.partitions.iter().any(|marked| marked.partition == write.0)
                    }) {
                        assert_eq!(
                            *outcomes.entry(number).or_insert(markers.outcome),
                            markers.outcome,
                            "seed {seed}"
                        );
                        assert!(
                            markers.outcome == Abort || asked.get(&number) == Some(&Commit),
                            "seed {seed}"
                        );
                        commits += usize::from(markers.outcome == Commit);
                    }
                }
                (9..17, Some(client)) if client.ending.is_none() => {
                    let partition = random.i32(0..3);
                    unmarked.extend(
                        broker
                            .add(client.producer, partition, protocol)
                            .map(|()| (partition, client.number)),
                    );
                }
                (_, Some(client))
                    if outcomes.contains_key(&client.number)
                        || unmarked.iter().any(|write| write.1 == client.number) =>
                {
                    let outcome =
                        *client.ending.get_or_insert(if random.bool() { Commit } else { Abort });
                    asked.insert(client.number, outcome);
                    if let Some(producer) = broker
                        .end(client.producer, outcome, protocol)
                        .ok()
                        .filter(|_| random.u8(..4) > 0)
                    {
                        assert_eq!(
                            *outcomes.entry(client.number).or_insert(outcome),
                            outcome,
                            "seed {seed}"
                        );
                        *client = Client { producer, number: step.into(), ending: None };
                    }
                }
                _ => {}
            }
        }
        assert_eq!(unmarked, [], "seed {seed}");
    }
    assert!(commits > 400, "{commits}");
}
