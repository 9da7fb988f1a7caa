//! The metrics of tiered storage, and of replicas on the move.

use std::sync::atomic::Ordering::Relaxed;

use tidegate_cluster::{ReplicaManager, upload_backlogs};

use super::scrape::{Scrape, label, one};

pub(super) fn scrape_placement(scrape: &mut Scrape, replicas: &ReplicaManager) {
    let image = replicas.image();
    let moving =
        image.partitions().filter(|(_, _, it)| it.leader == replicas.id() && it.is_reassigning());
    scrape.gauge(
        "moving_partitions",
        "Led partitions whose replicas are being moved.",
        one(moving.count() as f64),
    );

    let backlogs = upload_backlogs(replicas);
    scrape.gauge(
        "remote_backlog_bytes",
        "Bytes of led partitions that are due for upload.",
        backlogs
            .iter()
            .map(|(topic, due_bytes, _)| (vec![label("topic", topic)], *due_bytes as f64)),
    );
    scrape.gauge(
        "remote_size_bytes",
        "Bytes of led partitions in remote storage.",
        backlogs
            .iter()
            .map(|(topic, _, size_bytes)| (vec![label("topic", topic)], *size_bytes as f64)),
    );
    let Some(traffic) = replicas.remote_traffic() else { return };
    for (name, help, counter) in [
        ("remote_uploaded_bytes", "Bytes written to remote storage.", &traffic.uploaded_bytes),
        ("remote_downloaded_bytes", "Bytes read from remote storage.", &traffic.downloaded_bytes),
        (
            "remote_failures",
            "Failed calls to remote storage, and damaged objects.",
            &traffic.failures,
        ),
    ] {
        scrape.counter(name, help, one(counter.load(Relaxed) as f64));
    }
}
