//! ShareFetch: applies the acknowledgements, acquires records or waits for some, and saves both.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all, ready, select, select_all};
use tidegate_coordinator::share::{Acquisition, Offer};
use tidegate_metadata::Image;
use tidegate_protocol::messages::ShareFetchRequest;
use tidegate_protocol::{ApiError, ErrorCode, Offset, millis};
use tidegate_storage::Chunk;
use tokio::time::{Instant, sleep_until};

use super::acknowledge::save;
use super::reply::{Delivery, Outcomes, fetch_error, fetch_reply};
use super::session::{CLOSING_EPOCH, OPENING_EPOCH, ShareSession};
use super::{LoadedPartition, PartitionKey, ShareConnection, ShareFetched, ShareHandler};
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;
use crate::plugins::Reader;

/// The longest that a fetch is held. Its acknowledgements are confirmed only when it ends.
const MAX_WAIT_MS: i32 = 30_000;
/// The least and the most that one read of the log asks for.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 1 << 20;
/// How long one pass over the partitions may go on reading records that are not for the group.
const ROUND_TIME: Duration = Duration::from_millis(500);
/// The value of `ShareAcquireMode` for `share.acquire.mode=record_limit`.
const RECORD_LIMIT_MODE: i8 = 1;

/// What a reply still has room for.
struct Room {
    records: i64,
    bytes: usize,
    is_strict: bool,
    /// The first batch of a reply may exceed the limit on bytes.
    is_empty: bool,
}

impl Room {
    fn is_spent(&self) -> bool {
        self.records <= 0 || self.bytes == 0
    }
}

impl ShareHandler {
    /// If `stop_waiting` completes, the fetch no longer waits for records.
    pub async fn fetch(
        &self,
        caller: &Caller,
        connection: &ShareConnection,
        request: ShareFetchRequest,
        stop_waiting: impl Future<Output = ()>,
    ) -> ShareFetched {
        self.try_fetch(caller, connection, request, stop_waiting).await.unwrap_or_else(|error| {
            let mut failed = ShareFetched::default();
            (failed.response.error_code, failed.response.error_message) =
                (error.code, error.message);
            failed
        })
    }

