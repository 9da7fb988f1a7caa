//! Who is calling, and what they may do.

use std::borrow::Cow;
use std::sync::Arc;

use tidegate_metadata::{
    AclOperation, Actor, CLUSTER_RESOURCE, Image, Origin, PatternType, Permission, ResourceType,
    Subject,
};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::{Authenticated, Node};

pub const ANONYMOUS: &str = "User:ANONYMOUS";

#[derive(Clone, Debug)]
pub struct Caller {
    /// As ACLs write it, such as `User:alice`.
    pub principal: Arc<str>,
    /// The client's IP address.
    pub host: Arc<str>,
    pub client_id: Arc<str>,
    pub origin: Origin,
    /// The name of the Kafka listener that the client came in by.
    pub listener: Arc<str>,
    /// The library that the client named in ApiVersions (KIP-511), or else empty.
    pub software_name: Arc<str>,
    /// The Kafka API or gRPC method in hand, for the log.
    pub call: Cow<'static, str>,
    /// Set if the principal comes from a password.
    pub login: Option<Arc<Authenticated>>,
}

impl Caller {
    pub fn anonymous(host: Arc<str>, origin: Origin) -> Self {
        let (principal, call) = (ANONYMOUS.into(), "a call".into());
        let (client_id, listener, software_name, login) = Default::default();
        Self { principal, host, client_id, origin, listener, software_name, call, login }
    }

    pub fn log_in(&mut self, login: Authenticated) {
        (self.principal, self.login) = (login.principal(), Some(login.into()));
    }

    /// Completes only when the password that the caller logged in with is no longer valid.
    pub async fn until_revoked(&self) -> ApiError {
        match &self.login {
            Some(login) => login.until_revoked().await,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn user(&self) -> &str {
        self.principal.strip_prefix("User:").unwrap_or(&self.principal)
    }

    pub(crate) fn actor(&self) -> Actor {
        let [principal, host, client_id] =
            [&self.principal, &self.host, &self.client_id].map(|text| shortened(text).to_owned());
        Actor { principal, host, client_id, origin: self.origin }
    }
}

/// Bounds a client's text for the log and the audit log.
pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

impl Node {
    /// For filtering a list. To refuse a call, use an `authorize` method, which reports it.
    pub fn allows(
        &self,
        caller: &Caller,
        operation: AclOperation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        !self.config().acl_enable
            || self.allows_in(&self.cluster.replicas.image(), caller, operation, kind, name)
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
        is_allowed || !is_covered && self.config().allow_everyone_if_no_acl
    }

    /// Like [`Node::allows`], with Kafka's error for the kind of resource. A denial is reported.
    pub(crate) fn authorize(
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

    /// A caller may use an idempotent producer by that right, or by the right to write anywhere.
    pub(crate) fn authorize_idempotent_write(&self, caller: &Caller) -> Result<(), ApiError> {
        if self.allows_cluster(caller, AclOperation::IdempotentWrite)
            || self.may_write_somewhere(caller)
        {
            return Ok(());
        }
        self.authorize_cluster(caller, AclOperation::IdempotentWrite)
    }

    fn may_write_somewhere(&self, caller: &Caller) -> bool {
        let image = self.cluster.replicas.image();
        let may_write = |name: &str| {
            self.allows_in(&image, caller, AclOperation::Write, ResourceType::Topic, name)
        };
        let named = image.acls.0.iter().filter(|acl| acl.resource_type == ResourceType::Topic);
        self.config().allow_everyone_if_no_acl
            || named.clone().any(|acl| may_write(&acl.resource))
            || named
                .filter(|acl| acl.pattern == PatternType::Prefixed)
                .any(|acl| may_write(&format!("{}*", acl.resource)))
    }

    /// The bit set that Kafka's describe replies carry.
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
        self.config().super_users.split(';').any(|principal| principal.trim() == &*caller.principal)
    }
}
