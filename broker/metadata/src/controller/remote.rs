//! Records what is in remote storage.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, TopicId};

use super::{Draft, Outcome};
use crate::config::{ReplicationConfig, enables_remote_storage};
use crate::{
    Configs, Feature, NewTopic, PartitionId, PartitionState, Record, RemoteCommand, RemoteLog,
    Reply, is_internal_topic,
};

impl Draft {
    pub(super) fn change_remote(&mut self, command: RemoteCommand) -> Outcome {
        self.image.require(Feature::REMOTE_STORAGE)?;
        match command {
            RemoteCommand::Put(id, leader_epoch, log) => {
                let state = self.partition(id)?;
                let (version, start) =
                    state.remote.as_ref().map_or((0, log.start), |it| (it.version, it.start));
                if state.leader_epoch != leader_epoch || log.version != version + 1 {
                    return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
                }
                self.put_remote_log(id, state, RemoteLog { start: start.max(log.start), ..log });
            }
            RemoteCommand::RaiseStart(id, start) => {
                let state = self.partition(id)?;
                let none =
                    RemoteLog { start, end: start, listed_start: start, ..Default::default() };
                let log = state.remote.clone().map_or(none, |log| *log);
                self.put_remote_log(id, state, RemoteLog { start: start.max(log.start), ..log });
            }
            RemoteCommand::Discard(id, _) if self.image.names.contains_key(&id) => {}
            RemoteCommand::Discard(id, time) => self.emit(Record::DiscardedRemote(id, time)),
        }
        Ok(Reply::Done)
    }

    fn put_remote_log(&mut self, id: PartitionId, state: PartitionState, log: RemoteLog) {
        if state.remote.as_deref() != Some(&log) {
            self.emit(Record::Partition(id, PartitionState { remote: Some(log.into()), ..state }));
        }
    }

    pub(super) fn restore_topic(
        &mut self,
        topic: TopicId,
        new: NewTopic,
        logs: Vec<(LeaderEpoch, Option<RemoteLog>)>,
    ) -> Outcome {
        if new.partitions as usize != logs.len() || !enables_remote_storage(&new.configs) {
            return Err(ErrorCode::POLICY_VIOLATION
                .because("a restored topic keeps its partitions, and stays tiered"));
        }
        if self.image.discarded_remote.get(&topic).is_none_or(|&time| time <= self.context.now) {
            return Err(ErrorCode::REQUEST_TIMED_OUT
                .because("the restore took so long that its copies are being deleted"));
        }
        self.context.fresh_id = topic;
        let reply = self.create_topic(new)?;
        for (index, (leader_epoch, log)) in (0..).zip(logs) {
            let id = PartitionId { topic, index };
            let state =
                PartitionState { leader_epoch, remote: log.map(Box::new), ..self.partition(id)? };
            self.emit(Record::Partition(id, state));
        }
        self.emit(Record::DiscardedRemote(topic, None));
        Ok(reply)
    }

    /// Checks a topic whose configs have just been changed from `before`.
    pub(super) fn check_tiering(&self, name: &str, before: &Configs) -> Result<(), ApiError> {
        let topic = &self.image.topics[name];
        let fault = match topic.is_tiered() {
            false if enables_remote_storage(before) => {
                "cannot be turned off, because the topic's older records would be lost"
            }
            false => return Ok(()),
            true if is_internal_topic(name) => "is not for internal topics",
            true if ReplicationConfig::of(&self.image, topic).is_compacted => {
                "does not go with cleanup.policy=compact"
            }
            true => return self.image.require(Feature::REMOTE_STORAGE),
        };
        Err(ErrorCode::INVALID_CONFIG.because(format!("remote.storage.enable {fault}")))
    }
}
