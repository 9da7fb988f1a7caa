//! Rebuilding groups from their records.

use tidegate_protocol::ProducerId;

use super::formats::{FIRST_FLEXIBLE, kind};
use super::{ClassicGroup, ConsumerGroup, Context, GroupCoordinator, Membership, ShareGroup, Step};
use crate::{LoadError, Record};

impl GroupCoordinator {
    /// Applies a record of the log. `transaction` is the producer of a transactional batch.
    ///
    /// Compaction leaves only the last record of each key, so no record may depend on an earlier one.
    pub fn replay(
        &mut self,
        record: &Record,
        transaction: Option<ProducerId>,
    ) -> Result<(), LoadError> {
        match record.kind()? {
            kind::LEGACY_OFFSET | kind::OFFSET => self.replay_offset(record, transaction),
            kind::CLASSIC_GROUP => {
                let membership = &mut self.groups.entry(record.key()?).or_default().membership;
                match record.value(FIRST_FLEXIBLE)? {
                    Some(value) => {
                        *membership = Membership::Classic(ClassicGroup::from_value(value))
                    }
                    None if matches!(membership, Membership::Classic(_)) => {
                        *membership = Membership::default()
                    }
                    None => {}
                }
                Ok(())
            }
            kind if ConsumerGroup::RECORD_KINDS.contains(&kind) => {
                let membership = &mut self.groups.entry(record.key()?).or_default().membership;
                let mut group = match std::mem::take(membership) {
                    Membership::Consumer(group) => group,
                    classic if record.is_tombstone() => {
                        *membership = classic;
                        return Ok(());
                    }
                    _ => ConsumerGroup::default(),
                };
                group.replay(kind, record)?;
                if kind != kind::CONSUMER_GROUP || !record.is_tombstone() {
                    *membership = Membership::Consumer(group);
                }
                Ok(())
            }
            kind if ShareGroup::RECORD_KINDS.contains(&kind) => self.replay_share(kind, record),
            kind => Err(LoadError::unknown("key type", kind)),
        }
    }

    /// Ends the replay. Every member gets a full session timeout in which to find the new
    /// coordinator.
    pub fn finish_loading(&mut self, context: &Context<'_>) {
        self.groups.retain(|_, group| !group.is_blank());
        for (group_id, group) in &mut self.groups {
            let step = &mut Step::new(group_id, context, &mut self.effects);
            match &mut group.membership {
                Membership::Classic(group) => group.resume(step),
                Membership::Consumer(group) => group.resume(step),
                Membership::Share(group) => group.resume(step),
            }
        }
        self.next_expiry_check =
            context.now.plus_ms(context.config.offsets_retention_check_interval_ms);
        self.drop_offsets_of_deleted_topics(context);
    }
}
