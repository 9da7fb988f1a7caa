//! Fetch. [`FetchHandler::handle`] and `read_partition` list its eight stages.

mod empty_batches;
mod nearest;
mod open;
mod partition;
mod reply;
mod result;
mod session;
mod wait;

use std::pin::pin;
use std::sync::Arc;

use tidegate_cluster::{Read, ReplicaManager, Snapshot, Watcher};
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::ApiError;
use tidegate_protocol::messages::FetchRequest;
use tidegate_storage::Chunk;

use self::open::{FetchContext, Round, SCAN_TIME};
use self::partition::{check_replica, list_aborted, locate, read_records, resolve};
pub use self::reply::Fetched;
use self::reply::build_reply;
use self::result::PartitionResult;
use self::session::{Entry, FetchSessions};
use self::wait::wait_for_change;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;
use crate::quotas::QuotaManager;
use crate::telemetry::Telemetry;
use crate::views::{ScanTime, ViewScanner};

const FIRST_VERSION_WITH_IDS: i16 = 13;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 16;

pub struct FetchHandler {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    quotas: Arc<QuotaManager>,
    views: Arc<ViewScanner>,
    telemetry: Arc<Telemetry>,
    sessions: FetchSessions,
}

impl FetchHandler {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        quotas: &Arc<QuotaManager>,
        views: &Arc<ViewScanner>,
        telemetry: &Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            quotas: quotas.clone(),
            views: views.clone(),
            telemetry: telemetry.clone(),
            sessions: FetchSessions::new(config.broker.fetch_session_slots as usize),
        })
    }

    /// If `stop_waiting` completes, the fetch no longer waits for more records.
    pub async fn handle(
        &self,
        caller: &Caller,
        version: i16,
        request: FetchRequest,
        stop_waiting: impl Future<Output = ()>,
    ) -> Fetched {
        // 1. Open: take a snapshot, apply the quota and the limits, and open the fetch session.
        let mut snapshot = self.replicas.snapshot();
        let quota = self.quotas.for_fetch(&snapshot.image, caller);
        let fetch =
            FetchContext::new(caller, version, &request, quota.as_ref(), &self.config.broker);
        let mut session =
            match self.sessions.open(caller, version >= FIRST_VERSION_WITH_IDS, request) {
                Ok(session) => session,
                Err(error_code) => return Fetched::failed(error_code),
            };
        let (mut results, mut stop_waiting) = (Vec::<PartitionResult>::new(), pin!(stop_waiting));
        loop {
            // Stages 2 to 6 run for each partition that may have changed.
            session.collect_changes(snapshot.image.revision);
            let mut round = Round::new(&fetch);
            for place in 0..session.active.len() {
                // While its error is delayed, a failed filter is not run again at each wake-up.
                if results.get(place).is_some_and(|earlier| earlier.is_delayed) {
                    continue;
                }
                let entry = &mut session.entries[session.active[place]];
                let outcome =
                    self.read_partition(&fetch, &snapshot, entry, &session.watcher, &round).await;
                let mut result =
                    outcome.unwrap_or_else(|error| PartitionResult::failed(&fetch, error));
                result.data.partition_index = entry.wanted.partition;
                round.count(result.size_bytes(), result.is_urgent);
                match results.get_mut(place) {
                    Some(earlier) => *earlier = result,
                    None => results.push(result),
                }
            }
            // 7. Wait: repeat after each change, until there are enough bytes or time is up.
            if round.is_enough(&fetch)
                || session.is_empty()
                || !wait_for_change(&session.watcher, fetch.deadline, stop_waiting.as_mut()).await
            {
                break;
            }
            snapshot = self.replicas.snapshot();
        }
        // 8. Reply: charge the quota, and save the fetch session. The front end sends the chunks.
        let next_reads: Vec<_> =
            results.iter_mut().filter_map(|it| Some(*it.next_read.take()?)).collect();
        let mut fetched = build_reply(&fetch, self.telemetry.tracer(), &mut session, results);
        if version >= FIRST_VERSION_WITH_LEADER_HINTS && fetched.has_partition_error() {
            LeaderHints::new(&self.replicas, caller).add_to_fetch(&mut fetched.response);
        }
        let bytes = fetched.records.iter().flatten().map(Chunk::size_bytes).sum();
        self.telemetry.metrics().fetched_bytes.add(bytes);
        let own_rack = &self.config.broker.rack;
        if !own_rack.is_empty() && fetch.rack.as_deref().is_some_and(|rack| rack != own_rack) {
            self.telemetry.metrics().cross_rack_bytes.add(bytes);
        }
        fetched.response.throttle_time_ms =
            self.quotas.throttle_ms(&snapshot.image, caller, quota, bytes);
        // Work in the background would escape a request quota.
        if !next_reads.is_empty() && !self.quotas.has_request_quota(caller) {
            let (image, time) = (snapshot.image.clone(), ScanTime::new(SCAN_TIME));
            self.views.filter_ahead(image, caller.clone(), next_reads, time);
        }
        fetched.response.session_id = self.sessions.close(session);
        fetched
    }

    async fn read_partition(
        &self,
        fetch: &FetchContext<'_>,
        snapshot: &Snapshot,
        entry: &mut Entry,
        watcher: &Arc<Watcher>,
        round: &Round,
    ) -> Result<PartitionResult, ApiError> {
        // 2. Resolve: authorize the name, and find its view, topic and partition.
        let source = resolve(&self.authorizer, fetch, snapshot, self.replicas.id(), entry)?;
        // 3. Check the replica: the client's last leader epoch must not have diverged from the log,
        // and no other replica must be nearer.
        if let Some(diverged) = check_replica(&source, entry)? {
            return Ok(diverged);
        }
        if let Some(redirected) = partition::redirect(fetch, &source, entry)? {
            return Ok(redirected);
        }
        // 4. Locate: under one lock, read the watermarks, begin the read and leave a watch.
        let (spec, Read { bounds, job }) = locate(fetch, &source, entry, watcher, round)?;
        // 5. Read: return a file range, or run the view's filters.
        let mut result =
            read_records(&self.views, fetch, &source, &spec, &bounds, job, round).await?;
        // 6. List the aborted transactions, for `read_committed`.
        list_aborted(fetch, &source, &bounds, &mut result);
        result.traced =
            self.telemetry.tracer().map(|_| (source.name.clone(), source.partition.id()));
        Ok(result)
    }
}
