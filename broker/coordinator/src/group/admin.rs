//! Listing, describing and deleting groups.

use std::collections::HashSet;

use tidegate_protocol::messages::list_groups::ListedGroup;
use tidegate_protocol::messages::{ListGroupsRequest, consumer_group_describe, describe_groups};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Context, Group, GroupCoordinator, Membership, Step, Topics, embedded};

fn not_found(group_id: &str, kind: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("Group {group_id} {kind}."))
}

/// Returns a test that accepts the names in `wanted`, ignoring case. If `wanted` is empty, it
/// accepts every name.
fn filter(wanted: &[String]) -> impl Fn(&str) -> bool {
    let wanted: HashSet<_> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| wanted.is_empty() || wanted.contains(&name.to_ascii_lowercase())
}

impl GroupCoordinator {
    pub fn list(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
        let listed = self.groups.iter().filter_map(|(group_id, group)| {
            let (group_type, protocol_type, state) = match &group.membership {
                Membership::Classic(group) => {
                    ("classic", group.protocol_type(), group.state_name())
                }
                Membership::Consumer(group) => ("consumer", embedded::CONSUMER, group.state_name()),
                Membership::Share(group) => ("share", "share", group.state_name()),
            };
            (states(state) && types(group_type)).then(|| ListedGroup {
                group_id: group_id.clone(),
                protocol_type: protocol_type.to_owned(),
                group_state: state.to_owned(),
                group_type: group_type.to_owned(),
            })
        });
        listed.collect()
    }

    pub fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    fn membership(&self, group_id: &str) -> Result<&Membership, ApiError> {
        self.groups
            .get(group_id)
            .map(|group| &group.membership)
            .ok_or_else(|| not_found(group_id, "not found"))
    }

    /// The reply's group id is left for the caller to fill in.
    pub fn describe_classic(
        &self,
        group_id: &str,
    ) -> Result<describe_groups::DescribedGroup, ApiError> {
        match self.membership(group_id)? {
            Membership::Classic(group) => Ok(group.describe()),
            _ => Err(not_found(group_id, "is not a classic group")),
        }
    }

    /// The reply's group id is left for the caller to fill in.
    pub fn describe_consumer(
        &self,
        group_id: &str,
        topics: &dyn Topics,
    ) -> Result<consumer_group_describe::DescribedGroup, ApiError> {
        match self.membership(group_id)? {
            Membership::Consumer(group) => Ok(group.describe(topics)),
            _ => Err(not_found(group_id, "is not a consumer group")),
        }
    }

    /// Deletes an empty group with its offsets.
    pub fn delete(&mut self, group_id: &str, context: &Context<'_>) -> Result<(), ErrorCode> {
        self.with_group(group_id, context, |group, step| {
            if group.is_blank() {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            if !group.membership.is_empty() {
                return Err(ErrorCode::NON_EMPTY_GROUP);
            }
            group.delete(step);
            Ok(())
        })
    }
}

impl Group {
    pub(super) fn delete(&mut self, step: &mut Step<'_>) {
        self.offsets.delete_where(step, |_, _, _| true);
        std::mem::take(&mut self.membership).write_tombstones(step);
    }
}
