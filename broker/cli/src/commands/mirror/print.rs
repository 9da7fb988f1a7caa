//! Prints what the broker reports of mirrors.

use serde_json::{Value, json};
use tidegate_proto::{MirrorStatus, MirroredPartition, VerifyMirrorResponse};

use crate::admin::Admin;
use crate::commands::DryRun;
use crate::output::{self, counted};

pub fn list(admin: &Admin, all: &[MirrorStatus]) {
    let row = |status: &MirrorStatus| {
        let (topics, problems) = (status.topics.len(), status.held_up_topics);
        json!({"mirror": status.mirror, "topics": topics, "lag": status.lag, "problems": problems})
    };
    let columns =
        "mirror/name mirror/source mirror/topic_patterns mirror/paused topics lag problems";
    admin.output().print(&all, |_| output::table(&all.iter().map(row).collect(), columns));
}

pub fn description(admin: &Admin, status: &MirrorStatus) {
    admin.output().print(status, |status| {
        let paths = "name source topic_patterns excluded_patterns acls schema_registry rate_limit paused revision";
        output::fields(&status["mirror"], paths);
        sections(status);
    });
}

pub fn outcome(admin: &Admin, dry_run: DryRun, status: &MirrorStatus, sentence: &str) {
    admin.output().print(status, |value| {
        dry_run.report(admin, value, sentence);
        sections(value);
        if status.topics.is_empty() && status.problem.is_empty() {
            output::warn(
                "no topic comes over yet; the mirror sees only those that it may describe",
            );
        }
    });
}

pub fn failover(admin: &Admin, dry_run: DryRun, status: &MirrorStatus) {
    let all =
        status.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let rows = all.filter_map(|(topic, it)| {
        let MirroredPartition { partition, copied_end, source_end, aborted_transactions, .. } = *it;
        let from = copied_end.unwrap_or(0);
        let missing = match source_end.filter(|&end| end > from) {
            Some(end) if it.source_end_current => format!("{from} to {}", end - 1),
            Some(end) => format!("{from} to {}, and any later", end - 1),
            None if it.source_end_current => String::new(),
            None => format!("any from {from} on"),
        };
        (!missing.is_empty() || aborted_transactions > 0).then(|| {
            json!({"topic": topic.name, "partition": partition, "missing_offsets": missing, "aborted_transactions": aborted_transactions})
        })
    });
    admin.output().print(status, |value| {
        dry_run.report(
            admin,
            value,
            &format!("Failed over {}", counted(status.topics.len(), "topic")),
        );
        output::section(
            "What may be missing",
            &rows.collect(),
            "topic partition missing_offsets aborted_transactions",
        );
        output::section("Groups", &value["groups"], "name state detail");
        warn_of_problem(value);
    });
}

pub fn verification(admin: &Admin, partitions: &[VerifyMirrorResponse]) {
    admin.output().print(&partitions, |_| {
        let sum = |count: fn(&VerifyMirrorResponse) -> u64| partitions.iter().map(count).sum::<u64>() as usize;
        let (equal, compacted) = (sum(|it| it.equal_records), sum(|it| it.compacted_records));
        output::line(&format!("Found {} equal in {}.", counted(equal, "record"), counted(partitions.len(), "partition")));
        if compacted > 0 {
            output::line(&format!("Compaction has removed {} from one side only.", counted(compacted, "record")));
        }
        let rows = partitions.iter().flat_map(|it| {
            it.differences.iter().map(|difference| json!({"topic": it.topic, "partition": it.partition, "at": difference}))
        });
        output::section("Differences", &rows.collect(), "topic partition at/first_offset at/last_offset at/kind");
    });
}

fn sections(status: &Value) {
    output::section("Topics", &status["topics"], "name state lag problem");
    output::section("Groups", &status["groups"], "name state detail");
    output::section("Not carried over", &status["omissions"], "kind name reason");
    warn_of_problem(status);
}

fn warn_of_problem(status: &Value) {
    status["problem"].as_str().into_iter().filter(|it| !it.is_empty()).for_each(output::warn);
}
