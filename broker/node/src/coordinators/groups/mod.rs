//! Kafka's requests about groups. Each must be sent to the group's coordinator.

mod caller;
mod calls;
mod describe;
mod lag;
mod local;
mod machine;
mod membership;
mod offset_commit;
mod offset_fetch;
mod readers;
mod share;
mod share_calls;
mod share_offsets;

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::ErrorCode;

use self::caller::GroupCaller;
pub(crate) use self::calls::{
    CopyOffsets, DeleteGroup, GroupState, InspectGroup, ListGroups, SetOffsets, call_coordinator,
};
pub use self::calls::{GroupMember, GroupSummary};
pub(crate) use self::lag::GroupLag;
pub use self::lag::GroupOffset;
pub(crate) use self::local::LocalGroups;
use self::machine::GroupMachine;
pub(crate) use self::share_calls::{
    ClaimShareGroup, GetLastReplayed, LoadProgress, SaveProgress, SetShareOffsets,
};
use super::loaded::LoadedCoordinator;
use super::verifier::TransactionVerifier;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::offsets::OffsetFinder;
use crate::plugins::Plugins;

pub struct Groups {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    groups: Arc<LocalGroups>,
    verifier: Arc<TransactionVerifier>,
    finder: Arc<OffsetFinder>,
    plugins: Arc<Plugins>,
    lag: Arc<GroupLag>,
}

impl Groups {
    #[expect(clippy::too_many_arguments, reason = "a service is handed each service that it uses")]
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        groups: &Arc<LocalGroups>,
        verifier: &Arc<TransactionVerifier>,
        finder: &Arc<OffsetFinder>,
        plugins: &Arc<Plugins>,
        lag: &Arc<GroupLag>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            groups: groups.clone(),
            verifier: verifier.clone(),
            finder: finder.clone(),
            plugins: plugins.clone(),
            lag: lag.clone(),
        })
    }

    /// Authorizes the caller on a group, and returns the group's coordinator.
    async fn group_coordinator(
        &self,
        caller: &Caller,
        right: AclOperation,
        group_id: &str,
    ) -> Result<Arc<LoadedCoordinator<GroupMachine>>, ErrorCode> {
        self.authorizer.check_right(caller, right, ResourceType::Group, group_id)?;
        self.groups.for_group(group_id).await
    }

    fn group_caller<'a>(
        &'a self,
        caller: &'a Caller,
        version: i16,
        topic_right: AclOperation,
    ) -> GroupCaller<'a> {
        GroupCaller { authorizer: &self.authorizer, caller, version, topic_right }
    }
}
