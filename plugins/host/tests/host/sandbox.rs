//! A plugin that misbehaves costs its own call alone.

use tidegate_plugin_api::Failure;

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
    // More rounds than there are instances, so a turn that was not given back would show.
    for _ in 0..20 {
        tokio::select! {
            biased;
            outcome = call(Kind::Filter, &*plugin, "poison") => panic!("never yielded: {outcome:?}"),
            () = tokio::task::yield_now() => {}
        }
    }
    assert_eq!(call(Kind::Filter, &*plugin, "harmless").await, Ok(()));
}
