//! Where one partition's copy stands, and what the source's answers do to it.
//!
//! A cursor starts from the log's end. It first fetches the last batch again and compares it, which
//! shows whether the source was truncated meanwhile. From then on each fetch names the last batch's
//! leader epoch at the source, so that the source itself reports a truncation.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Commit, Copies, Isolation, Partition, ReadSpec};
use tidegate_protocol::messages::fetch::{FetchPartition, PartitionData};
use tidegate_protocol::records::{BatchHeader, Batches};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, TopicId};
use tidegate_storage::FirstBatch;
use tokio::time::Instant;

use super::leaders::Progress;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Cursor {
    pub partition: Arc<Partition>,
    pub source_id: TopicId,
    state: Mutex<State>,
}

struct State {
    /// `None` until it is read from the log.
    position: Option<Position>,
    /// The source has been out of sight, and may be back from a backup with the same leader epochs.
    must_compare: bool,
    source_end: Option<Offset>,
    problem: String,
    /// What the source has deleted before it was copied, or empty.
    skipped: String,
    got_on_at: Instant,
    retry_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    /// This broker's.
    leader_epoch: LeaderEpoch,
    pub end: Offset,
    /// It is past `end` if the source's log starts later.
    fetch_offset: Offset,
    /// The last batch's leader epoch at the source.
    source_epoch: LeaderEpoch,
    /// The last batch, until it has been compared, with an offset at which the source has it.
    unconfirmed: Option<(BatchHeader, Offset)>,
}

pub(super) enum Setback {
    /// The text is shown while it lasts.
    Passing(String),
    /// The topic must stop.
    Lasting(String),
}

impl Position {
    pub fn request(
        &self,
        partition: i32,
        current_leader_epoch: LeaderEpoch,
        max_bytes: i32,
    ) -> FetchPartition {
        FetchPartition {
            partition,
            current_leader_epoch,
            fetch_offset: self.fetch_offset,
            last_fetched_epoch: self.source_epoch,
            partition_max_bytes: max_bytes,
            ..Default::default()
        }
    }
}

