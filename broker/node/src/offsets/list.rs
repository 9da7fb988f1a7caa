//! ListOffsets. If nothing matches, the reply has offset -1 and timestamp -1.

use futures_util::{StreamExt, stream};
use tidegate_cluster::Isolation;
use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::list_offsets::*;
use tidegate_protocol::{ErrorCode, repeated};

use super::Offsets;
use super::finder::{CONCURRENT_LOOKUPS, find_offset};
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
        let mut lookups = Vec::new();
        for topic in &request.topics {
            for asked in &topic.partitions {
                let index = asked.partition_index;
                let replica = self.replica(caller, AclOperation::Describe, &topic.name, index);
                let replica = match repeats.contains(&(&topic.name, index)) {
                    true => replica.and(Err(ErrorCode::INVALID_REQUEST.into())),
                    false => replica,
                };
                lookups.push((replica, asked.timestamp, asked.current_leader_epoch));
            }
        }
        let finding = stream::iter(lookups).map(|(replica, time, epoch)| async move {
            find_offset(&*replica?, time, isolation, epoch).await
        });
        let mut outcomes =
            finding.buffered(CONCURRENT_LOOKUPS).collect::<Vec<_>>().await.into_iter();
        let mut topics = Vec::new();
        for topic in &request.topics {
            let mut partitions = Vec::new();
            for (asked, outcome) in topic.partitions.iter().zip(&mut outcomes) {
                let mut answer = ListOffsetsPartitionResponse {
                    partition_index: asked.partition_index,
                    ..Default::default()
                };
                match outcome.map_err(|error| error.code) {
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
