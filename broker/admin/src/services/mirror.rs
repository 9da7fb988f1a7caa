//! `MirrorService`.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tidegate_metadata::MirrorSettings;
use tidegate_node::{MirrorReport, MirroredPartition, MirroredTopicReport, Omission, Verification};
use tidegate_proto as proto;

use super::{Call, Outcome, asked_page, count, intent};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::required;

const USUAL_PROMOTION_SECONDS: u32 = 120;

service!(mirror_service_server::MirrorService {
    create_mirror(CreateMirrorRequest) -> CreateMirrorResponse,
    update_mirror(UpdateMirrorRequest) -> UpdateMirrorResponse,
    list_mirrors(ListMirrorsRequest) -> ListMirrorsResponse,
    get_mirror(GetMirrorRequest) -> GetMirrorResponse,
    set_mirror_paused(SetMirrorPausedRequest) -> SetMirrorPausedResponse,
    promote_mirror(PromoteMirrorRequest) -> PromoteMirrorResponse,
    fail_over_mirror(FailOverMirrorRequest) -> FailOverMirrorResponse,
    delete_mirror(DeleteMirrorRequest) -> DeleteMirrorResponse,
} streams VerifyMirrorStream: verify_mirror(VerifyMirrorRequest) -> VerifyMirrorResponse);

impl Call {
    async fn create_mirror(
        &self,
        request: proto::CreateMirrorRequest,
    ) -> Outcome<proto::CreateMirrorResponse> {
        let (name, settings) = settings_of(required(request.mirror, "mirror")?);
        let properties = request.source_config.unwrap_or_default().properties;
        let creating = self.node.mirror_admin.create(
            &self.caller,
            name,
            settings,
            properties,
            intent(request.validate_only),
        );
        Ok(proto::CreateMirrorResponse { status: Some(status_of(creating.await?)) })
    }

    async fn update_mirror(
        &self,
        request: proto::UpdateMirrorRequest,
    ) -> Outcome<proto::UpdateMirrorResponse> {
        let (name, settings) = settings_of(required(request.mirror, "mirror")?);
        let (properties, intent) =
            (request.source_config.map(|it| it.properties), intent(request.validate_only));
        self.node
            .mirror_admin
            .update(&self.caller, &name, settings, properties, request.expected_revision, intent)
            .await?;
        Ok(proto::UpdateMirrorResponse {})
    }

