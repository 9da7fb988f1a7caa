//! FindCoordinator.

use tidegate_metadata::{AclOperation, OFFSETS_TOPIC, ResourceType, TRANSACTIONS_TOPIC};
use tidegate_protocol::messages::find_coordinator::Coordinator;
use tidegate_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tidegate_protocol::{ApiError, ErrorCode};

use super::shards::coordinator_of;
use crate::{Caller, Node};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_VERSION: i16 = 4;

impl Node {
    /// Creates the internal topic when it is first needed. Addresses are those of `listener`.
    pub async fn find_coordinator(
        &self,
        caller: &Caller,
        listener: &str,
        version: i16,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let keys =
            if version >= BATCHED_VERSION { request.coordinator_keys } else { vec![request.key] };
        let (mut coordinators, mut creation) = (Vec::new(), None);
        for key in keys {
            let found = async {
                let topic = self.topic_for(caller, request.key_type, &key)?;
                if creation.is_none() {
                    creation = Some(self.ensure_internal_topic(topic).await.map(drop));
                }
                if let Some(Err(error)) = &creation {
                    return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                        .because(format!("{topic} cannot be created: {error}")));
                }
                self.locate_coordinator(listener, topic, &key)
            };
            coordinators.push(match found.await {
                Ok(found) => Coordinator { key, ..found },
                Err(error) => Coordinator {
                    key,
                    port: -1,
                    error_code: error.code,
                    error_message: error.message,
                    ..Default::default()
                },
            });
        }
        match coordinators.pop_if(|_| version < BATCHED_VERSION) {
            Some(Coordinator { error_code, error_message, node_id, host, port, .. }) => {
                FindCoordinatorResponse {
                    error_code,
                    error_message,
                    node_id,
                    host,
                    port,
                    ..Default::default()
                }
            }
            None => FindCoordinatorResponse { coordinators, ..Default::default() },
        }
    }

    fn topic_for(
        &self,
        caller: &Caller,
        key_type: i8,
        key: &str,
    ) -> Result<&'static str, ApiError> {
        let (resource_type, topic) = match key_type {
            GROUP => (ResourceType::Group, OFFSETS_TOPIC),
            TRANSACTION => (ResourceType::TransactionalId, TRANSACTIONS_TOPIC),
            _ => {
                return Err(ErrorCode::INVALID_REQUEST
                    .because(format!("there is no coordinator for keys of type {key_type}")));
            }
        };
        self.authorize(caller, AclOperation::Describe, resource_type, key)?;
        Ok(topic)
    }

    fn locate_coordinator(
        &self,
        listener: &str,
        topic: &str,
        key: &str,
    ) -> Result<Coordinator, ApiError> {
        let image = self.cluster.replicas.image();
        let node_id = coordinator_of(&image, topic, key)?;
        let broker = image.brokers.get(&node_id).filter(|broker| broker.is_live());
        let endpoint = broker
            .and_then(|broker| broker.registration.listeners.get(listener))
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        Ok(Coordinator {
            node_id,
            host: endpoint.host.clone(),
            port: endpoint.port.into(),
            ..Default::default()
        })
    }
}
