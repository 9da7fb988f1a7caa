//! `BalanceService`.

use tidegate_proto as proto;
use tidegate_protocol::NodeId;

use super::{Call, Outcome, intent};

service!(balance_service_server::BalanceService {
    balance_cluster(BalanceClusterRequest) -> BalanceClusterResponse,
    list_moves(ListMovesRequest) -> ListMovesResponse,
    cancel_moves(CancelMovesRequest) -> CancelMovesResponse,
});

fn ids(brokers: &[NodeId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

impl Call {
    async fn balance_cluster(
        &self,
        request: proto::BalanceClusterRequest,
    ) -> Outcome<proto::BalanceClusterResponse> {
        let (plan, names) =
            self.node.balancer.balance(&self.caller, intent(request.validate_only)).await?;
        let moves = plan.moves.iter().zip(names).map(|(it, name)| proto::PlannedMove {
            topic: name.topic.to_string(),
            partition: name.partition.cast_unsigned(),
            from: ids(&it.from),
            to: ids(&it.to),
            bytes: it.bytes,
        });
        let brokers = plan.brokers.iter().map(|(id, [before, after])| proto::PlannedBroker {
            id: id.0,
            replicas: before.replicas,
            replicas_after: after.replicas,
            leaders: before.preferred_leaders,
            leaders_after: after.preferred_leaders,
            bytes: before.bytes,
            bytes_after: after.bytes,
            room_bytes: plan.rooms.get(id).copied().unwrap_or(0),
        });
        let (moves, brokers) = (moves.collect(), brokers.collect());
        let bytes = plan.moves.iter().map(|it| it.bytes).sum();
        Ok(proto::BalanceClusterResponse { moves, brokers, bytes })
    }

    async fn list_moves(&self, _: proto::ListMovesRequest) -> Outcome<proto::ListMovesResponse> {
        let moves = self.node.balancer.moves(&self.caller).await?.into_iter().map(|it| {
            proto::MoveInProgress {
                topic: it.partition.topic.to_string(),
                partition: it.partition.partition.cast_unsigned(),
                adding: ids(&it.adding),
                removing: ids(&it.removing),
                copied_bytes: it.copied_bytes,
                total_bytes: it.total_bytes,
            }
        });
        Ok(proto::ListMovesResponse { moves: moves.collect() })
    }

    async fn cancel_moves(
        &self,
        request: proto::CancelMovesRequest,
    ) -> Outcome<proto::CancelMovesResponse> {
        let cancelled =
            self.node.balancer.cancel(&self.caller, intent(request.validate_only)).await?;
        Ok(proto::CancelMovesResponse { cancelled: cancelled as u32 })
    }
}
