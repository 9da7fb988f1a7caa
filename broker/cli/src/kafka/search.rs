//! The part of `consume` that has the broker search, so that only the matches are sent.

use std::time::Duration;

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_proto::{self as proto, Encoding, ReadRecordsRequest};

use super::record::{Content, Headers, JsonRecord};
use crate::admin::Admin;
use crate::output;

const MAX_RECORDS: usize = 500;
const FOLLOW_PAUSE: Duration = Duration::from_millis(500);

/// Hands `print` up to `remaining` matches, a step at a time.
pub async fn search(
    admin: &Admin,
    mut request: ReadRecordsRequest,
    mut remaining: usize,
    print: impl Fn(&[JsonRecord]),
) -> Result<()> {
    let (mut service, mut has_warned) = (admin.records().await?, false);
    let mut failures = Vec::new();
    while remaining > 0 {
        request.limit = remaining.min(MAX_RECORDS) as u32;
        let step = service.read_records(request.clone()).await?.into_inner();
        remaining = remaining.saturating_sub(step.records.len());
        print(&step.records.into_iter().map(to_json).collect::<Result<Vec<_>>>()?);
        if step.unreadable > 0 && !std::mem::replace(&mut has_warned, true) {
            let reason = &step.unreadable_reason;
            output::warn(&format!(
                "passing over records that cannot be tested; the first: {reason}"
            ));
        }
        match step.failures.first() {
            Some(failure) if !request.follow => bail!("{failure}"),
            Some(failure) if step.failures != failures => output::warn(failure),
            _ => {}
        }
        (request.ranges, failures) = (step.ranges, step.failures);
        if request.ranges.is_empty() && !request.follow {
            break;
        }
        let is_behind = failures.is_empty() && request.ranges.iter().any(|it| it.start < it.end);
        let pause = if is_behind { Duration::ZERO } else { FOLLOW_PAUSE };
        tokio::time::sleep(pause.max(Duration::from_millis(step.throttle_ms.into()))).await;
    }
    Ok(())
}

fn to_json(record: proto::Record) -> Result<JsonRecord> {
    let headers = record.headers.into_iter().map(|it| Ok((it.name, to_bytes(it.value)?)));
    Ok(JsonRecord {
        partition: record.partition.cast_signed(),
        offset: record.offset,
        timestamp: record.timestamp_unix_ms,
        key: to_bytes(record.key)?,
        value: to_bytes(record.value)?,
        headers: Headers(headers.collect::<Result<_>>()?),
    })
}

fn to_bytes(content: Option<proto::Content>) -> Result<Option<Content>> {
    let Some(content) = content else { return Ok(None) };
    Ok(Some(Content(match content.encoding() {
        Encoding::Base64 => BASE64_STANDARD.decode(content.text)?,
        _ => content.text.into(),
    })))
}
