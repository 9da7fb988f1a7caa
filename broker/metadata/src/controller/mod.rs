//! The controller's decisions. Given an image and a command, [`decide`] returns records and a
//! reply.

mod access;
mod attachments;
mod brokers;
mod damage;
mod dead_letters;
mod groups;
mod leadership;
mod mirrored_topics;
mod mirrors;
mod placement;
mod plugins;
mod producer_ids;
mod reassignment;
mod recovery;
mod remote;
mod rule_changes;
mod schemas;
mod secrets;
mod topics;
mod views;

pub use access::check_acl;
pub use attachments::effective_partitioner;
pub use mirrored_topics::{check_not_mirrored, enforced_filter};
pub use producer_ids::copied_producer_id;
pub use recovery::recover_quorum;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp, Uuid};

use crate::{
    Action, Actor, Change, Command, Event, Image, Record, Reply, Revision, RevisionKey, Subject,
};

/// Everything that a decision needs besides the image, so that deciding is a pure function.
#[derive(Clone, Debug)]
pub struct CommandContext {
    pub actor: Actor,
    pub now: Timestamp,
    /// The id of whatever the command creates.
    pub fresh_id: Uuid,
}

pub fn decide(
    image: &Image,
    command: Command,
    context: CommandContext,
) -> Result<(Change, Reply), ApiError> {
    let change = Change { based_on: image.revision, ..Change::default() };
    let mut draft = Draft { before: image.clone(), image: image.clone(), change, context };
    draft.image.revision += 1;
    let reply = draft.run(command)?;
    Ok((draft.change, reply))
}

/// A change that is being decided. Its `image` already includes the records emitted so far.
struct Draft {
    /// The image as it was before the command.
    before: Image,
    image: Image,
    change: Change,
    context: CommandContext,
}

type Outcome = Result<Reply, ApiError>;

impl Draft {
    fn run(&mut self, command: Command) -> Outcome {
        match command {
            Command::ActivateController { agreed_defaults } => {
                self.activate_controller(agreed_defaults)
            }
            Command::Register { registration, folder, follows } => {
                self.register(registration, &folder, follows)
            }
            Command::Activate { broker, epoch } => self.activate(broker, epoch),
            Command::Fence { broker, epoch } => self.fence(broker, epoch),
            Command::ShutDown { broker, epoch } => self.shut_down(broker, epoch),
            Command::Drain { broker, draining, expected } => {
                self.at_revision(RevisionKey::Broker(broker), expected)?.drain(broker, draining)
            }
            Command::RemoveBroker { broker, expected } => {
                self.at_revision(RevisionKey::Broker(broker), expected)?.remove_broker(broker)
            }
            Command::AlterIsr { leader, epoch, changes } => self.alter_isrs(leader, epoch, changes),
            Command::ReportReplicaFailures { broker, partitions } => self
                .each(partitions, |draft, (id, epoch, why)| {
                    draft.handle_replica_failure(broker, id, epoch, why)
                }),
            Command::ElectPreferred { partitions } => self.each(partitions, Self::elect_preferred),
            Command::ElectBestLogs { winners } => self.each(winners, Self::elect_best_log),
            Command::AcceptLoss { partitions } => self.accept_loss(partitions),
            Command::Reassign { targets, keep_replica_count } => self
                .each(targets, |draft, (id, target)| {
                    draft.reassign(id, target, keep_replica_count)
                }),
            Command::GrowInternalTopics { replication_factors } => {
                self.grow_internal_topics(replication_factors)
            }
            Command::CreateTopic(topic) => self.create_topic(topic),
            Command::AlterTopic { id, expected, edit } => {
                if let Some(name) = self.image.names.get(&id).filter(|_| edit.partitions.is_some())
                {
                    check_not_mirrored(&self.image, name, "has the partitions of its source")?;
                }
                self.alter_topic(id, expected, edit)
            }
            Command::DeleteTopic { id, expected } => self.delete_topic(id, expected),
            Command::PutView { view, expected } => self.put_view(view, expected),
            Command::DeleteView { name, expected } => self.delete_view(name, expected),
            Command::PutPlugin { plugin, expected } => self.put_plugin(plugin, expected),
            Command::WithBundled { plugins, then } => {
                for plugin in plugins {
                    if !self.image.plugins.contains_key(&plugin.name) {
                        self.put_plugin(plugin, None)?;
                    }
                }
                self.run(*then)
            }
            Command::DeletePlugin { name, expected } => self.delete_plugin(name, expected),
            Command::PutAttachment { attachment, expected } => {
                self.put_attachment(attachment, expected)
            }
            Command::DeleteAttachment { name, expected } => self.delete_attachment(name, expected),
            Command::CreateSecret { name, key } => self.create_secret(name, key),
            Command::DeleteSecret { name } => self.delete_secret(name),
            Command::AlterUser { name, edits, expected } => {
                self.at_revision(RevisionKey::User(name.clone()), expected)?.alter_user(name, edits)
            }
            Command::BootstrapUser { name, edits } => self.bootstrap_user(name, edits),
            Command::CreateAcls { acls, expected } => {
                self.at_revision(RevisionKey::Acls, expected)?.create_acls(acls)
            }
            Command::DeleteAcls { filter, expected } => {
                self.at_revision(RevisionKey::Acls, expected)?.delete_acls(&filter)
            }
            Command::AlterQuotas { entity, values, expected } => self
                .at_revision(RevisionKey::Quota(entity.clone()), expected)?
                .alter_quotas(entity, values),
            Command::PutBrokerConfigs { broker, before, after, expected } => self
                .at_revision(RevisionKey::BrokerConfigs(broker), expected)?
                .put_broker_configs(broker, &before, after),
            Command::Registry(command) => self.change_registry(command),
            Command::Mirror(name, command) => self.change_mirror(name, command),
            Command::ForMirror(topic, mirrored, change) => {
                self.follow_source(&topic, mirrored, Some(*change))
            }
            Command::Remote(command) => self.change_remote(command),
            Command::RestoreTopic(id, topic, logs) => self.restore_topic(id, topic, logs),
            Command::AllocateProducerIds => self.allocate_producer_ids(),
            Command::UseDeadLetterTopic { source, name } => {
                self.use_dead_letter_topic(source, name)
            }
            Command::UseQueueDeadLetterTopic { group, source, name } => {
                self.use_queue_dead_letter_topic(group, source, name)
            }
            Command::PutGroupConfigs { group, configs, expected } => self
                .at_revision(RevisionKey::GroupConfigs(group.clone()), Some(expected))?
                .put_group_configs(group, configs),
            Command::AllocateSourceIds { topic } => self.allocate_source_ids(topic),
            Command::AuditRefusals(refusals) => self.audit_refusals(refusals),
            Command::Audit { subject, action, name, detail } => {
                self.audit(subject, action, name, detail)
            }
        }
    }

