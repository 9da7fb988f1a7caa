//! The group coordinator, with the JoinGroup and SyncGroup requests that wait on it.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_coordinator::group::{
    Context, GroupConfig, GroupCoordinator, Reply, Ticket, TopicInfo, Topics,
};
use tidegate_coordinator::{LoadError, PendingRecords, Record};
use tidegate_metadata::OFFSETS_TOPIC;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{ErrorCode, Offset, Timestamp, TopicId};
use tokio::sync::oneshot;

use super::shard::{Machine, Shard, World};

pub(super) struct Groups {
    pub coordinator: GroupCoordinator,
    config: GroupConfig,
    waiting: HashMap<Ticket, oneshot::Sender<(Reply, Offset)>>,
    tickets: u64,
}

impl Topics for World<'_> {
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

impl Groups {
    pub fn with<T>(
        &mut self,
        world: &World<'_>,
        operation: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> T,
    ) -> T {
        self.config.max_batch_bytes = world.max_batch_bytes;
        operation(
            &mut self.coordinator,
            &Context { now: world.now, config: &self.config, topics: world },
        )
    }
}

impl Machine for Groups {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn new(config: &BrokerConfig) -> Self {
        let config = GroupConfig {
            initial_rebalance_delay_ms: config.group_initial_rebalance_delay_ms,
            min_session_timeout_ms: config.group_min_session_timeout_ms,
            max_session_timeout_ms: config.group_max_session_timeout_ms,
            max_size: config.group_max_size as usize,
            max_batch_bytes: config.offsets_topic_segment_bytes as usize,
            consumer_session_timeout_ms: config.consumer_session_timeout_ms,
            consumer_heartbeat_interval_ms: config.consumer_heartbeat_interval_ms,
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

    fn replay(&mut self, batch: &BatchHeader, record: &Record) -> Result<(), LoadError> {
        self.coordinator.replay(record, batch.is_transactional().then_some(batch.producer_id))
    }

    fn replay_marker(&mut self, marker: Marker) {
        self.coordinator.end_transaction(marker.producer_id, marker.outcome);
    }

    fn finish_loading(&mut self, world: &World<'_>) {
        self.with(world, GroupCoordinator::finish_loading);
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.coordinator.next_deadline()
    }

    fn tick(&mut self, world: &World<'_>) {
        self.with(world, GroupCoordinator::tick);
    }

    fn pending_records(&mut self) -> &mut PendingRecords {
        self.coordinator.pending_records()
    }

    fn release(&mut self, _: &Arc<Shard<Self>>, written: Offset) {
        for (ticket, reply) in self.coordinator.take_replies() {
            if let Some(waiter) = self.waiting.remove(&ticket) {
                // The client may have hung up.
                let _ = waiter.send((reply, written));
            }
        }
    }
}

impl Shard<Groups> {
    /// Runs an operation, and returns once all that it saw or wrote is committed.
    pub async fn ask<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut GroupCoordinator, &Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.call(|loaded| loaded.machine.with(&loaded.world, operation)).await
    }

    /// Like [`Self::ask`], for what changes nothing. It works while the log takes no writes.
    pub async fn look<T>(
        &self,
        look: impl FnOnce(&GroupCoordinator, &Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.read(|groups, world| {
            look(
                &groups.coordinator,
                &Context { now: world.now, config: &groups.config, topics: world },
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
        self.apply(|loaded| {
            let groups = &mut *loaded.machine;
            groups.tickets += 1;
            let ticket = Ticket(groups.tickets);
            groups.waiting.insert(ticket, sender);
            groups.with(&loaded.world, |coordinator, context| {
                operation(coordinator, ticket, context)
            });
        })?;
        let (reply, written) = receiver.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        self.committed(written).await.map(|()| reply)
    }
}
