//! The metadata and the start of a broker with more segments in remote storage.

use anyhow::Result;
use tidegate_compat::wait_until;

use super::{RESTART, SCALES, crash, start};
use crate::load::Shape;
use crate::machine::resident_mib;
use crate::rounds::{Bench, RESIDENT};
use crate::tiered::{OFFLOAD_CHECK, OFFLOADED, file_bytes};

const PARTITIONS: usize = 200;
const SEGMENTS: usize = 1000;

/// Each write to a partition becomes one segment, because the next waits for its upload.
pub fn segments(bench: &mut Bench, name: &str) -> Result<()> {
    for (side, scale) in SCALES.into_iter().enumerate() {
        let store = tempfile::tempdir()?;
        let url = format!("remote.storage.url=file://{}", store.path().display());
        let (mut broker, mut topic) =
            start(bench, &[OFFLOAD_CHECK, &url], PARTITIONS as i32, &OFFLOADED)?;
        let shape = Shape { connections: 1, ..Shape::keyed(1) };
        for written in 1..=scale * SEGMENTS / PARTITIONS {
            bench.runtime.block_on(topic.produce(shape, std::time::Duration::MAX, 1))?;
            wait_until("the uploads", || {
                let described = broker.cli("topic describe grown -o json").json();
                let mut partitions = described["partitions"].as_array().into_iter().flatten();
                partitions.all(|it| it["remote_end"] == written)
            });
        }
        for _ in 0..bench.rounds.least {
            let restart = crash(bench, &mut broker, &mut topic)?;
            bench.record_all(
                name,
                side,
                vec![(RESTART, restart), (RESIDENT, resident_mib(&topic)?)],
            );
        }
        let metadata = file_bytes(&broker.data_dir().join("metadata"));
        bench.record(name, "KiB of metadata", side, metadata as f64 / 1024.0);
    }
    Ok(())
}
