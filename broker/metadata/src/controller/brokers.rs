//! A broker's life: registered, active, fenced, drained and removed.

use std::collections::BTreeSet;

use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::{Draft, Outcome, put_action};
use crate::config::{self, Durability};
use crate::{
    Action, Broker, BrokerEpoch, BrokerState, Configs, PartitionId, Record, Registration, Reply,
    Subject,
};

impl Draft {
    pub(super) fn take_office(&mut self, agreed_defaults: Configs) -> Outcome {
        if !self.image.cluster_id.is_set() {
            self.emit(Record::ClusterId(self.occasion.fresh_id));
        }
        if self.image.agreed_defaults != agreed_defaults {
            self.reconfigure(Record::AgreedDefaults(agreed_defaults));
        }
        Ok(Reply::Done)
    }

    pub(super) fn register(
        &mut self,
        registration: Registration,
        clean_stop: bool,
        held: &BTreeSet<PartitionId>,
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
        let lost_disk =
            before.as_ref().is_some_and(|old| old.registration.folder_id != registration.folder_id);
        let epoch = self.image.revision;
        let draining = before.as_ref().is_some_and(|old| old.draining);
        self.emit(Record::Broker(Broker {
            registration,
            epoch,
            state: BrokerState::Fenced,
            draining,
        }));
        self.revise_all(|topic, partition_id, config, partition| {
            partition.isr.retain(|&member| member != id);
            // Followers report only synced offsets, so a crash costs a topic nothing if it has been
            // synced since before the run that crashed.
            let was_synced =
                config.durability != Durability::Write && Some(topic.synced_since) <= follows;
            let lost_writes = !clean_stop && !was_synced;
            (lost_disk || !held.contains(&partition_id) || lost_writes).then_some(id)
        });
        self.audit(Subject::Broker, put_action(before), id, "registered".into())?;
        Ok(Reply::Registered(epoch))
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
        word: &str,
    ) -> Outcome {
        let broker = self.broker_at(id, epoch)?;
        if broker.state == state {
            return Ok(Reply::Done);
        }
        self.emit(Record::Broker(Broker { state, ..broker }));
        self.revise_all(|_, _, _, partition| {
            if state != BrokerState::Active {
                partition.isr.retain(|&member| member != id);
            }
            None
        });
        self.audit(Subject::Broker, Action::Updated, id, word.into())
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
        let held =
            self.image.partitions().filter(|(_, _, state)| state.replicas.contains(&id)).count();
        if held > 0 {
            return Err(ErrorCode::INVALID_REQUEST
                .because(format!("broker {id} still holds {held} replicas; drain it first")));
        }
        self.emit(Record::RemoveBroker(id));
        self.audit(Subject::Broker, Action::Deleted, id, String::new())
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
