//! Share consumers of one partition. Like Java's at its defaults, each takes 500 records at a time
//! and accepts them with its next fetch.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tidegate_client::Connection;
use tidegate_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig,
};
use tidegate_protocol::messages::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use tidegate_protocol::messages::{
    FindCoordinatorRequest, IncrementalAlterConfigsRequest, ShareFetchRequest,
    ShareGroupHeartbeatRequest,
};
use tidegate_protocol::records::{Batches, Record, Records};
use tidegate_protocol::scram::secure_random;
use tidegate_protocol::{TopicId, Uuid};

use super::latency::PER_TICK;
use super::produce::Producer;
use super::{SETTLE_LIMIT, Target};

const GROUP_RESOURCE: i8 = 32;
const ACCEPT: i8 = 1;
const MAX_RECORDS: i32 = 500;
const MAX_WAIT_MS: i32 = 500;

pub struct QueueMember {
    connection: Connection,
    group: String,
    id: String,
    topic_id: TopicId,
    session_epoch: i32,
    held: Vec<AcknowledgementBatch>,
}

fn random_id() -> String {
    Uuid(u128::from_be_bytes(secure_random())).to_string()
}

impl Target {
    /// Makes a new group that starts at `start`. Its members have open sessions, and hold nothing.
    pub async fn join_queue(&self, consumers: usize, start: &str) -> Result<Vec<QueueMember>> {
        let (group, mut members) = (random_id(), Vec::new());
        let configs = vec![AlterableConfig {
            name: "share.auto.offset.reset".into(),
            config_operation: 0,
            value: Some(start.into()),
        }];
        let resources = vec![AlterConfigsResource {
            resource_type: GROUP_RESOURCE,
            resource_name: group.clone(),
            configs,
        }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let reply = self.connect().await?.call(&request).await?;
        ensure!(reply.responses[0].error_code.is_ok(), "cannot configure the group: {reply:?}");
        for _ in 0..consumers {
            members.push(QueueMember::join(self, &group).await?);
        }
        Ok(members)
    }

    /// Like [`Self::latency_p99`], for records that go to one of `members`.
    pub async fn queue_p99(
        &self,
        mut members: Vec<QueueMember>,
        length: Duration,
    ) -> Result<(usize, Duration)> {
        // The first fetch fixes where the group starts.
        members[0].fetch(MAX_RECORDS, MAX_WAIT_MS, |_| {}).await?;
        let mut producer = Producer::connect(self, 0).await?;
        let (ticks, started, mut delays) =
            (length.as_millis() as usize, Instant::now(), Vec::new());
        let note = |record: &Record<'_>| {
            let stamp =
                record.key.and_then(|key| key.try_into().ok()).map_or(0, u64::from_be_bytes);
            delays.push(started.elapsed() - Duration::from_nanos(stamp));
        };
        tokio::try_join!(
            self.produce_steadily(&mut producer, started, ticks),
            QueueMember::work(members, ticks * PER_TICK, note)
        )?;
        delays.sort();
        Ok((delays.len(), delays[delays.len() * 99 / 100]))
    }
}

impl QueueMember {
    async fn join(target: &Target, group: &str) -> Result<Self> {
        let (mut connection, id, started) = (target.connect().await?, random_id(), Instant::now());
        let mut heartbeat = ShareGroupHeartbeatRequest {
            group_id: group.into(),
            member_id: id.clone(),
            subscribed_topic_names: Some(vec![target.topic.clone()]),
            ..Default::default()
        };
        let topic_id = loop {
            connection
                .call_at(&FindCoordinatorRequest { key: group.into(), ..Default::default() }, 3)
                .await?;
            let reply = connection.call(&heartbeat).await?;
            if let Some(topic) = reply.assignment.iter().flat_map(|it| &it.topic_partitions).next()
            {
                break topic.topic_id;
            }
            ensure!(started.elapsed() < SETTLE_LIMIT, "no partition was assigned: {reply:?}");
            heartbeat.member_epoch = reply.member_epoch;
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        let mut member = Self {
            connection,
            group: group.into(),
            id,
            topic_id,
            session_epoch: 0,
            held: Vec::new(),
        };
        member.fetch(0, 0, |_| {}).await?;
        Ok(member)
    }

    /// Has `members` take and accept `total` records, each of them once.
    pub async fn work(
        members: Vec<Self>,
        total: usize,
        visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let (shared, started) = (&RefCell::new((0, visit)), Instant::now());
        let working = members.into_iter().map(async |mut member| {
            while shared.borrow().0 < total {
                ensure!(started.elapsed() < SETTLE_LIMIT * 10, "the queue has stalled");
                let count = |record: &Record<'_>| {
                    let (taken, visit) = &mut *shared.borrow_mut();
                    *taken += 1;
                    visit(record);
                };
                member.fetch(MAX_RECORDS, MAX_WAIT_MS, count).await?;
            }
            member.fetch(0, 0, |_| {}).await
        });
        try_join_all(working).await?;
        let taken = shared.borrow().0;
        ensure!(taken == total, "{taken} records were delivered, and not {total}");
        Ok(())
    }

    /// Accepts what it holds, and takes more.
    async fn fetch(
        &mut self,
        max_records: i32,
        max_wait_ms: i32,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let acknowledgement_batches = std::mem::take(&mut self.held);
        let partitions = vec![AcknowledgePartition { partition_index: 0, acknowledgement_batches }];
        let request = ShareFetchRequest {
            group_id: Some(self.group.clone()),
            member_id: Some(self.id.clone()),
            share_session_epoch: self.session_epoch,
            max_wait_ms,
            min_bytes: 1,
            max_bytes: 50 << 20,
            max_records,
            batch_size: max_records,
            topics: vec![AcknowledgeTopic { topic_id: self.topic_id, partitions }],
            ..Default::default()
        };
        let reply = self.connection.call(&request).await?;
        ensure!(reply.error_code.is_ok(), "the share fetch failed: {}", reply.error_code);
        self.session_epoch += 1;
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let errors = [data.error_code, data.acknowledge_error_code];
            ensure!(errors.iter().all(|code| code.is_ok()), "the share fetch failed: {errors:?}");
            let ranges = &data.acquired_records;
            for batch in Batches::new(&data.records.into_bytes()) {
                let batch = batch?;
                for record in Records::new(batch.payload()).flatten() {
                    let offset = record.offset(&batch.header);
                    if ranges.iter().any(|it| (it.first_offset..=it.last_offset).contains(&offset))
                    {
                        visit(&record);
                    }
                }
            }
            self.held.extend(ranges.iter().map(|it| AcknowledgementBatch {
                first_offset: it.first_offset,
                last_offset: it.last_offset,
                acknowledge_types: vec![ACCEPT],
            }));
        }
        Ok(())
    }
}
