//! The group coordinator's state machine, with the JoinGroup and SyncGroup requests that wait on
//! it.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_cluster::TransactionGuard;
use tidegate_coordinator::group::{
    Context, GroupConfig, GroupCoordinator, GroupOverrides, PreparedCommit, Reply, Ticket,
    TopicInfo, Topics,
};
use tidegate_coordinator::{LoadError, PendingRecords, Record};
use tidegate_metadata::OFFSETS_TOPIC;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::messages::offset_commit::OffsetCommitResponseTopic;
use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{ErrorCode, Offset, Timestamp, TopicId};
use tokio::sync::oneshot;

use crate::coordinators::loaded::{
    CoordinatorContext, LoadedCoordinator, Machine, coordinator_error,
};

pub(super) struct GroupMachine {
    pub coordinator: GroupCoordinator,
    config: GroupConfig,
    waiting: HashMap<Ticket, oneshot::Sender<(Reply, Offset)>>,
    tickets: u64,
}

impl Topics for CoordinatorContext<'_> {
    fn revision(&self) -> u64 {
        self.image.revision
    }

    fn named(&self, name: &str) -> Option<TopicInfo> {
        Some(TopicInfo {
            id: self.image.id_of(name)?,
            partition_count: self.image.topic_behind(name)?.partition_count(),
        })
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.image.names.get(&id).map(|name| &**name)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.image.topics.keys().chain(self.image.views.keys()).map(|name| &**name))
    }
}

impl GroupOverrides for CoordinatorContext<'_> {
    fn apply(&self, group_id: &str, mut config: GroupConfig) -> GroupConfig {
        let Some(own) = self.image.group_configs.get(group_id) else { return config };
        for (name, value) in [
            ("consumer.session.timeout.ms", &mut config.consumer_session_timeout_ms),
            ("consumer.heartbeat.interval.ms", &mut config.consumer_heartbeat_interval_ms),
            ("share.session.timeout.ms", &mut config.share_session_timeout_ms),
            ("share.heartbeat.interval.ms", &mut config.share_heartbeat_interval_ms),
        ] {
            *value = own.get(name).and_then(|text| text.trim().parse().ok()).unwrap_or(*value);
        }
        config
    }
}

impl GroupMachine {
    pub fn new(config: &BrokerConfig) -> Self {
        let config = GroupConfig {
            initial_rebalance_delay_ms: config.group_initial_rebalance_delay_ms,
            min_session_timeout_ms: config.group_min_session_timeout_ms,
            max_session_timeout_ms: config.group_max_session_timeout_ms,
            max_size: config.group_max_size as usize,
            max_batch_bytes: config.offsets_topic_segment_bytes as usize,
            consumer_session_timeout_ms: config.consumer_session_timeout_ms,
            consumer_heartbeat_interval_ms: config.consumer_heartbeat_interval_ms,
            share_session_timeout_ms: config.share_session_timeout_ms,
            share_heartbeat_interval_ms: config.share_heartbeat_interval_ms,
            share_max_size: config.share_max_size as usize,
            offset_metadata_max_bytes: config.offset_metadata_max_bytes as usize,
            offsets_retention_ms: i64::from(config.offsets_retention_minutes) * 60_000,
            offsets_retention_check_interval_ms: config.offsets_retention_check_interval_ms,
        };
        Self {
            coordinator: GroupCoordinator::new(fastrand::u64(..)),
            config,
            waiting: HashMap::new(),
            tickets: 0,
        }
    }

    pub fn with<T>(
        &mut self,
        context: &CoordinatorContext<'_>,
        operation: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> T,
    ) -> T {
        self.config.max_batch_bytes = context.max_batch_bytes;
        operation(
            &mut self.coordinator,
            &Context {
                now: context.now,
                config: &self.config,
                overrides: context,
                topics: context,
            },
        )
    }
}

impl Machine for GroupMachine {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn replay(&mut self, batch: &BatchHeader, record: &Record) -> Result<(), LoadError> {
        self.coordinator.replay(record, batch.is_transactional().then_some(batch.producer_id))
    }

    fn replay_marker(&mut self, marker: Marker) {
        self.coordinator.end_transaction(marker.producer_id, marker.outcome);
    }

    fn finish_loading(&mut self, context: &CoordinatorContext<'_>) {
        self.with(context, GroupCoordinator::finish_loading);
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.coordinator.next_deadline()
    }

    fn tick(&mut self, context: &CoordinatorContext<'_>) {
        self.with(context, GroupCoordinator::tick);
    }

    fn pending_records(&mut self) -> &mut PendingRecords {
        self.coordinator.pending_records()
    }

    fn dispatch(&mut self, _: &Arc<LoadedCoordinator<Self>>, written: Offset) {
        for (ticket, reply) in self.coordinator.take_replies() {
            if let Some(waiter) = self.waiting.remove(&ticket) {
                // The client may have hung up.
                let _ = waiter.send((reply, written));
            }
        }
    }
}

impl LoadedCoordinator<GroupMachine> {
    /// Runs an operation, and returns once everything that it read or wrote is committed.
    pub async fn update<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.apply_and_wait(|locked| locked.machine.with(&locked.context, operation)).await
    }

    /// Like [`Self::update`], for an operation that changes nothing. It also works on a read-only
    /// coordinator.
    pub async fn inspect<T>(
        &self,
        read: impl FnOnce(&GroupCoordinator, &Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.read(|groups, context| {
            read(
                &groups.coordinator,
                &Context {
                    now: context.now,
                    config: &groups.config,
                    overrides: context,
                    topics: context,
                },
            )
        })
        .await
    }

    /// Runs an operation whose reply may have to wait, for at most the group's rebalance timeout.
    pub async fn await_reply(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut GroupCoordinator, Ticket, &Context<'_>),
    ) -> Result<Reply, ErrorCode> {
        let (sender, receiver) = oneshot::channel();
        self.apply(|locked| {
            let groups = &mut *locked.machine;
            groups.tickets += 1;
            let ticket = Ticket(groups.tickets);
            groups.waiting.insert(ticket, sender);
            groups.with(&locked.context, |coordinator, context| {
                operation(coordinator, ticket, context)
            });
        })?;
        let (reply, written) = receiver.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        self.wait_for_commit(written).await.map(|()| reply)
    }

    /// Writes the offsets in one batch with the producer fields of `header`, and then applies them.
    pub async fn commit(
        self: &Arc<Self>,
        prepare: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> PreparedCommit,
        header: BatchHeader,
        guard: Option<TransactionGuard>,
    ) -> Result<Vec<OffsetCommitResponseTopic>, ErrorCode> {
        let committing = self.apply_and_wait(|locked| {
            let prepared = locked.machine.with(&locked.context, prepare);
            if !prepared.records.is_empty() {
                locked
                    .append(&Record::batch(&prepared.records, header, locked.context.now), guard)
                    .map_err(|error| match error.code {
                        ErrorCode::INVALID_PRODUCER_EPOCH | ErrorCode::INVALID_TXN_STATE => {
                            error.code
                        }
                        ErrorCode::RECORD_LIST_TOO_LARGE => ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
                        _ => coordinator_error(&error),
                    })?;
            }
            for record in &prepared.records {
                locked
                    .machine
                    .replay(&header, record)
                    .expect("the coordinator reads its own records");
            }
            Ok(prepared.topics)
        });
        committing.await?
    }
}
