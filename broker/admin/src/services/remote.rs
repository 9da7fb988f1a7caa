//! `RemoteStorageService`.

use futures_util::{Stream, TryStreamExt};
use tidegate_node::{Restore, RestoreStep, StoredTopic};
use tidegate_proto as proto;

use super::{Call, Outcome, asked_page, count};
use crate::page::page;

service!(remote_storage_service_server::RemoteStorageService {
    list_remote_topics(ListRemoteTopicsRequest) -> ListRemoteTopicsResponse,
} streams RestoreTopicStream: restore_topic(RestoreTopicRequest) -> RestoreTopicResponse);

impl Call {
    async fn list_remote_topics(
        &self,
        request: proto::ListRemoteTopicsRequest,
    ) -> Outcome<proto::ListRemoteTopicsResponse> {
        let all = self.node.restore_admin.list(&self.caller).await?;
        let (topics, next_page_token) =
            page(all, |it| (it.description.name.clone(), it.id), asked_page!(request))?;
        let topics =
            topics.into_iter().map(|StoredTopic { cluster, id, description }| proto::RemoteTopic {
                name: description.name,
                id: id.to_string(),
                cluster_id: cluster.to_string(),
                partitions: description.partitions.cast_unsigned(),
            });
        Ok(proto::ListRemoteTopicsResponse { topics: topics.collect(), next_page_token })
    }

    async fn restore_topic(
        &self,
        request: proto::RestoreTopicRequest,
    ) -> Outcome<impl Stream<Item = Outcome<proto::RestoreTopicResponse>> + use<>> {
        let proto::RestoreTopicRequest { topic, new_name, replication_factor, configs } = request;
        let restore =
            Restore { topic, new_name, replication_factor: replication_factor.map(count), configs };
        let steps = self.node.restore_admin.restore(&self.caller, restore).await?;
        Ok(steps.map_ok(
            |RestoreStep { name, partitions, copied_partitions, is_done, warnings }| {
                proto::RestoreTopicResponse {
                    name,
                    partitions: partitions.cast_unsigned(),
                    copied_partitions: copied_partitions.cast_unsigned(),
                    done: is_done,
                    warnings,
                }
            },
        ))
    }
}