    /// Checks that the resource is at the expected revision, and returns `self` for chaining.
    fn at_revision(
        &mut self,
        resource: RevisionKey,
        expected: Option<Revision>,
    ) -> Result<&mut Self, ApiError> {
        check_revision(&resource.to_string(), Some(self.image.revision_of(&resource)), expected)?;
        Ok(self)
    }

    fn emit(&mut self, record: Record) {
        self.image.replay(record.clone());
        self.change.records.push(record);
    }

    fn audit(
        &mut self,
        subject: Subject,
        action: Action,
        name: impl ToString,
        mut detail: String,
    ) -> Outcome {
        const MAX_DETAIL_BYTES: usize = 1024;
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        let (revision, name) = (self.image.revision, name.to_string());
        let (time, actor) = (self.context.now, self.context.actor.clone());
        self.change.events.push(Event { revision, time, actor, subject, action, name, detail });
        Ok(Reply::Done)
    }

    fn each<T>(
        &mut self,
        items: Vec<T>,
        mut step: impl FnMut(&mut Self, T) -> Result<(), ApiError>,
    ) -> Outcome {
        let results = items.into_iter().map(|item| step(self, item).err().unwrap_or_default());
        Ok(Reply::PerPartition(results.collect()))
    }
}

/// Checks the expected revision of a compare-and-set. A mismatch has the code
/// `INVALID_UPDATE_VERSION`.
pub fn check_revision(
    what: &str,
    actual: Option<Revision>,
    expected: Option<Revision>,
) -> Result<(), ApiError> {
    let actual = actual.unwrap_or(0);
    match expected {
        Some(expected) if expected != actual => Err(ErrorCode::INVALID_UPDATE_VERSION
            .because(format!("{what} is at revision {actual}, not the expected {expected}"))),
        _ => Ok(()),
    }
}

fn put_action<T>(before: Option<T>) -> Action {
    if before.is_some() { Action::Updated } else { Action::Created }
}
