//! A plugin that misbehaves fails only its own call.

use tidegate_plugin_api::{Failure, Verdict};

use super::*;

async fn call(kind: Kind, plugin: &dyn Plugin, subject: &str) -> Result<(), Failure> {
    let sample = Sample::of(&["fine", subject]);
    match kind {
        Kind::TopicPolicy => plugin.review_topic(&create(subject)).await.map(drop),
        Kind::RecordPolicy => plugin.check_records(CONTEXT, sample.batch()).await.map(drop),
        Kind::Partitioner => plugin.partition(CONTEXT, sample.batch(), 3, 0).await.map(drop),
        Kind::Filter => plugin.filter(CONTEXT, sample.batch()).await.map(drop),
    }
}

#[tokio::test]
async fn each_fault_gets_its_failure_and_the_next_call_works() {
    let cases: [(&[Kind], _, _); 9] = [
        (&Kind::ALL, "loop", "ran past its time limit of 200 ms"),
        (&Kind::ALL, "panic", "crashed: panicked at misbehave/src/lib.rs:"),
        (&Kind::ALL, "recurse", "crashed: wasm trap: call stack exhausted"),
        (&Kind::ALL, "exhaust-memory", "ran out of its 16 MiB of memory"),
        (&[Kind::Filter], "wrong-length", "gave a bad answer: 0 verdicts for 2 records"),
        (&[Kind::Partitioner], "wrong-length", "gave a bad answer: 0 verdicts for 2 records"),
        (&[Kind::RecordPolicy], "wrong-length", "gave a bad answer: it rejects record 2 of"),
        (
            &[Kind::Partitioner],
            "out-of-range",
            "gave a bad answer: partition 3 of a topic that has 3",
        ),
        (&[Kind::TopicPolicy], "out-of-range", "gave a bad answer: it amends the partitions"),
    ];
    for (kinds, act, expected) in cases {
        for &kind in kinds {
            let plugin = plugin(fixture(kind), &[("act", act), ("on", "poison")]).await;
            let failure = call(kind, &*plugin, "poison").await.expect_err(act).to_string();
            assert!(failure.starts_with(expected), "{kind} {act}: {failure}");
            assert_eq!(call(kind, &*plugin, "harmless").await, Ok(()), "{kind} {act}");
        }
    }
}

#[tokio::test]
async fn a_log_flood_is_cut_in_length_and_in_rate() {
    let log = Arc::<Lines>::default();
    let plugin = configure(fixture(Kind::Filter), &[("act", "flood-log")], log.clone()).await;
    assert_eq!(call(Kind::Filter, &*plugin.unwrap(), "").await.or_else(timeout_is_fine), Ok(()));
    let lines = log.0.lock();
    assert!(lines.iter().all(|line| line.len() < 1100));
    assert!((101..1000).contains(&lines.len()) && lines[100].ends_with("the rest are dropped"));
}

/// A busy machine may not get through a whole flood in time.
fn timeout_is_fine(failure: Failure) -> Result<(), Failure> {
    if matches!(failure, Failure::Timeout { .. }) { Ok(()) } else { Err(failure) }
}

#[tokio::test]
async fn a_looping_call_shares_its_thread_and_can_be_cancelled() {
    let plugin = plugin(fixture(Kind::Filter), &[("act", "loop"), ("on", "poison")]).await;
    // There are more rounds than instances, so a slot that was not released would block the last
    // call.
    for _ in 0..20 {
        tokio::select! {
            biased;
            outcome = call(Kind::Filter, &*plugin, "poison") => panic!("never yielded: {outcome:?}"),
            () = tokio::task::yield_now() => {}
        }
    }
    assert_eq!(call(Kind::Filter, &*plugin, "harmless").await, Ok(()));
}

#[tokio::test]
async fn a_nan_has_the_same_bits_on_every_processor() {
    let plugin = plugin(fixture(Kind::Filter), &[("act", "divide-zeros")]).await;
    let verdicts = plugin.filter(CONTEXT, Sample::of(&[""]).batch()).await.unwrap();
    let [Verdict::Replace(with)] = &verdicts[..] else { panic!("{verdicts:?}") };
    assert_eq!(with.value.as_deref(), Some(&b"7ff8000000000000"[..]));
}

/// A log sink that blocks the plugin's thread, as an overloaded machine does.
struct Stalling;

impl LogSink for Stalling {
    fn log(&self, _: LogLevel, _: &str) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

#[tokio::test]
async fn time_off_the_processor_does_not_count_against_a_call() {
    let (params, limits) =
        ([("act".into(), "echo".into())].into(), Limits { timeout_ms: 200, memory_mib: 16 });
    let module = HOST.load(fixture(Kind::RecordPolicy)).await.unwrap();
    let plugin =
        module.configure(&params, limits, Environment::new(Arc::new(Stalling))).await.unwrap();
    assert_eq!(plugin.check_records(CONTEXT, Sample::of(&[""; 60]).batch()).await, Ok(vec![]));
}

#[tokio::test]
async fn a_batch_larger_than_the_limits_allow_at_once_is_judged_in_parts() {
    let padded = format!(r#"{{"id": "{}"}}"#, "x".repeat(2000));
    let mut values = vec![padded.as_str(); 10_000];
    values[9_000] = "{}";
    let sample = Sample::of(&values);

    let policy = plugin(bundled("json-schema"), &[("schema", r#"{"required": ["id"]}"#)]).await;
    let rejections = policy.check_records(CONTEXT, sample.batch()).await.unwrap();
    assert_eq!(Vec::from_iter(rejections.iter().map(|it| it.index)), [9_000]);

    let partitioner = plugin(bundled("round-robin"), &[]).await;
    let chosen = partitioner.partition(CONTEXT, sample.batch(), 7, 3).await.unwrap();
    assert!(chosen.into_iter().eq((3..10_003).map(|position| Some(position % 7))));

    let filter = plugin(bundled("header-filter"), &[("name", "region"), ("equals", "eu")]).await;
    let verdicts = filter.filter(CONTEXT, sample.batch()).await.unwrap();
    assert!(verdicts.iter().map(|it| *it == Verdict::Keep).eq((0..10_000).map(|n| n % 2 == 0)));
}
