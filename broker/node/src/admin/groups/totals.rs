//! Sums up many groups at once, for a list.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tidegate_metadata::{AclOperation, ResourceType};
use tokio::time::{Instant, timeout_at};

use super::GroupAdmin;
use crate::caller::Caller;

const CONCURRENT_GROUPS: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct GroupTotals {
    pub members: usize,
    pub lag: Option<i64>,
    pub topics: BTreeSet<Arc<str>>,
}

impl GroupAdmin {
    /// A group has `None` if the caller may not describe it, or if it was not described in time.
    pub async fn totals(&self, caller: &Caller, names: Vec<String>) -> Vec<Option<GroupTotals>> {
        let deadline = Instant::now() + TIME_LIMIT;
        let sum_up = |name: String| async move {
            // Listing is no attempt on the group, so a refusal must not be audited.
            if !self.authorizer.allows(caller, AclOperation::Describe, ResourceType::Group, &name) {
                return None;
            }
            let report = timeout_at(deadline, self.describe(caller, &name)).await.ok()?.ok()?;
            Some(GroupTotals {
                members: report.members.len(),
                lag: report.lag(),
                topics: report.offsets.into_iter().map(|it| it.partition.topic).collect(),
            })
        };
        stream::iter(names).map(sum_up).buffered(CONCURRENT_GROUPS).collect().await
    }
}
