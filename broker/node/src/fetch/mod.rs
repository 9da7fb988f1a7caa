//! Fetch: finds file ranges, waits without spinning, and sends views through their filters.

mod lag;
mod partition;
mod progress;
mod rewrite;
mod session;
mod view;

use std::pin::{Pin, pin};

use futures_util::FutureExt;
use tidegate_cluster::{Isolation, Snapshot, TopicKey, Watcher};
use tidegate_protocol::messages::fetch::FetchableTopicResponse;
use tidegate_protocol::messages::{FetchRequest, FetchResponse};
use tidegate_protocol::{ApiError, TopicPartition, millis};
use tidegate_storage::{Chunk, FirstBatch, StorageError};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::lag::{Backlog, KeptCount};
use self::partition::Found;
pub(crate) use self::progress::{Reader, ScanProgress};
use self::session::Session;
pub(crate) use self::session::Sessions;
pub(crate) use self::view::ScanTurns;
use crate::produce::LeaderHints;
use crate::quotas::Quota;
use crate::{Caller, Node};

/// The longest that a fetch is held, whatever it asks for.
const MAX_WAIT_MS: i32 = 300_000;
/// How long all the views of one fetch may filter. Without it a backlog on many partitions would
/// outlast the client's timeout, every time.
const SCAN_TIME: std::time::Duration = std::time::Duration::from_millis(500);
const FIRST_VERSION_WITH_IDS: i16 = 13;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 16;

/// A reply, and the bytes for each of its deferred record sets, in order.
#[derive(Default)]
pub struct Fetched {
    pub response: FetchResponse,
    pub records: Vec<Vec<Chunk>>,
}

/// What the partitions of one request share.
struct Fetch<'a> {
    caller: &'a Caller,
    version: i16,
    isolation: Isolation,
    max_bytes: usize,
    min_bytes: usize,
    first_batch: FirstBatch,
    /// Followers have their own port, so whoever claims to be one here is refused.
    poses_as_replica: bool,
    /// Set by `tidegate consume`, which also takes a message with an error.
    wants_skip_markers: bool,
}

/// What is left of a reply's room.
#[derive(Clone, Copy)]
struct Room {
    bytes: usize,
    /// Only the first partition with records may pass the limits.
    first_batch: FirstBatch,
    /// When views stop filtering.
    scan_until: Instant,
}

impl Node {
    /// `hurry` ends the wait for more records early.
    pub async fn fetch(
        &self,
        caller: &Caller,
        version: i16,
        request: FetchRequest,
        hurry: impl Future<Output = ()>,
    ) -> Fetched {
        let mut snapshot = self.cluster.replicas.snapshot();
        let quota = self.fetch_quota(&snapshot.image, caller);
        let (quota_bytes, first_batch, max_wait_ms) = match &quota {
            Some(quota) if quota.is_overdrawn() => (0, FirstBatch::MustFit, 0),
            quota => (
                quota.as_ref().map_or(usize::MAX, Quota::burst_bytes),
                FirstBatch::AnySize,
                MAX_WAIT_MS,
            ),
        };
        let deadline = Instant::now() + millis(request.max_wait_ms.min(max_wait_ms));
        let max_bytes =
            quota_bytes.min(request.max_bytes.clamp(0, self.config().fetch_max_bytes) as usize);
        let fetch = Fetch {
            caller,
            version,
            isolation: Isolation::from_code(request.isolation_level),
            max_bytes,
            min_bytes: (request.min_bytes.max(0) as usize).min(max_bytes.max(1)),
            first_batch,
            poses_as_replica: request.replica_id.is_set()
                || request.replica_state.replica_id.is_set(),
            wants_skip_markers: request.wants_skip_markers,
        };
        let mut session =
            match self.fetch_sessions.open(caller, version >= FIRST_VERSION_WITH_IDS, request) {
                Ok(session) => session,
                Err(error_code) => {
                    return Fetched {
                        response: FetchResponse { error_code, ..Default::default() },
                        records: Vec::new(),
                    };
                }
            };
        let mut hurry = pin!(hurry);
        let mut found = Vec::new();
        while !self.gather(&fetch, &snapshot, &mut session, &mut found).await
            && !session.is_empty()
            && wait_for_news(&session.watcher, deadline, hurry.as_mut()).await
        {
            snapshot = self.cluster.replicas.snapshot();
        }
        let mut fetched = self.reply(&fetch, &mut session, found);
        let mut partitions = fetched.response.responses.iter().flat_map(|topic| &topic.partitions);
        if version >= FIRST_VERSION_WITH_LEADER_HINTS && partitions.any(|it| !it.error_code.is_ok())
        {
            LeaderHints::new(self, caller).add_to_fetch(&mut fetched.response);
        }
        let bytes = fetched.records.iter().flatten().map(Chunk::size_bytes).sum();
        self.metrics.fetched_bytes.add(bytes);
        fetched.response.throttle_time_ms = quota.map_or(0, |quota| quota.throttle_ms(bytes));
        fetched.response.session_id = self.fetch_sessions.close(session);
        fetched
    }

