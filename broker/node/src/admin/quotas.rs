//! Lists and changes the quotas. `QuotaManager` enforces them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{
    AclOperation, Command, Intent, QuotaEntity, Quotas, Revision, RevisionKey,
};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

#[derive(Clone, Debug)]
pub struct QuotaEntry {
    pub entity: QuotaEntity,
    pub rates: Quotas,
    pub revision: Revision,
}

pub struct QuotaAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
}

impl QuotaAdmin {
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

    pub fn list(&self, caller: &Caller) -> Result<Vec<QuotaEntry>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let image = self.replicas.image();
        let entries = image.quotas.clone().into_iter().map(|(entity, rates)| {
            let revision = image.revision_of(&RevisionKey::Quota(entity.clone()));
            QuotaEntry { entity, rates, revision }
        });
        Ok(entries.collect())
    }

    /// A value of `None` removes its key.
    pub async fn alter(
        &self,
        caller: &Caller,
        entity: QuotaEntity,
        values: BTreeMap<String, Option<f64>>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::AlterConfigs)?;
        // JSON would carry NaN or infinity to the controller as `null`, which removes the key.
        if values.values().flatten().any(|rate| !rate.is_finite()) {
            return Err(ErrorCode::INVALID_REQUEST.because("a quota must be a finite number"));
        }
        self.changes
            .submit(caller, Command::AlterQuotas { entity, values, expected }, intent)
            .await
            .map(drop)
    }
}
