//! `MonitorService`.

use std::cmp::Reverse;
use std::time::Duration;

use tidegate_metadata::is_internal_topic;
use tidegate_node::{PartitionFigures, TopicFigures, TroubleKind};
use tidegate_proto as proto;
use tidegate_proto::get_health_response::{Disk, Sample, Trouble};
use tidegate_proto::get_topic_figures_response::Partition;
use tidegate_proto::list_group_figures_response::Group;

use super::{Call, Outcome, asked_page, event};
use crate::page::page;

const DEFAULT_MINUTES: u32 = 60;
const MAX_GROUPS_PER_TOPIC: usize = 20;
/// Each group on a page takes a call to its coordinator.
const MAX_GROUPS_PER_PAGE: u32 = 200;

service!(monitor_service_server::MonitorService {
    get_health(GetHealthRequest) -> GetHealthResponse,
    list_topic_figures(ListTopicFiguresRequest) -> ListTopicFiguresResponse,
    get_topic_figures(GetTopicFiguresRequest) -> GetTopicFiguresResponse,
    list_group_figures(ListGroupFiguresRequest) -> ListGroupFiguresResponse,
    list_recent_events(ListRecentEventsRequest) -> ListRecentEventsResponse,
});

impl Call {
    async fn get_health(
        &self,
        request: proto::GetHealthRequest,
    ) -> Outcome<proto::GetHealthResponse> {
        let minutes = if request.minutes == 0 { DEFAULT_MINUTES } else { request.minutes };
        let period = Duration::from_secs(u64::from(minutes) * 60);
        let health = self.node.monitor.health(&self.caller, period).await?;
        let disks = (health.disks.into_iter()).map(|(id, total_bytes, free_bytes)| Disk {
            broker: id.0,
            total_bytes,
            free_bytes,
        });
        let troubles = health.troubles.into_iter().map(|it| Trouble {
            topic: it.partition.topic.to_string(),
            partition: it.partition.partition.cast_unsigned(),
            state: String::from(match it.kind {
                TroubleKind::Offline => "offline",
                TroubleKind::UnderRepair => "under repair",
                TroubleKind::UnderReplicated => "under-replicated",
            }),
            detail: it.detail,
        });
        let samples = health.samples.iter().map(|it| Sample {
            time_unix_ms: it.time.0,
            produced_bytes_per_second: it.produced_bytes,
            fetched_bytes_per_second: it.fetched_bytes,
            cross_rack_bytes_per_second: it.cross_rack_bytes,
            produced_records_per_second: it.produced_records,
            produce_latency_seconds: it.produce_latency,
            lag: it.lag.round() as i64,
        });
        Ok(proto::GetHealthResponse {
            disks: disks.collect(),
            troubles: troubles.collect(),
            samples: samples.collect(),
            step_seconds: health.step.as_secs() as u32,
            silent_brokers: health.silent.iter().map(|id| id.0).collect(),
        })
    }

    async fn list_topic_figures(
        &self,
        request: proto::ListTopicFiguresRequest,
    ) -> Outcome<proto::ListTopicFiguresResponse> {
        let has_part = contains(&request.name_contains);
        let all = self.node.monitor.names(&self.caller, |name, is_view| {
            (is_view || !request.only_views)
                && (request.include_internal || !is_internal_topic(name))
                && has_part(name)
        });
        let total = all.len() as u32;
        let (names, next_page_token) = page(all, Clone::clone, asked_page!(request))?;
        let topics = self.node.monitor.topics(&self.caller, &names).await?;
        let topics = topics.iter().map(figures).collect();
        Ok(proto::ListTopicFiguresResponse { topics, next_page_token, total })
    }

