//! The metrics of share groups.

use std::collections::BTreeMap;

use super::MetricsExporter;
use super::scrape::{Scrape, label, one};

impl MetricsExporter {
    pub(super) async fn scrape_share_groups(&self, scrape: &mut Scrape) {
        let metrics = self.telemetry.metrics();
        scrape.counter(
            "share_delivered_records",
            "Deliveries of records to share groups.",
            one(metrics.share_delivered_records.get()),
        );
        scrape.counter(
            "share_expired_locks",
            "Records that were not acknowledged in time.",
            one(metrics.share_expired_locks.get()),
        );
        scrape.counter(
            "share_dead_letters",
            "Records that share groups have sent to dead-letter topics.",
            one(metrics.share_dead_letters.get()),
        );
        let mut by_topic = BTreeMap::<_, (i64, i64)>::new();
        for (group, offset) in self.lag.local_share_backlogs().await {
            let Some(lag) = offset.lag else { continue };
            let (backlog, age_ms) = by_topic.entry((group, offset.partition.topic)).or_default();
            (*backlog, *age_ms) = (*backlog + lag, offset.oldest_age_ms.unwrap_or(0).max(*age_ms));
        }
        let series = |value: fn(&(i64, i64)) -> f64| {
            by_topic.iter().map(move |((group, topic), figures)| {
                (vec![label("group", group), label("topic", topic)], value(figures))
            })
        };
        scrape.gauge(
            "share_backlog_records",
            "Records that the share groups which this broker coordinates are not done with.",
            series(|figures| figures.0 as f64),
        );
        scrape.gauge(
            "share_oldest_record_age_seconds",
            "The age of the oldest of those records.",
            series(|figures| figures.1 as f64 / 1e3),
        );
    }
}
