//! The source removes tombstones and transaction markers from a compacted topic after
//! `delete.retention.ms`. A copy that falls further behind would keep deleted keys, and could commit
//! aborted records. So the sync notes when each such copy last caught up, and the copier checks it.

use std::collections::BTreeMap;

use tidegate_cluster::ReplicaManager;
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{Offset, Timestamp, TopicId, TopicPartition};

/// With a shorter horizon, an ordinary restart would stop the topic.
const LEAST_HORIZON_MS: i64 = 3_600_000;
/// Each note is a change of the metadata, so there are only this many within the horizon.
const NOTES_PER_HORIZON: i64 = 8;

/// For a compacted copy: how long ago it was last noted to have caught up, and how long that may be.
fn age_and_horizon(replicas: &ReplicaManager, topic: TopicId) -> Option<(i64, i64)> {
    let snapshot = replicas.snapshot();
    let config = &snapshot.topic_by_id(topic)?.config;
    let age_ms = Timestamp::now().ms_since(snapshot.image.mirrored.get(&topic)?.caught_up_at);
    config
        .cleanup_policy
        .compact
        .then(|| (age_ms, config.delete_retention_ms.max(LEAST_HORIZON_MS)))
}

/// Whether the source may have removed what the copy, which ends at `end`, needs before `batches`.
pub(super) fn is_passed(
    replicas: &ReplicaManager,
    topic: TopicId,
    end: Offset,
    batches: &[(BatchHeader, &[u8])],
) -> bool {
    age_and_horizon(replicas, topic).is_some_and(|(age_ms, horizon_ms)| age_ms > horizon_ms)
        && shows_compaction(end, batches.iter().map(|(header, _)| header))
}

/// An empty copy has nothing that a removed record could undo.
fn shows_compaction<'a>(mut end: Offset, batches: impl Iterator<Item = &'a BatchHeader>) -> bool {
    let copied_end = end;
    copied_end > Offset::ZERO
        && batches.filter(|it| it.next_offset() > copied_end).any(|it| {
            let follows = std::mem::replace(&mut end, it.next_offset()) == it.base_offset;
            !follows || it.record_count <= it.last_offset_delta
        })
}

/// Where the source's partitions ended at some time.
type Mark = (Timestamp, Vec<(TopicPartition, Offset)>);

/// Those that each copy has yet to reach, oldest first. A busy copy never reaches the latest ends.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<TopicId, Vec<Mark>>);

impl Marks {
    /// Returns the copies that are due a note, each with a time at which the source had no more.
    pub fn reached(
        &mut self,
        replicas: &ReplicaManager,
        mirror: &str,
        at_source: &BTreeMap<TopicPartition, Offset>,
        copied: impl Fn(&TopicPartition) -> Option<Offset>,
    ) -> Vec<(TopicId, Timestamp)> {
        let (mut before, mut reached) = (std::mem::take(&mut self.0), Vec::new());
        for (topic, mirrored) in replicas.image().topics_of_mirror(mirror) {
            let Some((age_ms, horizon_ms)) = age_and_horizon(replicas, topic.id) else { continue };
            let step_ms = horizon_ms / NOTES_PER_HORIZON;
            if age_ms <= step_ms || !mirrored.phase.is_copied() {
                continue;
            }
            let ends = (0..topic.partition_count()).map(|index| {
                let at = TopicPartition::new(topic.name.clone(), index);
                at_source.get(&at).map(|&end| (at, end))
            });
            let (mut marks, now) = (before.remove(&topic.id).unwrap_or_default(), Timestamp::now());
            if marks.len() <= NOTES_PER_HORIZON as usize
                && marks.last().is_none_or(|(time, _)| now.ms_since(*time) > step_ms)
            {
                marks.extend(ends.collect::<Option<_>>().map(|ends| (now, ends)));
            }
            let is_reached =
                |(_, ends): &mut Mark| ends.iter().all(|(at, end)| copied(at) >= Some(*end));
            reached
                .extend(marks.extract_if(.., is_reached).last().map(|(time, _)| (topic.id, time)));
            self.0.insert(topic.id, marks);
        }
        reached
    }
}

#[test]
fn only_a_hole_after_the_end_of_a_copy_shows_compaction() {
    let batch = |first, span: i32, record_count| BatchHeader {
        base_offset: Offset(first),
        last_offset_delta: span - 1,
        record_count,
        ..Default::default()
    };
    for (end, batches, expected) in [
        (5, [batch(5, 2, 2), batch(7, 1, 1)], false),
        (5, [batch(0, 5, 1), batch(5, 1, 1)], false),
        (0, [batch(3, 2, 1), batch(9, 1, 1)], false),
        (5, [batch(6, 1, 1), batch(7, 1, 1)], true),
        (5, [batch(5, 1, 1), batch(7, 1, 1)], true),
        (5, [batch(5, 1, 0), batch(6, 1, 1)], true),
    ] {
        assert_eq!(shows_compaction(Offset(end), batches.iter()), expected, "{batches:?}");
    }
}
