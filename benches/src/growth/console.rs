//! The console's pages with more topics and groups.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tidegate_compat::{Run, Server, browser};
use tidegate_protocol::messages::create_topics::{CreatableTopic, CreateTopicsRequest};

use super::clients::{await_coordinator, join_and_commit};
use super::{SCALES, start};
use crate::rounds::Bench;

/// Each page is loaded afresh in Chromium, with all of its files.
pub fn pages(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (broker, _) = start(bench, &["offsets.topic.num.partitions=4"], 1, &[])?;
        let mut wire = broker.wire();
        for hundred in 0..scale * 10 {
            let topics = (0..100).map(|number| CreatableTopic {
                name: format!("topic-{}", hundred * 100 + number),
                num_partitions: 1,
                replication_factor: 1,
                ..Default::default()
            });
            let topics = topics.collect();
            let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
            let created = wire.call(&request).topics;
            ensure!(created.iter().all(|it| it.error_code.is_ok()), "cannot create the topics");
        }
        await_coordinator(&mut wire);
        (0..scale * 1000).try_for_each(|group| join_and_commit(&mut wire, group.to_string()))?;
        let times = browser(&broker, "timing").run().succeeds();
        for (page, ms) in serde_json::from_str::<BTreeMap<String, f64>>(&times)? {
            bench.record(&format!("{name}: {page}"), "ms until it shows its rows", side, ms);
        }
    }
    Ok(())
}