    async fn get_topic_figures(
        &self,
        request: proto::GetTopicFiguresRequest,
    ) -> Outcome<proto::GetTopicFiguresResponse> {
        let topic = self.node.monitor.topic(&self.caller, &request.name).await?;
        let mut available = topic.partitions.iter().peekable();
        let partitions = (0..topic.partition_count).map(|index| {
            let log = available.next_if(|it| it.index == index);
            Partition {
                index: index.cast_unsigned(),
                start_offset: log.map(|it| it.start.0),
                end_offset: log.map(|it| it.end.0),
                size_bytes: log.map(|it| it.size_bytes),
            }
        });
        let partitions = partitions.collect();
        Ok(proto::GetTopicFiguresResponse { topic: Some(figures(&topic)), partitions })
    }

    async fn list_group_figures(
        &self,
        request: proto::ListGroupFiguresRequest,
    ) -> Outcome<proto::ListGroupFiguresResponse> {
        let has_part = contains(&request.name_contains);
        let mut all = self.node.group_admin.list(&self.caller).await?;
        all.retain(|group| has_part(&group.name));
        let total = all.len() as u32;
        let size = match request.page_size {
            0 => MAX_GROUPS_PER_PAGE,
            size => size.min(MAX_GROUPS_PER_PAGE),
        };
        let (listed, next_page_token) =
            page(all, |it| it.name.clone(), (size, &request.page_token))?;
        let names = listed.iter().map(|group| group.name.clone()).collect();
        let totals = self.node.group_admin.totals(&self.caller, names).await;
        let groups = listed.into_iter().zip(totals).map(|(group, totals)| Group {
            name: group.name,
            state: group.state,
            protocol: group.protocol,
            members: totals.as_ref().map(|it| it.members as u32),
            lag: totals.as_ref().and_then(|it| it.lag),
            topics: totals.iter().flat_map(|it| &it.topics).map(ToString::to_string).collect(),
        });
        Ok(proto::ListGroupFiguresResponse { groups: groups.collect(), next_page_token, total })
    }

    async fn list_recent_events(
        &self,
        request: proto::ListRecentEventsRequest,
    ) -> Outcome<proto::ListRecentEventsResponse> {
        let (all, has_part) = (self.node.audit_log.list(&self.caller, 0)?, contains(&request.text));
        // Several events may share a revision, so their places within it complete the key.
        let revisions = all.chunk_by(|left, right| left.revision == right.revision).rev();
        let newest = revisions.flat_map(|events| events.iter().enumerate().rev());
        let wanted = newest.filter(|(_, it)| {
            has_part(&it.actor.principal) || has_part(&it.name) || has_part(&it.detail)
        });
        let (events, next_page_token) =
            page(wanted, |(place, it)| Reverse((it.revision, *place)), asked_page!(request))?;
        let events = events.iter().map(|(_, it)| event::to_proto(it)).collect();
        Ok(proto::ListRecentEventsResponse { events, next_page_token })
    }
}

/// Tests a text for `part`, in any letter case.
fn contains(part: &str) -> impl Fn(&str) -> bool + use<> {
    let part = part.to_lowercase();
    move |text| part.is_empty() || text.to_lowercase().contains(&part)
}

fn figures(topic: &TopicFigures) -> proto::TopicFigures {
    let is_whole = topic.partitions.len() == topic.partition_count as usize;
    let all = || is_whole.then(|| topic.partitions.iter());
    let length = |it: &PartitionFigures| (it.end - it.start).max(0).cast_unsigned();
    proto::TopicFigures {
        name: topic.name.to_string(),
        is_view: topic.is_view,
        view_of: topic.view_of.as_deref().unwrap_or_default().into(),
        partitions: topic.partition_count.cast_unsigned(),
        size_bytes: all().map(|all| all.map(|it| it.size_bytes).sum()),
        records: all().map(|all| all.map(length).fold(0, u64::saturating_add)),
        records_per_second: all().map(|all| all.map(|it| it.records_per_second).sum()),
        rules: topic.rules.clone(),
        views: topic.views.iter().map(ToString::to_string).collect(),
        groups: topic.groups.iter().take(MAX_GROUPS_PER_TOPIC).cloned().collect(),
        group_count: topic.groups.len() as u32,
        readable: topic.is_readable,
    }
}
