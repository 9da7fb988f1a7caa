//! A share consumer that works through faults, and the check of what it was told.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_compat::{
    Broker, Client, Consumer, Event, Job, Record, Server, eventually, wait_until,
};

use super::{REPLICATED, await_whole, calm_cluster, placement};

pub const GROUP: &str = "workers";

/// Lets the group start at the beginning, and gives it so many deliveries that faults use up none.
/// Its locks outlast any fault. If one ran out while its record was on the way, Java's client could
/// hold two deliveries at once, and hand out the second after the first is confirmed.
pub fn configure(broker: &Broker) {
    broker.admin(&[&format!(
        "group alter {GROUP} --config share.auto.offset.reset=earliest \
         --config share.isolation.level=read_committed --config share.delivery.count.limit=25 \
         --config share.record.lock.duration.ms=25000 --config share.heartbeat.interval.ms=500 \
         --config errors.deadletterqueue.topic.name=dlq.work"
    )]);
}

pub struct Worker {
    consumer: Consumer,
    /// The number in each record that was delivered, by its partition and offset.
    delivered: BTreeMap<(i32, i64), usize>,
    confirmed: BTreeSet<(i32, i64)>,
}

impl Worker {
    pub fn start(job: Job) -> Self {
        let job = job.share_group(GROUP).set("share.acknowledgement.mode", "explicit");
        let consumer = job.short_back_offs().consumer();
        Self { consumer, delivered: BTreeMap::new(), confirmed: BTreeSet::new() }
    }

    fn note(&mut self, event: Event) {
        if let Event::Confirmed(places) = event {
            self.confirmed.extend(places);
        } else if let Some(record) = event.into_record() {
            let place = (record.partition.unwrap(), record.offset.unwrap());
            assert!(!self.confirmed.contains(&place), "{place:?} was confirmed, and came again");
            self.delivered.insert(place, record.text().parse().unwrap());
        }
    }

    fn await_deliveries(&mut self, count: usize) {
        while self.delivered.len() < count {
            let event = self.consumer.next_event();
            self.note(event);
        }
    }

    /// Waits until the group is done, and checks that it got exactly the records with these numbers.
    pub fn finish(mut self, broker: &Broker, numbers: &BTreeSet<usize>) {
        self.await_deliveries(numbers.len());
        wait_until("the queue to be done", || {
            let described = broker.cli(&format!("group describe {GROUP} -o json")).stdout;
            let group: serde_json::Value = serde_json::from_str(&described).unwrap_or_default();
            group["offsets"].as_array().is_some_and(|all| all.iter().all(|it| it["lag"] == 0))
        });
        for line in self.consumer.process.finish().succeeds().lines() {
            self.note(serde_json::from_str(line).unwrap());
        }
        assert_eq!(&self.delivered.values().copied().collect::<BTreeSet<_>>(), numbers);
        println!("{GROUP}: {} records, {} confirmed", numbers.len(), self.confirmed.len());
    }
}

#[test]
fn a_queue_goes_on_when_its_leader_and_its_coordinator_are_killed() {
    let mut cluster =
        calm_cluster(&[&REPLICATED[..], &["offsets.topic.num.partitions=1"]].concat());
    await_whole(&cluster[0], 3);
    cluster[0].admin(&["topic create work"]);
    configure(&cluster[0]);
    let mut worker = Worker::start(cluster.client(Client::Java, "work"));
    let mut producer =
        cluster.client(Client::Librdkafka, "work").idempotent(true).short_back_offs().producer();
    let job = |number: usize| {
        Record::new(number).key(if number.is_multiple_of(10) { "reject" } else { "" })
    };
    let mut sent = 0;
    for victim_leads in ["work", "__consumer_offsets", "dlq.work"] {
        producer.send((sent..sent + 1000).map(job));
        worker.await_deliveries(sent + 500);
        wait_until("the topic", || cluster[0].cli("topic list").stdout.contains("dlq.work"));
        let victim = eventually("a leader", || {
            usize::try_from(placement(&cluster[0], victim_leads).leader_id.0 - 1).ok()
        });
        producer.send((sent + 1000..sent + 2000).map(job));
        cluster[victim].kill();
        sent += 2000;
        worker.await_deliveries(sent);
        cluster[victim].restart();
        await_whole(&cluster[victim], 3);
    }
    assert!(producer.finish().iter().all(Result::is_ok));
    worker.finish(&cluster[0], &(0..sent).collect());
    assert_eq!(super::numbers_in(&cluster[0], "dlq.work"), Vec::from_iter((0..sent).step_by(10)));
}
