//! ListOffsets. If nothing matches, the reply has offset -1 and timestamp -1.

use tidegate_cluster::Isolation;
use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::list_offsets::*;
use tidegate_protocol::{ErrorCode, repeated};

use super::Offsets;
use super::finder::find_offset;
use crate::caller::Caller;

/// Older clients do not know `OFFSET_NOT_AVAILABLE`.
const FIRST_VERSION_WITH_NOT_AVAILABLE: i16 = 5;

impl Offsets {
    pub async fn list_offsets(
        &self,
        caller: &Caller,
        version: i16,
        request: ListOffsetsRequest,
    ) -> ListOffsetsResponse {
        let isolation = Isolation::from_code(request.isolation_level);
        let repeats = repeated(request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|asked| (&topic.name, asked.partition_index))
        }));
        let mut topics = Vec::new();
        for topic in &request.topics {
            let mut partitions = Vec::new();
            for asked in &topic.partitions {
                let finding = async {
                    let partition = self.replica(
                        caller,
                        AclOperation::Describe,
                        &topic.name,
                        asked.partition_index,
                    )?;
                    if repeats.contains(&(&topic.name, asked.partition_index)) {
                        return Err(ErrorCode::INVALID_REQUEST.into());
                    }
                    find_offset(&partition, asked.timestamp, isolation, asked.current_leader_epoch)
                        .await
                };
                let mut answer = ListOffsetsPartitionResponse {
                    partition_index: asked.partition_index,
                    ..Default::default()
                };
                match finding.await.map_err(|error| error.code) {
                    Ok(Some(found)) => {
                        (answer.offset, answer.timestamp, answer.leader_epoch) =
                            (found.offset, found.timestamp, found.leader_epoch)
                    }
                    Ok(None) => {}
                    Err(ErrorCode::OFFSET_NOT_AVAILABLE)
                        if version < FIRST_VERSION_WITH_NOT_AVAILABLE =>
                    {
                        answer.error_code = ErrorCode::LEADER_NOT_AVAILABLE
                    }
                    Err(code) => answer.error_code = code,
                }
                if answer.offset.is_set() && asked.max_num_offsets > 0 {
                    answer.old_style_offsets = vec![answer.offset];
                }
                partitions.push(answer);
            }
            topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
        }
        ListOffsetsResponse { topics, ..Default::default() }
    }
}