    async fn try_fetch(
        &self,
        caller: &Caller,
        connection: &ShareConnection,
        mut request: ShareFetchRequest,
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<ShareFetched, ApiError> {
        let deadline = Instant::now() + millis(request.max_wait_ms.min(MAX_WAIT_MS));
        let key = self.session_key(caller, request.group_id.take(), request.member_id.take())?;
        check(&request)?;
        let session = match request.share_session_epoch {
            OPENING_EPOCH => self.sessions.open(key, connection)?,
            epoch => self.sessions.resume(&key, epoch)?,
        };
        let mut outcomes = self
            .apply_acknowledgements(caller, &session, &request.topics, request.is_renew_ack)
            .await;

        // A partition that does not exist gets its error, and takes no room in the session.
        let image = self.replicas.image();
        let added = outcomes.iter_mut().filter_map(|(&key, outcome)| {
            let checked = self.authorize(caller, &image, key);
            checked.map(|()| key).map_err(|error| outcome.fetch_error = error).ok()
        });
        let forgotten = request.forgotten_topics_data.iter();
        let forgotten =
            forgotten.flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)));
        let mut wanted = session.update_fetched(added, forgotten);
        // Each partition takes its turn to be first, so that full replies starve none.
        let first = request.share_session_epoch.max(0) as usize % wanted.len().max(1);
        wanted.rotate_left(first);

        let quota = self.quotas.for_fetch(&image, caller);
        let quota_bytes =
            quota.as_ref().map(|it| if it.is_overdrawn() { 0 } else { it.burst_bytes() });
        let max_bytes = request.max_bytes.clamp(0, self.config.broker.fetch_max_bytes) as usize;
        let room = Room {
            records: request.max_records.into(),
            bytes: max_bytes.min(quota_bytes.unwrap_or(usize::MAX)),
            is_strict: request.share_acquire_mode == RECORD_LIMIT_MODE,
            is_empty: true,
        };
        if request.share_session_epoch == CLOSING_EPOCH {
            self.sessions.close(&session);
        } else if !room.is_spent() && !wanted.is_empty() {
            let ending = async {
                tokio::select! {
                    biased;
                    () = sleep_until(deadline) => {}
                    () = stop_waiting => {}
                }
            };
            let mut ending = pin!(ending);
            let is_late = request.min_bytes > 1 && {
                let min_bytes = (request.min_bytes as usize).min(room.bytes);
                let filling = Box::pin(self.await_min_bytes(caller, &session, &wanted, min_bytes));
                matches!(select(filling, &mut ending).await, Either::Right(_))
            };
            let ending = if is_late { ready(()).left_future() } else { ending.right_future() };
            self.acquire_or_wait(caller, &session, &wanted, room, &mut outcomes, ending).await;
        }
        save(&session, &mut outcomes).await;

        let bytes = self.observe(caller, &image, &outcomes);
        let lock_duration_ms = self.lock_duration_ms(&session, &outcomes);
        let mut fetched = fetch_reply(outcomes, &LeaderHints::new(&self.replicas, caller));
        fetched.response.acquisition_lock_timeout_ms = lock_duration_ms;
        fetched.response.throttle_time_ms = self.quotas.throttle_ms(&image, caller, quota, bytes);
        Ok(fetched)
    }

    /// Counts and traces the deliveries, and returns their size.
    fn observe(&self, caller: &Caller, image: &Image, outcomes: &Outcomes) -> usize {
        let (metrics, mut bytes) = (self.telemetry.metrics(), 0);
        for delivery in outcomes.values().filter_map(|outcome| outcome.delivery.as_ref()) {
            bytes += delivery.size_bytes();
            metrics.share_delivered_records.add(delivery.count as usize);
            let Delivery { from, records, .. } = delivery;
            if let Some(tracer) = self.telemetry.tracer()
                && let Some(name) = image.names.get(&from.id.topic_id)
            {
                let offsets = records[0].first_offset..records[records.len() - 1].last_offset + 1;
                tracer.fetch(caller, name, from.log.id(), offsets);
            }
        }
        metrics.fetched_bytes.add(bytes);
        bytes
    }

    async fn acquire_or_wait(
        &self,
        caller: &Caller,
        session: &ShareSession,
        wanted: &[PartitionKey],
        mut room: Room,
        outcomes: &mut Outcomes,
        ending: impl Future<Output = ()>,
    ) {
        let mut ending = pin!(ending);
        loop {
            let (image, until) = (self.replicas.image(), Instant::now() + ROUND_TIME);
            let has_failed = |key: &PartitionKey| {
                outcomes.get(key).is_some_and(|it| !it.fetch_error.code.is_ok())
            };
            let attaching = wanted.iter().filter(|key| !has_failed(key)).map(async |&key| {
                let attaching = async {
                    self.authorize(caller, &image, key)?;
                    self.attach(session, key).await
                };
                (key, attaching.await)
            });
            let mut idle = Vec::new();
            for (key, attached) in join_all(attaching).await {
                let acquiring = async {
                    let loaded = attached?;
                    let delivery = self.acquire(caller, &image, session, &loaded, &mut room, until);
                    let delivery = delivery.await.inspect_err(|_| loaded.has_work.notify_one())?;
                    idle.push(loaded);
                    Ok(delivery)
                };
                match acquiring.await {
                    Ok(None) => {}
                    Ok(delivery) => outcomes.entry(key).or_default().delivery = delivery,
                    Err(error) => outcomes.entry(key).or_default().fetch_error = fetch_error(error),
                }
            }
            // Any other error waits for the deadline, or the client would ask again in a tight loop.
            let has_moved = |code| code == ErrorCode::NOT_LEADER_OR_FOLLOWER;
            if !room.is_empty || outcomes.values().any(|it| has_moved(it.fetch_error.code)) {
                return;
            }
            if idle.is_empty() {
                return ending.await;
            }
            let has_work = select_all(idle.iter().map(|it| Box::pin(it.has_work.notified())));
            tokio::select! {
                biased;
                () = &mut ending => return,
                _ = has_work => {}
            }
        }
    }

    /// Acquires what fits from one partition. If it leaves something, it wakes the next fetch.
    async fn acquire(
        &self,
        caller: &Caller,
        image: &Arc<Image>,
        session: &ShareSession,
        loaded: &Arc<LoadedPartition>,
        room: &mut Room,
        until: Instant,
    ) -> Result<Option<Delivery>, ApiError> {
        loaded.note_use();
        loaded.settings(image);
        if room.is_spent() {
            loaded.has_work.notify_one();
            return Ok(None);
        }
        let mut reader = Reader::default();
        if self.reads.depends_on_reader(image, loaded) {
            reader = Reader::of_share_group(&loaded.id.group_id, caller);
            loaded.claim(reader.to_identity()).await?;
        }
        let _turn = loaded.read_turn.lock().await;
        let mut acquisition =
            Acquisition::new(session.holder.clone(), room.records, room.is_strict);
        acquisition.shares_reply = !room.is_empty;
        let mut chunks = Vec::new();
        let reading = self.read_into(
            (caller, &reader),
            image,
            loaded,
            (&mut acquisition, &mut chunks),
            room,
            until,
        );
        match reading.await {
            Ok(Left::Nothing) => {}
            // What was acquired before a failure is delivered. The next fetch reports the failure.
            Err(error) if chunks.is_empty() => {
                if loaded.log.bounds(loaded.leader_epoch).is_err() {
                    loaded.close();
                }
                return Err(error);
            }
            _ => loaded.has_work.notify_one(),
        }
        let count = acquisition.count();
        room.records = if acquisition.must_be_alone() { 0 } else { room.records - count };
        let records = acquisition.into_records();
        Ok((count > 0).then(|| Delivery { from: loaded.clone(), records, count, chunks }))
    }

    async fn read_into(
        &self,
        member: (&Caller, &Reader),
        image: &Arc<Image>,
        loaded: &LoadedPartition,
        (acquisition, chunks): (&mut Acquisition, &mut Vec<Chunk>),
        room: &mut Room,
        until: Instant,
    ) -> Result<Left, ApiError> {
        let next_to_read =
            |from| loaded.inspect(|machine, limits| machine.next_to_read(from, limits));
        let mut position = Offset::ZERO;
        while let Some(from) = next_to_read(position) {
            if !room.is_empty && self.reads.is_reply_memory_exhausted() {
                return Ok(Left::More);
            }
            let wanted_bytes = acquisition.room() as usize * loaded.record_bytes.load(Relaxed);
            let max_bytes = wanted_bytes.min(room.bytes).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
            let scanned = self.reads.read(image, loaded, member, from, max_bytes).await?;
            position = from;
            for batch in &scanned.batches {
                let size_bytes = batch.chunk.size_bytes();
                if acquisition.room() == 0 || size_bytes > room.bytes && !room.is_empty {
                    return Ok(Left::More);
                }
                let covered = position..batch.header.next_offset().min(scanned.offsets.end);
                let (runs, before) =
                    (self.reads.runs_of(batch, &covered).await?, acquisition.count());
                let offer = Offer { scanned: &covered, runs: &runs };
                loaded.update(|machine, now, limits| {
                    machine.acquire(offer, acquisition, now, limits)
                });
                position = covered.end;
                if acquisition.count() > before {
                    (room.bytes, room.is_empty) = (room.bytes.saturating_sub(size_bytes), false);
                    loaded
                        .record_bytes
                        .store(size_bytes / batch.header.record_count as usize + 1, Relaxed);
                    push_chunk(chunks, batch.chunk.clone());
                }
            }
            if position < scanned.offsets.end {
                loaded.update(|machine, _, _| machine.skip(position..scanned.offsets.end));
                position = scanned.offsets.end;
            }
            if position == from || next_to_read(Offset::ZERO).is_none_or(|it| it >= scanned.end) {
                break;
            }
            if acquisition.room() == 0 || room.bytes == 0 || Instant::now() >= until {
                return Ok(Left::More);
            }
        }
        Ok(Left::Nothing)
    }
}

/// Whether a read has left records that another could acquire at once.
enum Left {
    Nothing,
    More,
}

fn push_chunk(chunks: &mut Vec<Chunk>, chunk: Chunk) {
    match (chunks.last_mut(), chunk) {
        (Some(Chunk::File(last)), Chunk::File(next)) if crate::views::adjoins(last, &next) => {
            last.len += next.len
        }
        (_, chunk) => chunks.push(chunk),
    }
}

fn check(request: &ShareFetchRequest) -> Result<(), ApiError> {
    let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let limits = [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records];
    let fault = if request.share_session_epoch == OPENING_EPOCH
        && partitions.any(|partition| !partition.acknowledgement_batches.is_empty())
    {
        "the request that opens a session cannot acknowledge records"
    } else if request.is_renew_ack && limits != [0; 4] {
        "a fetch that renews locks must have MaxWaitMs, MinBytes, MaxBytes and MaxRecords at 0"
    } else if !(0..=RECORD_LIMIT_MODE).contains(&request.share_acquire_mode) {
        "ShareAcquireMode must be 0 or 1"
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_REQUEST.because(fault))
}
