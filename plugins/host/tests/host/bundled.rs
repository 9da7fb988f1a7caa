//! Each kind of plugin, through the SDK's side of the ABI and the host's.

use tidegate_plugin_api::{Amendment, Rejection, TopicVerdict, Verdict};

use super::*;

#[tokio::test]
async fn the_list_of_bundled_plugins_tells_the_truth() {
    for listed in HOST.bundled() {
        let module = HOST.load(listed.bytes.into()).await.unwrap();
        assert_eq!(
            (module.digest(), module.kind(), module.uses_position()),
            (listed.digest, listed.kind, listed.uses_position)
        );
        assert_eq!(module.parameters().is_empty(), listed.name == "round-robin");
        // Only these can be put to work before every broker has been upgraded.
        let older = ["header-filter", "json-schema", "key-hash", "round-robin", "topic-rules"];
        assert_eq!(module.has_newer_imports(), !older.contains(&listed.name), "{}", listed.name);
    }
}

#[tokio::test]
async fn a_filter_sees_headers_and_the_reader() {
    let params = [("name", "region"), ("equals-principal", "true")];
    let filter = plugin(bundled("header-filter"), &params).await;
    let verdicts = filter.filter(CONTEXT, Sample::of(&["a", "b", "c"]).batch()).await;
    assert_eq!(verdicts, Ok(vec![Verdict::Keep, Verdict::Drop, Verdict::Keep]));
}

#[tokio::test]
async fn a_partitioner_counts_from_the_position() {
    let partitioner = plugin(bundled("round-robin"), &[]).await;
    let chosen = partitioner.partition(CONTEXT, Sample::of(&[""; 4]).batch(), 3, 2).await;
    assert_eq!(chosen, Ok([2, 0, 1, 2].map(Some).into()));
}

#[tokio::test]
async fn a_record_policy_names_the_bad_record() {
    let policy = plugin(bundled("json-schema"), &[("schema", r#"{"required": ["id"]}"#)]).await;
    let rejections =
        policy.check_records(CONTEXT, Sample::of(&[r#"{"id":1}"#, "{}"]).batch()).await;
    let reason = r#""id" is a required property"#.into();
    assert_eq!(rejections, Ok(vec![Rejection { index: 1, reason }]));
}

#[tokio::test]
async fn a_topic_policy_allows_denies_and_amends() {
    let params = [("protect", "^orders$"), ("max-retention-ms", "9000")];
    let rules = plugin(bundled("topic-rules"), &params).await;
    let create = create("orders");
    assert_eq!(rules.review_topic(&create).await, Ok(TopicVerdict::Allow));

    let before = create.after.clone();
    let delete =
        TopicChange { operation: Operation::Delete, before, after: None, ..create.clone() };
    let reason = "topics that match ^orders$ are protected from deletion".into();
    assert_eq!(rules.review_topic(&delete).await, Ok(TopicVerdict::Deny(reason)));

    let amender = plugin(fixture(Kind::TopicPolicy), &[("act", "echo")]).await;
    let configs = [("retention.ms".into(), "77000".into())].into();
    let amendment = Amendment { partitions: Some(5), replication_factor: None, configs };
    assert_eq!(amender.review_topic(&create).await, Ok(TopicVerdict::Amend(amendment)));
    assert!(amender.review_topic(&delete).await.is_err());
}

#[tokio::test]
async fn bad_parameters_are_refused_with_the_plugins_reason() {
    let refused = configure(bundled("key-hash"), &[("algorithm", "md5")], Arc::default()).await;
    let reason = refused.err().unwrap();
    assert!(reason.starts_with("parameter `algorithm`: unknown variant `md5`"), "{reason}");
}

#[tokio::test]
async fn an_instance_gives_back_the_memory_of_each_call() {
    let redact = plugin(bundled("json-redact"), &[("fields", "secret")]).await;
    let sample = Sample::of(&[&format!(r#"{{"secret": 1, "rest": "{}"}}"#, "x".repeat(200_000))]);
    for _ in 0..200 {
        let verdicts = redact.filter(CONTEXT, sample.batch()).await.unwrap();
        assert!(matches!(verdicts[..], [Verdict::Replace(_)]));
    }
}

#[tokio::test]
async fn json_schema_judges_the_value_that_every_consumer_would_read() {
    let schema = r#"{"required": ["id"], "properties": {"id": {"type": "integer"}}}"#;
    let policy = plugin(bundled("json-schema"), &[("schema", schema)]).await;
    for (value, reason) in [
        (r#"{"id": "text", "id": 1}"#, "an object repeats a name"),
        (r#"{"id": 1, "in": [{"a": 1, "\u0061": 2}]}"#, "an object repeats a name"),
        (r#"{"$serde_json::private::RawValue": "{\"id\": 1}"}"#, "is a required property"),
    ] {
        let rejections = policy.check_records(CONTEXT, Sample::of(&[value]).batch()).await.unwrap();
        assert!(matches!(&rejections[..], [it] if it.reason.contains(reason)), "{rejections:?}");
    }
}

#[tokio::test]
async fn topic_rules_reads_a_retention_as_the_broker_does() {
    let rules = plugin(bundled("topic-rules"), &[("min-retention-ms", "1000")]).await;
    for (retention, is_allowed) in [("-0", false), ("+999", false), ("1000", true), ("-1", true)] {
        let mut change = create("orders");
        change.after.as_mut().unwrap().configs.insert("retention.ms".into(), retention.into());
        let verdict = rules.review_topic(&change).await.unwrap();
        assert_eq!(verdict == TopicVerdict::Allow, is_allowed, "{retention}");
    }
}
