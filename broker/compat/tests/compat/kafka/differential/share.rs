//! Requests about share groups: deliveries, acknowledgements, sessions, offsets and configs.

use std::collections::BTreeSet;

use tidegate_compat::{
    Ack, Client, Job, Record, Server, ShareMember, Wire, acquired, eventually, wait_until,
};
use tidegate_protocol::messages::{
    alter_share_group_offsets as alter, delete_share_group_offsets as delete,
    describe_share_group_offsets as describe, incremental_alter_configs as configs, *,
};
use tidegate_protocol::records::Compression;
use tidegate_protocol::{ErrorCode, Offset};

use super::Session;
use crate::kafka::numbered;

const GROUP: i8 = 32;
const RECORDS: i64 = 30;

impl Session {
    fn note(&mut self, what: &str, seen: impl std::fmt::Debug) {
        self.transcript.push((format!("v2 {what}"), format!("{seen:?}")));
    }

    fn configure(&mut self, name: &str, value: &str) {
        let configs = vec![configs::AlterableConfig {
            name: name.into(),
            config_operation: 0,
            value: Some(value.into()),
        }];
        let resources = vec![configs::AlterConfigsResource {
            resource_type: GROUP,
            resource_name: self.name("g"),
            configs,
        }];
        self.ask((0, 1), &IncrementalAlterConfigsRequest { resources, validate_only: false });
    }