    async fn list_mirrors(
        &self,
        request: proto::ListMirrorsRequest,
    ) -> Outcome<proto::ListMirrorsResponse> {
        let all = self.node.mirror_admin.list(&self.caller).await?;
        let (reports, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        let mut mirrors: Vec<_> = reports.into_iter().map(status_of).collect();
        mirrors.iter_mut().flat_map(|it| &mut it.topics).for_each(|topic| topic.partitions.clear());
        Ok(proto::ListMirrorsResponse { mirrors, next_page_token })
    }

    async fn get_mirror(
        &self,
        request: proto::GetMirrorRequest,
    ) -> Outcome<proto::GetMirrorResponse> {
        let report = self.node.mirror_admin.describe(&self.caller, &request.name).await?;
        Ok(proto::GetMirrorResponse { status: Some(status_of(report)) })
    }

    async fn set_mirror_paused(
        &self,
        request: proto::SetMirrorPausedRequest,
    ) -> Outcome<proto::SetMirrorPausedResponse> {
        self.node
            .mirror_admin
            .set_paused(&self.caller, &request.name, request.paused, intent(request.validate_only))
            .await?;
        Ok(proto::SetMirrorPausedResponse {})
    }

    async fn verify_mirror(
        &self,
        request: proto::VerifyMirrorRequest,
    ) -> Outcome<impl Stream<Item = Outcome<proto::VerifyMirrorResponse>> + use<>> {
        Ok(self
            .node
            .mirror_admin
            .verify(&self.caller, &request.name, request.topic.as_deref())?
            .map_ok(verification_of))
    }

    async fn promote_mirror(
        &self,
        request: proto::PromoteMirrorRequest,
    ) -> Outcome<proto::PromoteMirrorResponse> {
        let limit =
            Duration::from_secs(request.timeout_seconds.unwrap_or(USUAL_PROMOTION_SECONDS).into());
        let promoting = self.node.mirror_admin.promote(
            &self.caller,
            &request.name,
            request.topic,
            limit,
            intent(request.validate_only),
        );
        Ok(proto::PromoteMirrorResponse { status: Some(status_of(promoting.await?)) })
    }

    async fn fail_over_mirror(
        &self,
        request: proto::FailOverMirrorRequest,
    ) -> Outcome<proto::FailOverMirrorResponse> {
        let failing_over = self.node.mirror_admin.fail_over(
            &self.caller,
            &request.name,
            request.topic,
            intent(request.validate_only),
        );
        Ok(proto::FailOverMirrorResponse { status: Some(status_of(failing_over.await?)) })
    }

    async fn delete_mirror(
        &self,
        request: proto::DeleteMirrorRequest,
    ) -> Outcome<proto::DeleteMirrorResponse> {
        let proto::DeleteMirrorRequest { name, delete_topics, expected_revision, validate_only } =
            request;
        self.node
            .mirror_admin
            .delete(&self.caller, &name, delete_topics, expected_revision, intent(validate_only))
            .await?;
        Ok(proto::DeleteMirrorResponse {})
    }
}

fn settings_of(mirror: proto::Mirror) -> (String, MirrorSettings) {
    let settings = MirrorSettings {
        source: mirror.source,
        topic_patterns: mirror.topic_patterns,
        excluded_patterns: mirror.excluded_patterns,
        copies_acls: mirror.acls,
        schema_registry: mirror.schema_registry,
        bytes_per_second: mirror.rate_limit,
        replication_factor: mirror.replication_factor.map(count),
        is_paused: mirror.paused,
    };
    (mirror.name, settings)
}

fn status_of(report: MirrorReport) -> proto::MirrorStatus {
    let MirrorReport { name, revision, settings, problem, topics, groups, omissions } = report;
    let mirror = proto::Mirror {
        name,
        source: settings.source,
        topic_patterns: settings.topic_patterns,
        excluded_patterns: settings.excluded_patterns,
        acls: settings.copies_acls,
        schema_registry: settings.schema_registry,
        rate_limit: settings.bytes_per_second,
        replication_factor: settings.replication_factor.map(i32::cast_unsigned),
        paused: settings.is_paused,
        revision,
    };
    let groups = groups.into_iter().map(|it| proto::MirroredGroup {
        name: it.name,
        state: it.readiness.number(),
        detail: it.detail,
    });
    let omissions = omissions.into_iter().map(|Omission { kind, name, reason }| proto::Omission {
        kind,
        name,
        reason,
    });
    let topics: Vec<_> = topics.into_iter().map(topic_of).collect();
    let copying = || topics.iter().filter(|it| it.state() != proto::MirrorState::Promoted);
    proto::MirrorStatus {
        lag: copying().map(|it| it.lag).sum(),
        held_up_topics: topics.iter().filter(|it| !it.problem.is_empty()).count() as u32,
        promoted_topics: (topics.len() - copying().count()) as u32,
        mirror: Some(mirror),
        problem,
        topics,
        groups: groups.collect(),
        omissions: omissions.collect(),
    }
}

fn topic_of(topic: MirroredTopicReport) -> proto::MirroredTopic {
    let partition = |(partition, it): (u32, &MirroredPartition)| proto::MirroredPartition {
        partition,
        copied_end: it.copied_end.map(|end| end.0),
        source_end: it.source_end.map(|end| end.0),
        source_end_current: it.is_source_end_current,
        aborted_transactions: it.aborted_transactions.cast_unsigned(),
    };
    let (lag, partitions) = (topic.lag(), (0..).zip(&topic.partitions).map(partition).collect());
    proto::MirroredTopic {
        name: topic.name,
        state: topic.state.number(),
        lag,
        problem: topic.problem,
        partitions,
    }
}

fn verification_of(verification: Verification) -> proto::VerifyMirrorResponse {
    let Verification { partition, offsets, equal_records, compacted_records, differences } =
        verification;
    let differences = differences.into_iter().map(|it| proto::Difference {
        kind: it.kind.number(),
        first_offset: it.offsets.start.0,
        last_offset: it.offsets.end.0 - 1,
    });
    proto::VerifyMirrorResponse {
        topic: partition.topic.to_string(),
        partition: partition.partition.cast_unsigned(),
        start_offset: offsets.start.0,
        end_offset: offsets.end.0,
        equal_records,
        compacted_records,
        differences: differences.collect(),
    }
}
