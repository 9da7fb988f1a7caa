//! The settings of one group.

use tidegate_protocol::{ApiError, ErrorCode};

use super::BrokerConfig;
use super::setting::{Setting, Value, at_least, one_of, settings};

settings! {
    /// A group's settings, with the defaults filled in.
    GroupSettings, GROUP_SETTINGS {
        /// The time between the heartbeats of a member that uses `group.protocol=consumer`.
        consumer_heartbeat_interval_ms: i32 = "consumer.heartbeat.interval.ms", "5000", in at_least(1),
            from "group.consumer.heartbeat.interval.ms";
        /// The session of such a member.
        consumer_session_timeout_ms: i32 = "consumer.session.timeout.ms", "45000", in at_least(1),
            from "group.consumer.session.timeout.ms";
        /// Whether a share group's dead letter has the record's key, value and headers.
        copies_dead_records: bool = "errors.deadletterqueue.copy.record.enable", "true";
        /// The topic for the records that a share group rejects or runs out of deliveries for. Empty for none.
        dead_letter_topic: String = "errors.deadletterqueue.topic.name", "";
        /// Where a share group starts in a partition: `latest`, `earliest`, or an age such as `by_duration:PT1H`.
        auto_offset_reset: ShareStart = "share.auto.offset.reset", "latest";
        /// How often a record is delivered before it is given up.
        delivery_count_limit: i32 = "share.delivery.count.limit", "5", in 2..=25,
            from "group.share.delivery.count.limit";
        /// The time between the heartbeats of a share group's member.
        share_heartbeat_interval_ms: i32 = "share.heartbeat.interval.ms", "5000", in at_least(1),
            from "group.share.heartbeat.interval.ms";
        /// Whether a share group gets the records of open and aborted transactions: `read_uncommitted` or `read_committed`.
        isolation_level: ShareIsolation = "share.isolation.level", "read_uncommitted";
        /// The most records of one partition that are delivered and not yet done with.
        max_record_locks: i32 = "share.partition.max.record.locks", "2000", in 100..=10_000,
            from "group.share.partition.max.record.locks";
        /// How long a consumer has to acknowledge a record.
        record_lock_duration_ms: i32 = "share.record.lock.duration.ms", "30000", in 1000..=3_600_000,
            from "group.share.record.lock.duration.ms";
        /// Whether a consumer may renew its locks.
        allows_renewal: bool = "share.renew.acknowledge.enable", "true";
        /// The session of a share group's member.
        share_session_timeout_ms: i32 = "share.session.timeout.ms", "45000", in at_least(1),
            from "group.share.session.timeout.ms";
    }
    fixed {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareStart {
    Latest,
    Earliest,
    /// At the first record that is at most this many milliseconds old.
    Age(i64),
}

impl Value for ShareStart {
    fn parse(text: &str) -> Result<Self, String> {
        let age = text.strip_prefix("by_duration:").and_then(duration_ms).map(Self::Age);
        let named = || one_of(text, &[("latest", Self::Latest), ("earliest", Self::Earliest)]).ok();
        age.or_else(named).ok_or_else(|| {
            "it must be latest, earliest, or by_duration: with a duration such as P1DT2H30M".into()
        })
    }
}

/// Parses ISO 8601's `PnDTnHnMn.nS`, as Java's `Duration` does.
fn duration_ms(text: &str) -> Option<i64> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_prefix('P').filter(|rest| !rest.is_empty() && !rest.ends_with('T'))?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let sum = |mut rest: &str, units: &[(char, f64)]| {
        let mut total = 0.0;
        for &(unit, ms) in units {
            let Some((number, after)) = rest.split_once(unit) else { continue };
            let is_plain = number.chars().all(|it| it.is_ascii_digit() || it == '.' && unit == 'S');
            total += number.parse::<f64>().ok().filter(|_| is_plain)? * ms;
            rest = after;
        }
        rest.is_empty().then_some(total as i64)
    };
    sum(days, &[('D', 864e5)])?.checked_add(sum(time, &[('H', 36e5), ('M', 6e4), ('S', 1e3)])?)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareIsolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Value for ShareIsolation {
    fn parse(text: &str) -> Result<Self, String> {
        let choices =
            [("read_uncommitted", Self::ReadUncommitted), ("read_committed", Self::ReadCommitted)];
        one_of(text, &choices)
    }
}

impl GroupSettings {
    /// Checks what depends on several settings, or on the broker's.
    pub fn check(&self, broker: &BrokerConfig) -> Result<(), ApiError> {
        let (topic, prefix) = (&self.dead_letter_topic, &broker.dead_letter_topic_prefix);
        let fault = if self.consumer_heartbeat_interval_ms >= self.consumer_session_timeout_ms {
            "consumer.session.timeout.ms must be greater than consumer.heartbeat.interval.ms".into()
        } else if self.share_heartbeat_interval_ms >= self.share_session_timeout_ms {
            "share.session.timeout.ms must be greater than share.heartbeat.interval.ms".into()
        } else if topic.is_empty() {
            return Ok(());
        } else if let Err(error) = crate::check_name("Topic", topic) {
            format!("errors.deadletterqueue.topic.name is not valid: {error}")
        } else if !topic.starts_with(prefix) {
            format!("errors.deadletterqueue.topic.name must start with {prefix:?}")
        } else {
            return Ok(());
        };
        Err(ErrorCode::INVALID_CONFIG.because(fault))
    }
}

#[test]
fn durations_are_read_as_in_java() {
    for (text, ms) in [("PT1H", 3_600_000), ("p1dt1m0.5s", 86_460_500), ("P0D", 0)] {
        assert_eq!(duration_ms(text), Some(ms), "{text}");
    }
    for text in ["", "P", "PT", "P1DT", "1H", "P1H", "PT-1S", "PT1.5H", "PT1S1M", "PTS", "P1Y"] {
        assert_eq!(duration_ms(text), None, "{text}");
    }
}
