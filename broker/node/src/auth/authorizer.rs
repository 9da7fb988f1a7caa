//! Decides by the ACLs what a caller may do.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{
    AclOperation, CLUSTER_RESOURCE, Image, PatternType, Permission, ResourceType, Subject,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::refusals::Refusals;
use crate::caller::Caller;

/// It is private to this crate, so a front end cannot make a decision of its own.
pub(crate) struct Authorizer {
    config: Arc<StaticConfig>,
    replicas: Arc<ReplicaManager>,
    refusals: Arc<Refusals>,
}

impl Authorizer {
    pub fn new(
        config: &Arc<StaticConfig>,
        replicas: &Arc<ReplicaManager>,
        refusals: &Arc<Refusals>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            replicas: replicas.clone(),
            refusals: refusals.clone(),
        })
    }

    /// Use this to filter a list. To refuse a call, use an `authorize` method, which also reports
    /// the refusal.
    pub fn allows(
        &self,
        caller: &Caller,
        operation: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        !self.config.broker.acl_enable
            || self.allows_in(&self.replicas.image(), caller, operation, kind, name)
    }

    fn allows_in(
        &self,
        image: &Image,
        caller: &Caller,
        operation: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        if self.is_super_user(caller) {
            return true;
        }
        let (mut is_covered, mut is_allowed) = (false, false);
        for acl in image.acls.covering(kind, name) {
            is_covered = true;
            if acl.applies_to(&caller.principal, &caller.host, operation) {
                if acl.permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || !is_covered && self.config.broker.allow_everyone_if_no_acl
    }

    /// Like [`Self::allows`], but reports a denial, and returns Kafka's error for the kind of
    /// resource.
    pub fn authorize(
        &self,
        caller: &Caller,
        operation: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ApiError> {
        if self.allows(caller, operation, kind, name) {
            return Ok(());
        }
        let (code, subject) = match kind {
            ResourceType::Topic => (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Subject::Topic),
            ResourceType::Group => (ErrorCode::GROUP_AUTHORIZATION_FAILED, Subject::Group),
            ResourceType::Cluster => (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, Subject::Cluster),
            ResourceType::TransactionalId => {
                (ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, Subject::TransactionalId)
            }
        };
        let principal = caller.principal.escape_debug();
        let reason = format!("no ACL lets {principal} {operation} this {kind}");
        self.refusals.report(caller, subject, name, &reason);
        Err(code.because(reason))
    }

    /// Like [`Self::authorize`], for a reply that has no field for a message.
    pub fn check_right(
        &self,
        caller: &Caller,
        right: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ErrorCode> {
        self.authorize(caller, right, kind, name).map_err(|error| error.code)
    }

    /// A plugin's fault can quote records, so its details need the same right as the plugin's log.
    pub fn may_see_fault_details(&self, caller: &Caller) -> bool {
        self.allows_cluster(caller, AclOperation::Alter)
    }

    pub fn may_describe_topic(&self, caller: &Caller, name: &str) -> bool {
        self.allows(caller, AclOperation::Describe, ResourceType::Topic, name)
    }

    pub fn may_list_group(&self, caller: &Caller, group_id: &str) -> bool {
        self.allows(caller, AclOperation::Describe, ResourceType::Cluster, CLUSTER_RESOURCE)
            || self.allows(caller, AclOperation::Describe, ResourceType::Group, group_id)
    }

    pub fn allows_cluster(&self, caller: &Caller, operation: AclOperation) -> bool {
        self.allows(caller, operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    pub fn authorize_topic(
        &self,
        caller: &Caller,
        operation: AclOperation,
        name: &str,
    ) -> Result<(), ApiError> {
        self.authorize(caller, operation, ResourceType::Topic, name)
    }

    pub fn authorize_cluster(
        &self,
        caller: &Caller,
        operation: AclOperation,
    ) -> Result<(), ApiError> {
        self.authorize(caller, operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    /// An idempotent producer needs `IdempotentWrite` on the cluster, or `Write` on any topic.
    pub fn authorize_idempotent_write(&self, caller: &Caller) -> Result<(), ApiError> {
        if self.allows_cluster(caller, AclOperation::IdempotentWrite)
            || self.may_write_somewhere(caller)
        {
            return Ok(());
        }
        self.authorize_cluster(caller, AclOperation::IdempotentWrite)
    }

    fn may_write_somewhere(&self, caller: &Caller) -> bool {
        let image = self.replicas.image();
        let may_write = |name: &str| {
            self.allows_in(&image, caller, AclOperation::Write, ResourceType::Topic, name)
        };
        let named = image.acls.0.iter().filter(|acl| acl.resource_type == ResourceType::Topic);
        self.config.broker.allow_everyone_if_no_acl
            || named.clone().any(|acl| may_write(&acl.resource))
            || named
                .filter(|acl| acl.pattern == PatternType::Prefixed)
                .any(|acl| may_write(&format!("{}*", acl.resource)))
    }

    /// The operations that the caller may do on a resource, as the bit set in Kafka's describe
    /// replies.
    pub fn authorized_operations(&self, caller: &Caller, kind: ResourceType, name: &str) -> i32 {
        use AclOperation::*;
        let offered: &[_] = match kind {
            ResourceType::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            ResourceType::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            ResourceType::TransactionalId => &[Write, Describe],
        };
        offered
            .iter()
            .filter(|&&operation| self.allows(caller, operation, kind, name))
            .map(|&operation| 1 << operation as i32)
            .sum()
    }

    fn is_super_user(&self, caller: &Caller) -> bool {
        self.config
            .broker
            .super_users
            .split(';')
            .any(|principal| principal.trim() == &*caller.principal)
    }
}
