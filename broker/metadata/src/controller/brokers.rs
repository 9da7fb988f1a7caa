//! The life cycle of a broker: registered, active, fenced, drained and removed.

use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::leadership::LeftIsr;
use super::{Draft, Outcome, put_action};
use crate::config::{self, Durability};
use crate::{
    Action, Broker, BrokerEpoch, BrokerState, Configs, Damage, FolderReport, PartitionState,
    Record, Registration, Reply, Subject,
};

impl Draft {
    pub(super) fn activate_controller(&mut self, agreed_defaults: Configs) -> Outcome {
        if !self.image.cluster_id.is_set() {
            self.emit(Record::ClusterId(self.context.fresh_id));
        }
        if self.image.agreed_defaults != agreed_defaults {
            self.reconfigure(Record::AgreedDefaults(agreed_defaults));
        }
        Ok(Reply::Done)
    }

    pub(super) fn register(
        &mut self,
        registration: Registration,
        folder: &FolderReport,
        follows: Option<BrokerEpoch>,
    ) -> Outcome {
        let id = registration.id;
        let before = self.image.brokers.get(&id).cloned();
        if let Some(known) = &before
            && known.registration.incarnation == registration.incarnation
        {
            return Ok(Reply::Registered(known.epoch));
        }
        if before.as_ref().map(|old| old.epoch) != follows {
            return Err(ErrorCode::STALE_BROKER_EPOCH.because("catching up with the metadata log"));
        }
        if registration.feature_level < self.image.feature_level {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the cluster is at feature level {}, and broker {id} supports only {}; start a newer release",
                self.image.feature_level, registration.feature_level
            )));
        }
        let lost_disk =
            before.as_ref().is_some_and(|old| old.registration.folder_id != registration.folder_id);
        let active_epoch = before.as_ref().map_or(0, |old| old.active_epoch);
        let is_old_copy =
            folder.is_old_copy || folder.last_epoch.is_some_and(|last| last < active_epoch);
        let is_proven = folder.is_exact && folder.last_epoch >= Some(active_epoch);
        let epoch = self.image.revision;
        // A supervisor restarts a broker that was removed. It must take no replicas until it is added.
        let was_removed =
            folder.last_epoch.is_some_and(|last| self.image.recovered_at < last && last < epoch);
        let draining = before.as_ref().map_or(was_removed, |old| old.draining);
        let state = BrokerState::Fenced;
        self.emit(Record::Broker(Broker { registration, epoch, active_epoch, state, draining }));
        self.change_all_partitions(|topic, partition_id, config, partition| {
            if !partition.replicas.contains(&id) {
                return LeftIsr::Eligible;
            }
            let is_missing = folder.held.as_ref().is_some_and(|held| !held.contains(&partition_id));
            let loss = if lost_disk {
                Some("the broker came back with another data folder")
            } else if is_old_copy {
                Some("the broker came back with an old copy of its data folder")
            } else {
                is_missing.then_some("its folder is gone")
            };
            if let Some(cause) = loss {
                note_lost_replica(partition, id, cause, is_old_copy);
            }
            // Followers report only synced offsets. So a crash loses no committed record if the
            // topic has synced every write since before the run that crashed. A sole replica stays
            // eligible anyway, because there is no better log to wait for.
            let was_synced =
                config.durability != Durability::Write && Some(topic.synced_since) <= follows;
            let lost_writes = !folder.clean_stop && !was_synced && partition.replicas.len() > 1;
            if is_proven {
                partition.isr.retain(|&member| member != id);
            } else {
                partition.mark_unverified(id);
            }
            if loss.is_some() || lost_writes { LeftIsr::Except(id) } else { LeftIsr::Eligible }
        });
        self.audit(Subject::Broker, put_action(before), id, "registered".into())?;
        self.raise_feature_level()?;
        Ok(Reply::Registered(epoch))
    }

    fn raise_feature_level(&mut self) -> Outcome {
        let supported = self.image.brokers.values().map(|broker| broker.registration.feature_level);
        match supported.min().filter(|&level| level > self.image.feature_level) {
            Some(level) => {
                self.emit(Record::FeatureLevel(level));
                let detail = format!("the feature level is {level}");
                self.audit(Subject::BrokerConfig, Action::Updated, "<default>", detail)
            }
            None => Ok(Reply::Done),
        }
    }

    pub(super) fn activate(&mut self, id: NodeId, epoch: BrokerEpoch) -> Outcome {
        self.set_state(id, epoch, BrokerState::Active, "active")
    }

    pub(super) fn fence(&mut self, id: NodeId, epoch: BrokerEpoch) -> Outcome {
        self.set_state(id, epoch, BrokerState::Fenced, "fenced")
    }

    pub(super) fn shut_down(&mut self, id: NodeId, epoch: BrokerEpoch) -> Outcome {
        if !self.broker_at(id, epoch)?.is_live() {
            return Ok(Reply::Done);
        }
        self.set_state(id, epoch, BrokerState::ShuttingDown, "shutting down")
    }

    fn set_state(
        &mut self,
        id: NodeId,
        epoch: BrokerEpoch,
        state: BrokerState,
        detail: &str,
    ) -> Outcome {
        let broker = self.broker_at(id, epoch)?;
        if broker.state == state {
            return Ok(Reply::Done);
        }
        let active_epoch = if state == BrokerState::Active { epoch } else { broker.active_epoch };
        self.emit(Record::Broker(Broker { state, active_epoch, ..broker }));
        self.change_all_partitions(|_, _, _, partition| {
            if state != BrokerState::Active {
                partition.isr.retain(|&member| member != id);
            }
            // In a controlled shutdown the other replicas keep running, so writes need not pause
            // for this one.
            let is_controlled_shutdown =
                state == BrokerState::ShuttingDown && partition.replicas.contains(&id);
            if is_controlled_shutdown { LeftIsr::Released } else { LeftIsr::Eligible }
        });
        self.audit(Subject::Broker, Action::Updated, id, detail.into())
    }

    pub(super) fn drain(&mut self, id: NodeId, draining: bool) -> Outcome {
        let broker = self.broker(id)?;
        self.emit(Record::Broker(Broker { draining, ..broker }));
        if draining {
            self.move_replicas_off(id)?;
        }
        let detail = if draining { "draining" } else { "takes replicas again" };
        self.audit(Subject::Broker, Action::Updated, id, detail.into())
    }

    pub(super) fn remove_broker(&mut self, id: NodeId) -> Outcome {
        self.broker(id)?;
        let held = self.image.replica_counts.of(id).holds;
        if held > 0 {
            return Err(ErrorCode::INVALID_REQUEST
                .because(format!("broker {id} still holds {held} replicas; drain it first")));
        }
        self.emit(Record::RemoveBroker(id));
        self.audit(Subject::Broker, Action::Deleted, id, String::new())?;
        self.raise_feature_level()
    }

    pub(super) fn put_broker_configs(
        &mut self,
        id: NodeId,
        before: &Configs,
        after: Configs,
    ) -> Outcome {
        if id.is_set() {
            self.broker(id)?;
        }
        if &self.image.broker_configs.get(&id).cloned().unwrap_or_default() != before {
            return Err(ErrorCode::INVALID_UPDATE_VERSION.because("the configs changed meanwhile"));
        }
        config::check_dynamic_broker_configs(id, &after)?;
        if *before == after {
            return Ok(Reply::Done);
        }
        let detail = config::describe_difference(before, &after);
        self.reconfigure(Record::BrokerConfigs(id, after));
        self.check_partitioners()?;
        let name = if id.is_set() { id.to_string() } else { "<default>".into() };
        self.audit(Subject::BrokerConfig, Action::Updated, name, detail)
    }

    fn broker(&self, id: NodeId) -> Result<Broker, ApiError> {
        (self.image.brokers.get(&id).map(|broker| Broker::clone(broker))).ok_or_else(|| {
            ErrorCode::BROKER_ID_NOT_REGISTERED.because(format!("no broker has id {id}"))
        })
    }

    pub(super) fn broker_at(&self, id: NodeId, epoch: BrokerEpoch) -> Result<Broker, ApiError> {
        let broker = self.broker(id)?;
        if broker.epoch != epoch {
            return Err(ErrorCode::STALE_BROKER_EPOCH
                .because(format!("another process has registered as broker {id}")));
        }
        Ok(broker)
    }
}

/// Records that a replica has lost an unknown number of records. An empty new disk counts as damage
/// only if no other replica is complete. An old copy always counts.
fn note_lost_replica(state: &mut PartitionState, broker: NodeId, cause: &str, is_old_copy: bool) {
    let mut others = state.replicas.iter().filter(|&&id| id != broker);
    let has_complete = others.clone().any(|&id| state.counts_on(id));
    let needs_operator = state.is_last_complete(broker)
        || !has_complete && others.all(|&id| state.damage_of(id).is_some());
    if is_old_copy || !has_complete {
        let blocked =
            state.damage.extract_if(.., |it| it.broker == broker).any(|it| it.needs_operator);
        state.damage.push(Damage {
            broker,
            cause: cause.into(),
            needs_operator: needs_operator || blocked,
        });
    }
}
