//! Filters in a chain, and what survives them.

use tidegate_plugin_api::{ChainFailure, Failure, KeptRecords, OnFilterError, run_chain};
use tidegate_protocol::records::Records;

use super::*;

/// The surviving records as text, and how many each step dropped.
async fn run(
    filters: &[Arc<dyn Plugin>],
    values: &[&str],
    on_error: OnFilterError,
) -> Result<(Vec<String>, [u32; 3]), ChainFailure> {
    let (sample, mut dropped) = (Sample::of(values), [0; 3]);
    let batch = sample.batch();
    let survivors = run_chain(filters, CONTEXT, batch, on_error, &mut |call| {
        dropped[call.step] += call.dropped
    })
    .await;
    let records = match survivors?.survivors {
        KeptRecords::All => batch.records.to_vec(),
        KeptRecords::None => Vec::new(),
        KeptRecords::Some { records, .. } => records,
    };
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"null")).into_owned();
    let lines = Records::new(&records).map(Result::unwrap).map(|record| {
        let headers: Vec<_> = record.headers().map(|header| text(header.value)).collect();
        let (offset, time) = (record.offset_delta, record.timestamp_delta);
        format!("+{offset} +{time}ms {} {} {headers:?}", text(record.key), text(record.value))
    });
    Ok((lines.collect(), dropped))
}

#[tokio::test]
async fn survivors_keep_their_offsets_times_keys_and_headers() {
    let filters = [
        plugin(bundled("json-filter"), &[("field", "ok"), ("equals", "true")]).await,
        plugin(bundled("json-redact"), &[("fields", "ssn")]).await,
    ];
    let values = [r#"{"ok":false}"#, r#"{"ok":true,"ssn":1}"#, r#"{"ok":true}"#];
    let (lines, dropped) = run(&filters, &values, OnFilterError::Fail).await.unwrap();
    assert_eq!(lines, [r#"+1 +1ms 1 {"ok":true} ["us"]"#, r#"+2 +2ms 2 {"ok":true} ["eu"]"#]);
    assert_eq!(dropped, [1, 0, 0]);
}

#[tokio::test]
async fn a_filter_sees_its_context_and_replaces_headers() {
    let filters = [plugin(fixture(Kind::Filter), &[("act", "echo"), ("on", "b")]).await];
    let (lines, _) = run(&filters, &["a", "b"], OnFilterError::Fail).await.unwrap();
    assert_eq!(lines[1], r#"+1 +1ms 1 null ["orders-2 User:eu shop Some(101) 5001", "null"]"#);
}

#[tokio::test]
async fn a_failure_stops_the_chain_or_drops_its_record_alone() {
    let filters = [
        plugin(fixture(Kind::Filter), &[("act", "panic"), ("on", "poison")]).await,
        plugin(bundled("json-redact"), &[("fields", "ssn")]).await,
    ];
    let values = [r#"{"ssn":"poison"}"#, r#"{"ssn":1}"#];
    let stopped = run(&filters, &values, OnFilterError::Fail).await;
    assert!(matches!(stopped, Err(ChainFailure { step: 0, failure: Failure::Trap(_) })));

    let (lines, dropped) = run(&filters, &values, OnFilterError::Drop).await.unwrap();
    assert_eq!((lines, dropped), (vec![r#"+1 +1ms 1 {} ["us"]"#.into()], [1, 0, 0]));
}

#[tokio::test]
async fn a_chain_that_drops_stops_at_its_last_verdict_and_then_fails_on_the_open_breaker() {
    let filters = [plugin(fixture(Kind::Filter), &[("act", "loop")]).await];
    let (sample, mut judged) = (Sample::of(&["a"; 10]), 0);
    let stopped = loop {
        match run_chain(&filters, CONTEXT, sample.batch(), OnFilterError::Drop, &mut |_| {}).await {
            Ok(part) => {
                assert_eq!(part.survivors, KeptRecords::None);
                judged += part.stopped_after.unwrap() + 1;
            }
            Err(stopped) => break stopped,
        }
    };
    assert_eq!((judged, stopped), (5, ChainFailure { step: 0, failure: Failure::BreakerOpen }));
}

#[tokio::test]
async fn no_record_survives_past_the_point_where_any_filter_stopped() {
    let looping = async |on| plugin(fixture(Kind::Filter), &[("act", "loop"), ("on", on)]).await;
    let filters = [looping("first").await, looping("second").await];
    let pairs = [["fine", "second"].repeat(4), ["fine", "first"].repeat(4)];
    let sample = Sample::of(&pairs.concat());
    let judged = run_chain(&filters, CONTEXT, sample.batch(), OnFilterError::Drop, &mut |_| {})
        .await
        .unwrap();
    let KeptRecords::Some { records, .. } = judged.survivors else { panic!("{judged:?}") };
    let kept: Vec<_> = Records::new(&records).map(|it| it.unwrap().offset_delta).collect();
    let last = judged.stopped_after.unwrap();
    assert!(last < 7 && kept.into_iter().eq((0..=last).step_by(2)));
}
