//! DeleteRecords: moves the start of a partition's log.

use tidegate_metadata::{AclOperation, Action, Command, Intent, RemoteCommand, Subject};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset};
use tokio::time::Instant;

use super::Offsets;
use crate::caller::Caller;
use crate::lookup::writable_topic;

impl Offsets {
    /// Returns the log's new start.
    pub async fn delete_records(
        &self,
        caller: &Caller,
        name: &str,
        index: i32,
        offset: Offset,
        deadline: Instant,
    ) -> Result<Offset, ApiError> {
        let partition = self.replica(caller, AclOperation::Delete, name, index)?;
        let image = self.replicas.image();
        let topic = writable_topic(&image, name, None)?;
        if tidegate_metadata::is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.into());
        }
        tidegate_metadata::controller::check_not_mirrored(
            &image,
            name,
            "keeps what its source keeps",
        )?;
        if self.policies.apply_to(&image, name) {
            let before = Some(self.policies.existing(&image, topic));
            self.policies
                .review(&image, caller, Operation::Delete, before, None)
                .await
                .inspect_err(|error| {
                    self.policies.report_refusal(caller, name, Intent::Apply, error)
                })?;
        }
        let deletable = partition.await_deletable(offset, deadline).await?;
        let (offset, before) = (deletable.offset(), partition.status().bounds.log_start);
        if topic.is_tiered() && offset > before {
            partition.settled_bounds(LeaderEpoch::NONE)?;
            // The objects go later, so this works while the store is down.
            let raise = Command::Remote(RemoteCommand::RaiseStart(partition.id(), offset));
            self.changes.submit(caller, raise, Intent::Apply).await?;
        }
        let start = partition.delete_records(deletable, deadline).await?;
        // Kafka Streams trims its own topics all the time, which would crowd out the audit log.
        if start > before && !name.ends_with("-repartition") {
            self.changes
                .audit(
                    caller,
                    Subject::Topic,
                    Action::Updated,
                    name,
                    format!("partition {index} starts at offset {start}"),
                )
                .await;
        }
        Ok(start)
    }
}
