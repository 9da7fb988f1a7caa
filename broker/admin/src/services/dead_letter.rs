//! `DeadLetterService`.

use tidegate_node::{DeadLetterGroup, ReplayCounts};
use tidegate_proto as proto;

use super::{Call, Outcome};

service!(dead_letter_service_server::DeadLetterService {
    list_dead_letters(ListDeadLettersRequest) -> ListDeadLettersResponse,
    replay_dead_letters(ReplayDeadLettersRequest) -> ReplayDeadLettersResponse,
});

impl Call {
    async fn list_dead_letters(
        &self,
        request: proto::ListDeadLettersRequest,
    ) -> Outcome<proto::ListDeadLettersResponse> {
        let listing =
            self.node.dead_letter_admin.list(&self.caller, &request.topic, &request.page_token);
        let (groups, next_page_token) = listing.await?;
        let groups = groups.into_iter().map(to_proto).collect();
        Ok(proto::ListDeadLettersResponse { groups, next_page_token })
    }

    async fn replay_dead_letters(
        &self,
        request: proto::ReplayDeadLettersRequest,
    ) -> Outcome<proto::ReplayDeadLettersResponse> {
        let proto::ReplayDeadLettersRequest { topic, page_token, group } = &request;
        let group = Some(group.as_str()).filter(|group| !group.is_empty());
        let replaying = self.node.dead_letter_admin.replay(&self.caller, topic, group, page_token);
        let (ReplayCounts { accepted, diverted_again, without_value }, next_page_token) =
            replaying.await?;
        Ok(proto::ReplayDeadLettersResponse {
            accepted,
            diverted_again,
            without_value,
            next_page_token,
        })
    }
}

fn to_proto(group: DeadLetterGroup) -> proto::DeadLetterGroup {
    let DeadLetterGroup { dead_letter_topic, rule, reason, principal, count, latest } = group;
    let (dead_letter_topic, latest_unix_ms) = (dead_letter_topic.to_string(), latest.0);
    proto::DeadLetterGroup { dead_letter_topic, rule, reason, principal, count, latest_unix_ms }
}
