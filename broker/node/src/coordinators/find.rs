//! FindCoordinator.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, OFFSETS_TOPIC, ResourceType, TRANSACTIONS_TOPIC};
use tidegate_protocol::messages::find_coordinator::Coordinator;
use tidegate_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tidegate_protocol::{ApiError, ErrorCode};

use super::set::coordinator_of;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::endpoint_of;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_VERSION: i16 = 4;

pub struct CoordinatorFinder {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
}

impl CoordinatorFinder {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
        })
    }

    /// Creates the internal topic when it is first needed. The addresses are those of the caller's
    /// listener.
    pub async fn find(
        &self,
        caller: &Caller,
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
                    creation = Some(self.changes.ensure_internal_topic(topic).await.map(drop));
                }
                if let Some(Err(error)) = &creation {
                    return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                        .because(format!("{topic} cannot be created: {error}")));
                }
                self.locate_coordinator(&caller.listener, topic, &key)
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
        self.authorizer.authorize(caller, AclOperation::Describe, resource_type, key)?;
        Ok(topic)
    }

    fn locate_coordinator(
        &self,
        listener: &str,
        topic: &str,
        key: &str,
    ) -> Result<Coordinator, ApiError> {
        let image = self.replicas.image();
        let node_id = coordinator_of(&image, topic, key)?;
        let endpoint =
            endpoint_of(&image, listener, node_id).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        Ok(Coordinator {
            node_id,
            host: endpoint.host.clone(),
            port: endpoint.port.into(),
            ..Default::default()
        })
    }
}