    /// Looks at the partitions that may have news, and says whether the reply should go now.
    async fn gather(
        &self,
        fetch: &Fetch<'_>,
        snapshot: &Snapshot,
        session: &mut Session,
        found: &mut Vec<Found>,
    ) -> bool {
        session.collect_changes(snapshot.image.revision);
        let mut room = Room {
            bytes: fetch.max_bytes,
            first_batch: fetch.first_batch,
            scan_until: Instant::now() + SCAN_TIME,
        };
        let (mut bytes, mut is_urgent) = (0, false);
        for place in 0..session.active.len() {
            // A failed filter is not run again at each wake-up while its error is held.
            if found.get(place).is_some_and(|earlier| earlier.is_held) {
                continue;
            }
            let token = session.active[place];
            let new = self
                .read_partition(
                    fetch,
                    snapshot,
                    &mut session.entries[token],
                    &session.watcher,
                    room,
                )
                .await;
            let size_bytes = new.size_bytes();
            if size_bytes > 0 {
                room = Room {
                    bytes: room.bytes.saturating_sub(size_bytes),
                    first_batch: FirstBatch::MustFit,
                    ..room
                };
            }
            bytes += size_bytes;
            is_urgent |= new.is_urgent;
            match found.get_mut(place) {
                Some(earlier) => *earlier = new,
                None => found.push(new),
            }
        }
        is_urgent || bytes >= fetch.min_bytes
    }

    fn reply(&self, fetch: &Fetch<'_>, session: &mut Session, found: Vec<Found>) -> Fetched {
        let (mut fetched, mut served) = (Fetched::default(), Vec::new());
        let mut last_topic = None;
        for (token, found) in std::mem::take(&mut session.active).into_iter().zip(found) {
            let entry = &mut session.entries[token];
            let has_records = !found.chunks.is_empty();
            let has_error = !found.data.error_code.is_ok();
            // What was served goes to the back, so that a full reply starves no partition.
            if has_records {
                served.push(token);
            } else if has_error || found.has_more {
                session.active.push(token);
            } else {
                entry.is_active = false;
            }
            let bounds = [
                found.data.high_watermark,
                found.data.last_stable_offset,
                found.data.log_start_offset,
            ];
            if entry.told.replace(bounds) == Some(bounds) && !has_records && !has_error {
                continue;
            }
            if let (Some(tracer), Some((name, partition, offsets))) =
                (&self.tracer, found.delivered)
            {
                tracer.fetch(fetch.caller, &name, partition, offsets);
            }
            let topics = &mut fetched.response.responses;
            if last_topic.as_ref() != Some(&entry.topic) {
                topics.push(match last_topic.insert(entry.topic.clone()) {
                    TopicKey::Name(name) => {
                        FetchableTopicResponse { topic: name.to_string(), ..Default::default() }
                    }
                    TopicKey::Id(id) => {
                        FetchableTopicResponse { topic_id: *id, ..Default::default() }
                    }
                });
            }
            topics.last_mut().expect("a topic was pushed").partitions.push(found.data);
            fetched.records.extend(has_records.then_some(found.chunks));
        }
        session.active.append(&mut served);
        fetched
    }
}

/// Says whether to look again. A busy partition always has news, which must not keep a fetch that
/// finds nothing to send past its deadline or a drain.
async fn wait_for_news(
    watcher: &Watcher,
    deadline: Instant,
    hurry: Pin<&mut impl Future<Output = ()>>,
) -> bool {
    if Instant::now() >= deadline {
        return false;
    }
    let mut changed = pin!(watcher.changed());
    if changed.as_mut().now_or_never().is_some() {
        return hurry.now_or_never().is_none();
    }
    // Polling `hurry` takes a lock that all connections share, so a wake-up for news skips it.
    tokio::select! {
        biased;
        changed = timeout_at(deadline, changed) => changed.is_ok(),
        () = hurry => false,
    }
}

/// A fetch reply has no place for a message, so the cause goes to the log.
fn unreadable(partition: &TopicPartition, error: StorageError) -> ApiError {
    tracing::error!(%partition, "cannot read: {error}");
    error.into()
}

#[tokio::test(start_paused = true)]
async fn constant_news_outlasts_neither_the_deadline_nor_a_drain() {
    use std::future::{pending, ready};
    let (watcher, now) = (Watcher::default(), Instant::now());
    watcher.interrupt();
    assert!(wait_for_news(&watcher, now + SCAN_TIME, pin!(pending())).await);
    watcher.interrupt();
    assert!(!wait_for_news(&watcher, now, pin!(pending())).await);
    watcher.interrupt();
    assert!(!wait_for_news(&watcher, now + SCAN_TIME, pin!(ready(()))).await);
}
