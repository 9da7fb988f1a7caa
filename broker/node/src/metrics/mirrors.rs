//! The metrics of mirrors.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use tidegate_metadata::{Image, MirrorPhase};

use super::scrape::{Scrape, label};
use crate::mirrors::Copier;

pub(super) fn scrape_mirrors(scrape: &mut Scrape, image: &Image, copier: &Copier) {
    let figures = copier.figures();
    let labels = |mirror: &str, topic: &str| vec![label("mirror", mirror), label("topic", topic)];
    let mut stalls = BTreeMap::<_, f64>::new();
    for it in &figures {
        let longest = stalls.entry((&it.mirror, &it.topic)).or_default();
        *longest = longest.max(it.stalled_for.as_secs_f64());
    }
    scrape.gauge(
        "mirror_lag_records",
        "Offsets at the source that the led partitions lack.",
        figures.iter().map(|it| (labels(&it.mirror, &it.topic), it.lag as f64)),
    );
    scrape.gauge(
        "mirror_stalled_seconds",
        "The longest time for which a led partition has neither got on nor been complete.",
        stalls.into_iter().map(|((mirror, topic), seconds)| (labels(mirror, topic), seconds)),
    );
    let by_mirror = || image.mirrors.keys().map(|name| (vec![label("mirror", name)], name));
    scrape.counter(
        "mirror_copied_bytes",
        "Bytes of batches copied from the source.",
        by_mirror().map(|(labels, name)| (labels, copier.copied_bytes(name).load(Relaxed) as f64)),
    );
    let stopped = |name| {
        image
            .topics_of_mirror(name)
            .filter(|(_, it)| matches!(it.phase, MirrorPhase::Stopped(_)))
            .count()
    };
    scrape.gauge(
        "mirror_stopped_topics",
        "Topics that the source has truncated, deleted or re-created.",
        by_mirror().map(|(labels, name)| (labels, stopped(name) as f64)),
    );
}