    fn describe_configs(&mut self, keys: &[&str]) -> Vec<String> {
        let resources = vec![describe_configs::DescribeConfigsResource {
            resource_type: GROUP,
            resource_name: self.name("g"),
            configuration_keys: Some(keys.iter().map(|&key| key.into()).collect()),
        }];
        let reply = self.settled(4, &DescribeConfigsRequest { resources, ..Default::default() });
        let described = reply.results[0].configs.iter();
        let described =
            described.map(|it| format!("{}={:?} from {}", it.name, it.value, it.config_source));
        described.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The start offset and the lag.
    fn share_offsets(&mut self, topic: &str) -> (ErrorCode, Offset, i64) {
        let topics =
            Some(vec![describe::RequestTopic { topic_name: topic.into(), partitions: vec![0] }]);
        let groups = vec![describe::RequestGroup { group_id: self.name("g"), topics }];
        let reply = self.settled(1, &DescribeShareGroupOffsetsRequest { groups });
        let partition = &reply.groups[0].topics[0].partitions[0];
        (partition.error_code, partition.start_offset, partition.lag)
    }

    /// Resets and deletes offsets, and deletes the group.
    fn administer(&mut self, topic: &str) {
        let (group_id, names) = (self.name("g"), [topic, "missing"].map(str::to_owned));
        let partitions =
            vec![alter::RequestPartition { partition_index: 0, start_offset: Offset(7) }];
        let topics = vec![alter::RequestTopic { topic_name: topic.into(), partitions }];
        self.ask((0, 0), &AlterShareGroupOffsetsRequest { group_id: group_id.clone(), topics });
        let start = self.share_offsets(topic).1;
        self.note("DescribeShareGroupOffsets", start == Offset(7));
        for topic_name in names {
            let topics = vec![delete::RequestTopic { topic_name }];
            self.ask(
                (0, 0),
                &DeleteShareGroupOffsetsRequest { group_id: group_id.clone(), topics },
            );
        }
        self.ask((0, 2), &DeleteGroupsRequest { groups_names: vec![group_id.clone()] });
        let request = ShareGroupDescribeRequest { group_ids: vec![group_id], ..Default::default() };
        self.ask_viewing(1, &request, |reply| {
            let group = &reply.groups[0];
            let members = group.members.iter().map(|it| &it.subscribed_topic_names);
            format!("{:?}", (group.error_code, &group.group_state, members.collect::<Vec<_>>()))
        });
    }

    /// Fetches until it gets something, because Kafka may answer before it has looked.
    fn take(&mut self, member: &mut ShareMember, max_records: i32) -> Vec<i64> {
        let records = eventually("records", || {
            let request =
                ShareFetchRequest { max_wait_ms: 500, ..member.fetch_request(max_records) };
            let reply = member.wire.call(&request);
            Some(acquired(reply.responses.first()?.partitions.first()?)).filter(|it| !it.is_empty())
        });
        let seen: Vec<_> = records.iter().map(|(it, count)| (it.offset.unwrap(), *count)).collect();
        self.note("ShareFetch", &seen);
        seen.into_iter().map(|(offset, _)| offset).collect()
    }

    fn make_a_mistake(&mut self, member: &mut ShareMember, held: i64) {
        let mut request = member.acknowledge_request(vec![Ack::Accept.of(held..=held)]);
        let batches = &mut request.topics[0].partitions[0].acknowledgement_batches;
        let mistake = self.random.u8(..8);
        match mistake {
            0 => batches.push(batches[0].clone()),
            1 => batches[0].last_offset = Offset(held - 1),
            2 => batches[0].acknowledge_types = vec![9],
            3 => batches[0].acknowledge_types = vec![1, 1],
            4 => batches[0].acknowledge_types = vec![Ack::Renew as i8],
            5 => request.share_session_epoch += 5,
            6 => request.share_session_epoch = 0,
            _ => request.member_id = Some("bm8tc3VjaC1tZW1iZXItaQ".into()),
        }
        let reply = member.wire.call(&request);
        member.session_epoch -= i32::from(!reply.error_code.is_ok());
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let errors: Vec<_> = partitions.map(|partition| partition.error_code).collect();
        self.note(&format!("ShareAcknowledge with mistake {mistake}"), (reply.error_code, errors));
    }
}

pub fn script(session: &mut Session) {
    let (topic, group) = (session.create("t", 1, &[]), session.name("g"));
    session.configure("share.auto.offset.reset", "sometime");
    session.configure("share.no.such.config", "1");
    session.configure("share.delivery.count.limit", "1");
    session.configure("share.delivery.count.limit", "2");
    session.configure("share.auto.offset.reset", "earliest");
    let keys =
        ["share.auto.offset.reset", "share.isolation.level", "share.record.lock.duration.ms"];
    let described = eventually("the configs", || {
        Some(session.describe_configs(&keys)).filter(|all| all[0].contains("earliest"))
    });
    session.note("DescribeConfigs", described);
    wait_until("a leader", || session.wire.fetch(&topic, 0, 0).error_code.is_ok());
    for number in 0..RECORDS as usize {
        session.wire.append(&topic, Compression::None, &numbered([number]));
    }

    let mut members =
        [(); 2].map(|()| ShareMember::new(Wire::connect(&session.address), &group, &topic));
    for member in &mut members {
        let mut epoch = 0;
        let assigned = eventually("an assignment", || {
            let reply = member.heartbeat(epoch);
            epoch = reply.member_epoch;
            Some(reply.assignment?.topic_partitions.pop()?.partitions)
        });
        session.note("ShareGroupHeartbeat", (assigned, member.heartbeat(epoch + 9).error_code));
    }
    // Each turn takes one record, since the two brokers may cut a longer delivery differently.
    for turn in 0..24 {
        let [member, other] = members.get_disjoint_mut([turn % 2, 1 - turn % 2]).unwrap();
        let held = session.take(member, 1)[0];
        match session.random.u8(..4) {
            0 if turn > 0 => session.note(
                "ShareAcknowledge by another",
                other.try_acknowledge(Ack::Accept, held..=held),
            ),
            1 => session
                .note("ShareAcknowledge to renew", member.try_acknowledge(Ack::Renew, held..=held)),
            _ => session.make_a_mistake(member, held),
        }
        let ack = session.pick(&[Ack::Accept, Ack::Release, Ack::Release, Ack::Reject]);
        session
            .note(&format!("ShareAcknowledge {ack:?}"), member.try_acknowledge(ack, held..=held));
    }
    let lag = session.share_offsets(&topic).2;
    session.note("DescribeShareGroupOffsets", lag);
    session.administer(&topic);
    members.into_iter().for_each(ShareMember::leave);
    session.administer(&topic);
    transactions_and_locks(session);
}

/// At each isolation level, takes an aborted and a committed record, and lets a lock expire.
fn transactions_and_locks(session: &mut Session) {
    let topic = session.create("transactions", 1, &[]);
    let job = Job::new(Client::FranzGo, &session.address, &topic);
    let mut producer = job.transactional(&session.name("id")).producer();
    for ending in ["abort", "commit"] {
        producer.transaction("begin");
        producer.send([Record::new(ending)]);
        producer.flush();
        producer.transaction(ending);
    }
    producer.finish();
    for (level, visible) in [("read_uncommitted", 2), ("read_committed", 1)] {
        session.prefix += level;
        session.configure("share.auto.offset.reset", "earliest");
        session.configure("share.record.lock.duration.ms", "2000");
        session.configure("share.isolation.level", level);
        wait_until("the configs", || {
            !session.describe_configs(&["share.isolation.level"])[0].ends_with("from 5")
        });
        let mut member =
            ShareMember::join(Wire::connect(&session.address), &session.name("g"), &topic);
        let mut deliveries = BTreeSet::new();
        wait_until("each record to come twice", || {
            let request = ShareFetchRequest { max_wait_ms: 500, ..member.fetch_request(9) };
            let reply = member.wire.call(&request);
            let records = reply.responses.iter().flat_map(|it| &it.partitions).flat_map(acquired);
            deliveries.extend(records.map(|(record, count)| (record.offset, count)));
            deliveries.len() >= 2 * visible
        });
        session.note("ShareFetch after locks expire", deliveries);
        member.leave();
    }
}

/// What each stock client gets when it accepts one record, rejects one and keeps releasing one.
pub fn stock_clients(server: &impl Server) -> Vec<Vec<String>> {
    let mut session = Session::new(server, u64::MAX);
    let topic = session.create("jobs", 1, &[]);
    wait_until("a leader", || session.wire.fetch(&topic, 0, 0).error_code.is_ok());
    let jobs = ["accept", "reject", "release"].map(|it| Record::new(it).key(it));
    session.wire.append(&topic, Compression::None, &jobs);
    let running = [Client::Java, Client::Librdkafka, Client::FranzGo].map(|client| {
        session.prefix = format!("{client:?}");
        session.configure("share.delivery.count.limit", "3");
        session.configure("share.auto.offset.reset", "earliest");
        wait_until("the configs", || {
            session.describe_configs(&["share.auto.offset.reset"])[0].contains("earliest")
        });
        let job = server.client(client, &topic).share_group(&session.name("g"));
        job.set("share.acknowledgement.mode", "explicit").consumer()
    });
    let finished = running.map(|mut consumer| [consumer.take(5), consumer.close()].concat());
    finished.iter().map(|records| crate::queues::deliveries(records)).collect()
}
