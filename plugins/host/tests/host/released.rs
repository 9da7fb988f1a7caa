//! Modules that were built with the first release's SDK, one of each kind.

use tidegate_plugin_api::{Failure, TopicVerdict, Verdict};

use super::*;

fn released(name: &str) -> Bytes {
    let path = format!("{}/tests/released/{name}.wasm", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(path).unwrap().into()
}

#[tokio::test]
async fn a_filter_drops_and_rewrites() {
    let filter = plugin(released("header-filter"), &[("name", "region"), ("equals", "eu")]).await;
    let verdicts = filter.filter(CONTEXT, Sample::of(&["a", "b"]).batch()).await;
    assert_eq!(verdicts, Ok(vec![Verdict::Keep, Verdict::Drop]));

    let redact = plugin(released("json-redact"), &[("fields", "ssn")]).await;
    let verdicts = redact.filter(CONTEXT, Sample::of(&[r#"{"ssn":1}"#]).batch()).await.unwrap();
    assert!(matches!(&verdicts[..], [Verdict::Replace(with)] if with.value == Some(b"{}".into())));
}

#[tokio::test]
async fn a_partitioner_reads_the_position() {
    let partitioner = plugin(released("round-robin"), &[]).await;
    let chosen = partitioner.partition(CONTEXT, Sample::of(&[""; 3]).batch(), 3, 2).await;
    assert_eq!(chosen, Ok([2, 0, 1].map(Some).into()));
}

#[tokio::test]
async fn a_record_policy_accepts_and_reports_its_panic() {
    let params = [("act", "panic"), ("on", "poison")];
    let policy = plugin(released("misbehave-record-policy"), &params).await;
    assert_eq!(policy.check_records(CONTEXT, Sample::of(&["fine"]).batch()).await, Ok(vec![]));
    let failure = policy.check_records(CONTEXT, Sample::of(&["poison"]).batch()).await;
    assert!(matches!(failure, Err(Failure::Trap(message)) if message.contains("asked to")));
}

#[tokio::test]
async fn a_topic_policy_allows_and_denies() {
    let rules = plugin(released("topic-rules"), &[("name-pattern", "^app")]).await;
    assert_eq!(rules.review_topic(&create("app")).await, Ok(TopicVerdict::Allow));
    let denial = TopicVerdict::Deny("the name must match ^app".into());
    assert_eq!(rules.review_topic(&create("other")).await, Ok(denial));
}
