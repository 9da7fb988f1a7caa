//! `RecordService`.

use tidegate_metadata::ViewFilter;
use tidegate_node::{
    Content, Encoding, NewRecord, OffsetRange, Previewed, ReadRequest, ReadStart, Search,
    ShownRecord, Trial,
};
use tidegate_proto as proto;
use tidegate_proto::read_records_request::Start;
use tidegate_protocol::{Offset, Timestamp};

use super::attachment::limits_from;
use super::{Call, Outcome, count, trial};

const DEFAULT_RECORDS: usize = 50;
const SHORT_TEXT_BYTES: usize = 16 << 10;

service!(record_service_server::RecordService {
    read_records(ReadRecordsRequest) -> ReadRecordsResponse,
    produce_record(ProduceRecordRequest) -> ProduceRecordResponse,
    preview_rule(PreviewRuleRequest) -> PreviewRuleResponse,
    preview_view(PreviewViewRequest) -> PreviewViewResponse,
});

impl Call {
    async fn read_records(
        &self,
        request: proto::ReadRecordsRequest,
    ) -> Outcome<proto::ReadRecordsResponse> {
        let proto::RecordSearch { key, header, text, expression } =
            request.search.unwrap_or_default();
        let ranges = request.ranges.iter().map(|range| OffsetRange {
            partition: count(range.partition),
            start: Offset(range.start),
            end: Offset(range.end),
            stride: range.stride,
        });
        let read = ReadRequest {
            topic: request.topic,
            partition: request.partition.map(count),
            start: match request.start {
                None => ReadStart::End,
                Some(Start::Offset(offset)) => ReadStart::Offset(Offset(offset)),
                Some(Start::TimeUnixMs(ms)) => ReadStart::Time(Timestamp(ms)),
            },
            follows: request.follow,
            search: Search { key, header, text, expression },
            ranges: ranges.collect(),
            limit: if request.limit == 0 { DEFAULT_RECORDS } else { request.limit as usize },
            is_raw: request.raw,
        };
        let step = self.node.record_browser.read(&self.caller, read).await?;
        let max_bytes = if request.whole || request.raw { usize::MAX } else { SHORT_TEXT_BYTES };
        let ranges = step.ranges.iter().map(|range| proto::OffsetRange {
            partition: range.partition.cast_unsigned(),
            start: range.start.0,
            end: range.end.0,
            stride: range.stride,
        });
        Ok(proto::ReadRecordsResponse {
            records: step.records.into_iter().map(|it| record(it, max_bytes)).collect(),
            ranges: ranges.collect(),
            scanned: step.scanned,
            failures: step.failures,
            throttle_ms: step.throttle_ms.cast_unsigned(),
            unreadable: step.unreadable,
            unreadable_reason: step.unreadable_reason.unwrap_or_default(),
        })
    }

    async fn produce_record(
        &self,
        request: proto::ProduceRecordRequest,
    ) -> Outcome<proto::ProduceRecordResponse> {
        let record = NewRecord {
            topic: request.topic,
            partition: request.partition.map(count),
            key: request.key,
            value: request.value,
            headers: request.headers.into_iter().map(|it| (it.name, it.value)).collect(),
            subject: Some(request.subject).filter(|name| !name.is_empty()),
        };
        let (partition, offset) = self.node.record_browser.write(&self.caller, record).await?;
        let (partition, offset) = (partition.cast_unsigned(), offset.map(|it| it.0));
        Ok(proto::ProduceRecordResponse { partition, offset })
    }

    async fn preview_rule(
        &self,
        request: proto::PreviewRuleRequest,
    ) -> Outcome<proto::PreviewRuleResponse> {
        let step =
            |proto::ViewFilter { plugin, version, params }| ViewFilter { plugin, version, params };
        let trial = Trial {
            topic: request.topic.into(),
            view: Some(request.view).filter(|name| !name.is_empty()),
            plugins: request.steps.into_iter().map(step).collect(),
            limits: limits_from(request.limits),
            samples: Vec::new(),
        };
        let records = self.node.previews.rule(&self.caller, trial).await?;
        Ok(proto::PreviewRuleResponse { records: records.into_iter().map(previewed).collect() })
    }

    async fn preview_view(
        &self,
        proto::PreviewViewRequest { view, principal, claims }: proto::PreviewViewRequest,
    ) -> Outcome<proto::PreviewViewResponse> {
        let (records, may_read) =
            self.node.previews.view(&self.caller, &view, &principal, claims.as_deref()).await?;
        let records = records.into_iter().map(previewed).collect();
        Ok(proto::PreviewViewResponse { records, may_read })
    }
}

fn previewed(Previewed { before, verdict, after }: Previewed) -> proto::PreviewedRecord {
    let (verdict, detail) = trial::describe(verdict);
    proto::PreviewedRecord {
        before: Some(record(before, SHORT_TEXT_BYTES)),
        verdict: verdict.into(),
        detail: if after.is_some() { String::new() } else { detail },
        after: after.map(|it| record(it, SHORT_TEXT_BYTES)),
    }
}

fn record(record: ShownRecord, max_bytes: usize) -> proto::Record {
    let shown = |it: Option<Content>| it.map(|it| content(it, max_bytes));
    let header = |(name, value)| proto::RecordHeader { name, value: shown(value) };
    proto::Record {
        partition: record.partition.cast_unsigned(),
        offset: record.offset.0,
        timestamp_unix_ms: record.timestamp.0,
        key: shown(record.key),
        value: shown(record.value),
        headers: record.headers.into_iter().map(header).collect(),
    }
}

fn content(content: Content, max_bytes: usize) -> proto::Content {
    let Content { mut text, encoding, size_bytes, fault } = content;
    let truncated = text.len() > max_bytes;
    text.truncate(text.floor_char_boundary(max_bytes));
    let encoding = match encoding {
        Encoding::Text => proto::Encoding::Text,
        Encoding::Base64 => proto::Encoding::Base64,
        Encoding::Schema => proto::Encoding::Schema,
    };
    let (size_bytes, fault) = (size_bytes as u64, fault.unwrap_or_default());
    proto::Content { text, encoding: encoding.into(), size_bytes, truncated, fault }
}