impl Cursor {
    pub fn new(partition: &Arc<Partition>, source_id: TopicId) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            position: None,
            must_compare: false,
            source_end: None,
            problem: String::new(),
            skipped: String::new(),
            got_on_at: now,
            retry_at: now,
        };
        Arc::new(Self { partition: partition.clone(), source_id, state: state.into() })
    }

    pub fn progress(&self) -> Progress {
        let (copied_end, state) =
            (self.partition.status().bounds.high_watermark, self.state.lock());
        let problem = if state.problem.is_empty() { &state.skipped } else { &state.problem };
        Progress { copied_end, source_end: state.source_end, problem: problem.clone() }
    }

    pub fn stalled_for(&self) -> Duration {
        self.state.lock().got_on_at.elapsed()
    }

    /// For a partition that is not to be copied now.
    pub fn rest(&self) {
        let state = &mut *self.state.lock();
        (state.position, state.problem, state.got_on_at) = (None, String::new(), Instant::now());
    }

    pub fn hold_back(&self, problem: &str) {
        let state = &mut *self.state.lock();
        (state.problem, state.retry_at) = (problem.into(), Instant::now() + RETRY_PAUSE);
        state.must_compare = state.position.is_some_and(|it| it.unconfirmed.is_none());
    }

    /// `None` if the partition is to be left out of this fetch.
    pub async fn position(&self) -> Option<Position> {
        match &*self.state.lock() {
            State { retry_at, .. } if *retry_at > Instant::now() => return None,
            State { position: Some(position), must_compare: false, .. } => return Some(*position),
            _ => {}
        }
        let found = self
            .read_position()
            .await
            .inspect_err(|error| self.hold_back(&cannot_write(error)))
            .ok()?;
        let state = &mut *self.state.lock();
        let source_epoch = state
            .position
            .filter(|it| it.end == found.end)
            .map_or(LeaderEpoch::NONE, |it| it.source_epoch);
        (state.position, state.must_compare) = (Some(Position { source_epoch, ..found }), false);
        state.position
    }

    async fn read_position(&self) -> Result<Position, ApiError> {
        let bounds = self.partition.bounds(LeaderEpoch::NONE)?;
        let (leader_epoch, end) = (bounds.leader_epoch, bounds.log_end);
        // Nothing is fetched for a partition that has too few replicas to take it.
        drop(self.partition.when_all_committed(leader_epoch)?);
        let mut last = None;
        if end > bounds.log_start {
            let spec = ReadSpec {
                offset: end + -1,
                max_bytes: 1,
                first_batch: FirstBatch::AnySize,
                isolation: Isolation::Log,
                leader_epoch,
            };
            if let Some(located) = self.partition.read(spec, None)?.job.run().await? {
                let bytes = located.range.read().await?;
                last = Batches::new(&bytes)
                    .flatten()
                    .map(|it| it.header)
                    .find(|it| it.next_offset() == end);
            }
        }
        let unconfirmed = last.filter(|it| it.record_count > 0).map(|it| (it, it.last_offset()));
        let fetch_offset = unconfirmed.map_or(end, |(_, at)| at);
        Ok(Position {
            leader_epoch,
            end,
            fetch_offset,
            source_epoch: LeaderEpoch::NONE,
            unconfirmed,
        })
    }

    /// Takes the source's answer to a fetch from `sent`. Returns how many of the batches, from the
    /// back, were new.
    pub fn accept(
        &self,
        sent: Position,
        answer: &PartitionData,
        mut batches: &[(BatchHeader, &[u8])],
    ) -> Result<(usize, Commit), Setback> {
        let (state, mut position) = (&mut *self.state.lock(), sent);
        if state.position != Some(sent) {
            return Ok((0, Commit::DONE));
        }
        if answer.diverging_epoch.end_offset.is_set() {
            return Err(self
                .truncated(&format!("at offset {}", answer.diverging_epoch.end_offset), sent.end));
        }
        let source_end = answer.high_watermark;
        state.source_end = Some(source_end);
        if let Some((last, at)) = sent.unconfirmed {
            let Some((first, _)) = batches.first().filter(|_| sent.fetch_offset == at) else {
                // A new leader may only be slow to show its end. A fetch from ours tells that apart.
                position.fetch_offset = if source_end < sent.end { sent.end } else { at };
                state.position = Some(position);
                return Ok((0, Commit::DONE));
            };
            // Otherwise compaction has removed it.
            if first.base_offset < sent.end {
                if !is_same_batch(first, &last) {
                    return Err(self.truncated(&format!("at or before offset {at}"), sent.end));
                }
                (position.source_epoch, batches) = (first.leader_epoch, &batches[1..]);
            }
            (position.unconfirmed, position.fetch_offset) = (None, sent.end);
        }
        if let Some((first, _)) = batches.first().filter(|(it, _)| it.base_offset < sent.end) {
            return Err(
                self.truncated(&format!("at or before offset {}", first.base_offset), sent.end)
            );
        }
        if let Some((last, _)) = batches.last() {
            (position.end, position.source_epoch) = (last.next_offset(), last.leader_epoch);
            position.fetch_offset = position.end;
        } else if source_end == position.fetch_offset {
            position.end = source_end;
        }
        let (leader_epoch, source_start) = (sent.leader_epoch, answer.log_start_offset);
        let written = self.partition.append_copies(Copies {
            leader_epoch,
            after: sent.end,
            batches,
            end: position.end,
            source_start,
        });
        state.position = written.is_ok().then_some(position);
        let commit = written.map_err(|error| match error.code {
            ErrorCode::OFFSET_OUT_OF_RANGE => {
                Setback::Lasting(format!("{}: {error}", self.partition.name()))
            }
            _ => Setback::Passing(cannot_write(&error)),
        })?;
        state.problem.clear();
        if !batches.is_empty() || source_end == position.end {
            state.got_on_at = Instant::now();
        }
        Ok((batches.len(), commit))
    }

    /// For a fetch from `sent` that was out of the source's range. `start` is where that begins.
    pub fn go_on_from(&self, sent: Position, start: Offset) -> Result<(), Setback> {
        let (state, name) = (&mut *self.state.lock(), self.partition.name());
        if state.position != Some(sent) {
            return Ok(());
        }
        if start <= sent.fetch_offset {
            return Err(self.truncated("to before the end of the copy", sent.end));
        }
        if start > sent.end && sent.end > Offset::ZERO {
            state.skipped = format!(
                "the source deleted offsets {} to {} of {name} before they were copied",
                sent.end,
                start + -1
            );
            tracing::warn!("{}", state.skipped);
        }
        let (fetch_offset, source_epoch) = (start, LeaderEpoch::NONE);
        state.position = Some(Position { fetch_offset, source_epoch, unconfirmed: None, ..sent });
        Ok(())
    }

    fn truncated(&self, place: &str, end: Offset) -> Setback {
        let name = self.partition.name();
        Setback::Lasting(format!(
            "the source has truncated {name} {place}; the copy is kept, and ends at {end}"
        ))
    }
}

/// Compaction, on either side, keeps a batch's span and producer but changes its bytes.
fn is_same_batch(one: &BatchHeader, other: &BatchHeader) -> bool {
    let identity =
        |it: &BatchHeader| (it.base_offset, it.last_offset_delta, it.producer_id, it.base_sequence);
    let is_compacted =
        |it: &BatchHeader| it.record_count <= it.last_offset_delta || it.delete_horizon().is_some();
    identity(one) == identity(other)
        && (one.crc == other.crc || is_compacted(one) || is_compacted(other))
}

fn cannot_write(error: &ApiError) -> String {
    format!("the copy cannot be written: {error}")
}
