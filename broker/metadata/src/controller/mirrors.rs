//! Creates, changes and deletes mirrors, and the ACLs that they carry.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_protocol::{ApiError, ErrorCode};

use super::attachments::check_glob;
use super::plugins::{invalid, not_found};
use super::{Draft, Outcome, check_revision, put_action};
use crate::{
    Acl, Action, Feature, Mirror, MirrorCommand, MirrorSettings, Record, Reply, Revision,
    SecretConfigs, Subject, check_name,
};

const MAX_PATTERNS: usize = 1000;
const MIN_BYTES_PER_SECOND: u64 = 1024;

impl Draft {
    pub(super) fn change_mirror(&mut self, name: String, command: MirrorCommand) -> Outcome {
        self.image.require(Feature::MIRRORS)?;
        let mirror = self.mirror(&name);
        match command {
            MirrorCommand::Put { settings, client_properties, source_cluster_id, expected } => {
                self.put_mirror(name, settings, client_properties, source_cluster_id, expected)
            }
            MirrorCommand::Delete { expected } => self.delete_mirror(&*mirror?, expected),
            MirrorCommand::Follow(topic, mirrored) => self.follow_source(&topic, mirrored, None),
            MirrorCommand::Stop(topic, reason) => self.stop_copying(topic, reason),
            MirrorCommand::Restart => self.restart_copying(&*mirror?),
            MirrorCommand::Promote { topic, until } => self.promote(&*mirror?, topic, until),
            MirrorCommand::ExpirePromotions => self.expire_promotions(&*mirror?),
            MirrorCommand::SealPromoting(promotion) => self.seal_promoting(&*mirror?, promotion),
            MirrorCommand::FailOver(topic) => self.fail_over(&*mirror?, topic),
            MirrorCommand::HandOver(topics) => self.hand_over(&*mirror?, topics),
            MirrorCommand::CaughtUp(topics) => self.note_caught_up(topics),
            MirrorCommand::GroupsMoved(moved) => {
                let mut mirror = Mirror::clone(&*mirror?);
                mirror.moved_groups.extend(moved);
                self.emit(Record::Mirror(mirror.into()));
                Ok(Reply::Done)
            }
            MirrorCommand::CarryAcls(acls) => self.carry_acls(&*mirror?, acls),
        }
    }

    pub(super) fn mirror(&self, name: &str) -> Result<Arc<Mirror>, ApiError> {
        self.image.mirrors.get(name).cloned().ok_or_else(|| not_found("mirror", name))
    }

    fn put_mirror(
        &mut self,
        name: String,
        settings: MirrorSettings,
        client_properties: SecretConfigs,
        source_cluster_id: String,
        expected: Option<Revision>,
    ) -> Outcome {
        check_name("Mirror", &name)?;
        let before = self.image.mirrors.get(&name).cloned();
        check_revision(&format!("mirror {name}"), before.as_ref().map(|it| it.revision), expected)?;
        check_settings(&settings)?;
        if source_cluster_id == self.image.cluster_id.to_string() {
            return Err(invalid(format!("{} is this cluster itself", settings.source)));
        }
        let (revision, owner) = (self.image.revision, self.context.actor.clone());
        let mirror = match before.as_deref() {
            Some(before) if before.source_cluster_id != source_cluster_id => {
                return Err(invalid(format!(
                    "{} is another cluster than the one that {name} copies; create another mirror",
                    settings.source
                )));
            }
            Some(it) if it.settings == settings && it.client_properties == client_properties => {
                return Ok(Reply::Done);
            }
            Some(before) => Mirror {
                is_closed: before.is_closed
                    && before.settings.topic_patterns == settings.topic_patterns,
                revision,
                settings,
                client_properties,
                owner,
                ..before.clone()
            },
            None => Mirror {
                revision,
                source_cluster_id,
                ..Mirror::new(name.clone(), settings, client_properties, owner)
            },
        };
        let MirrorSettings { source, topic_patterns, is_paused, .. } = &mirror.settings;
        let pause = if *is_paused { ", paused" } else { "" };
        let detail = format!("{} from {source}{pause}", topic_patterns.join(" "));
        self.leave_low_producer_ids();
        self.emit(Record::Mirror(mirror.into()));
        self.audit(Subject::Mirror, put_action(before), name, detail)
    }

    fn delete_mirror(&mut self, mirror: &Mirror, expected: Option<Revision>) -> Outcome {
        let name = &mirror.name;
        check_revision(&format!("mirror {name}"), Some(mirror.revision), expected)?;
        if let Some((topic, _)) =
            self.image.topics_of_mirror(name).find(|(_, it)| !it.phase.is_promoted())
        {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "mirror {name} still has topics, such as {}; promote them, or add --delete-topics",
                topic.name
            )));
        }
        self.emit(Record::RemoveMirror(name.clone()));
        self.audit(Subject::Mirror, Action::Deleted, name, String::new())
    }

    fn carry_acls(&mut self, mirror: &Mirror, mut acls: BTreeSet<Acl>) -> Outcome {
        // One that an operator made here is not the mirror's to remove.
        acls.retain(|acl| mirror.carried_acls.contains(acl) || !self.image.acls.0.contains(acl));
        if acls == mirror.carried_acls {
            return Ok(Reply::Done);
        }
        self.create_acls(acls.difference(&mirror.carried_acls).cloned().collect())?;
        for acl in mirror.carried_acls.difference(&acls) {
            if self.image.acls.0.contains(acl) {
                self.delete_acl(acl)?;
            }
        }
        self.emit(Record::Mirror(Mirror { carried_acls: acls, ..mirror.clone() }.into()));
        Ok(Reply::Done)
    }
}

fn check_settings(settings: &MirrorSettings) -> Result<(), ApiError> {
    let MirrorSettings { topic_patterns, excluded_patterns, .. } = settings;
    if topic_patterns.is_empty() || topic_patterns.len() + excluded_patterns.len() > MAX_PATTERNS {
        return Err(invalid(format!("a mirror has from 1 to {MAX_PATTERNS} topic patterns")));
    }
    if settings.bytes_per_second.is_some_and(|rate| rate < MIN_BYTES_PER_SECOND) {
        return Err(invalid(format!(
            "a rate limit is at least {MIN_BYTES_PER_SECOND} bytes a second"
        )));
    }
    if settings.replication_factor.is_some_and(|count| count < 1) {
        return Err(invalid("the replication factor is at least 1"));
    }
    topic_patterns.iter().chain(excluded_patterns).try_for_each(|glob| check_glob(glob))
}
