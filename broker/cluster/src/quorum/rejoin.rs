//! How a voter that has restarted takes part in the quorum again.
//!
//! Raft assumes that a voter forgets nothing. A voter whose folder is damaged, or is an old copy, has
//! forgotten votes and entries that others count on, and it cannot always tell. So a voter takes no
//! part at first. It asks the others for their last vote and entry, until every majority that it
//! was once part of has a member among the answers. Until it has caught up with those answers, it
//! does not stand for election, and it follows or votes only for brokers that have caught up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::raft::VoteRequest;
use serde::{Deserialize, Serialize};
use tidegate_metadata::BrokerEpoch;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_storage::{DataFolder, StorageError};
use tokio::time::{Instant, sleep};

use super::probe::VoterState;
use super::stored::{FOLDER, LOG, RECOVERING, SNAPSHOT, path_of};
use super::wire::{LeaderId, LogId, Vote};
use super::{Member, Quorum};

const PROBE_PAUSE: Duration = Duration::from_millis(50);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);
/// With no sign of a loss, a voter waits for absent ones only this many election timeouts. Otherwise
/// no cluster could start again with one of three machines gone.
const PATIENCE_IN_ELECTIONS: u32 = 10;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub voted: Option<LeaderId>,
    pub last: Option<LogId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trust {
    None,
    /// No vote or entry that this broker may have forgotten is later than this.
    From(LogPosition),
    Full,
}

/// Keeps damaged files under other names, so that the broker starts with an empty log.
pub(super) async fn set_damaged_aside(folder: &DataFolder) -> Result<(), StorageError> {
    mark_recovering(folder).await?;
    folder.recovery_points().lower_metadata(0).await?;
    for path in [LOG, SNAPSHOT].map(|file| path_of(folder, file)) {
        match folder.disk().rename(&path, &path.with_extension("damaged")) {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    folder.disk().sync_folder(&folder.path().join(FOLDER)).await
}

async fn mark_recovering(folder: &DataFolder) -> Result<(), StorageError> {
    folder.disk().create(&path_of(folder, RECOVERING))?;
    folder.disk().sync_folder(&folder.path().join(FOLDER)).await
}

impl Quorum {
    /// Checks a Raft call from the holder of `vote`. A candidate also shows how far its log goes.
    pub(super) fn check_call(
        &self,
        to: Member,
        vote: Vote,
        candidate_last: Option<Option<LogId>>,
    ) -> Result<(), ApiError> {
        let is_allowed = match *self.trust.borrow() {
            Trust::None => false,
            Trust::From(floor) => {
                Some(vote.leader_id) >= floor.voted
                    && candidate_last.is_none_or(|it| it >= floor.last)
            }
            Trust::Full => true,
        };
        match () {
            _ if to != self.me => Err("the broker has another data folder now"),
            _ if !is_allowed => Err("the broker has not rejoined the quorum yet"),
            _ => Ok(()),
        }
        .map_err(|why| ErrorCode::BROKER_NOT_AVAILABLE.because(why))
    }

    /// Returns once this broker takes full part in the quorum.
    pub async fn rejoin(self: &Arc<Self>, folder: &DataFolder) -> Result<(), StorageError> {
        let give_up_at = Instant::now() + self.election_timeout * PATIENCE_IN_ELECTIONS;
        let last_epoch = folder.last_epoch();
        loop {
            let trust = *self.trust.borrow();
            match trust {
                Trust::Full => return Ok(()),
                Trust::From(floor) if self.has_reached(floor).await => break,
                _ if !self.is_recovering.load(Relaxed) && Instant::now() >= give_up_at => {
                    tracing::warn!("rejoining the quorum without having heard from every voter");
                    break;
                }
                Trust::From(_) => sleep(CATCH_UP_POLL).await,
                Trust::None => {
                    let answers = self.probe_others().await;
                    if answers.iter().any(|answer| self.is_behind_itself(answer, last_epoch))
                        && !self.is_recovering.swap(true, Relaxed)
                    {
                        tracing::error!(
                            "the data folder is an old copy; the metadata is copied from the other voters"
                        );
                        self.is_on_old_copy.store(true, Relaxed);
                        mark_recovering(folder).await?;
                    }
                    match self.floor_from(&answers) {
                        Some(floor) => drop(self.trust.send_replace(Trust::From(floor))),
                        None => sleep(PROBE_PAUSE).await,
                    }
                }
            }
        }
        if self.is_recovering.swap(false, Relaxed) {
            folder.disk().remove_file(&path_of(folder, RECOVERING))?;
            // Were the marker to come back, the next start would wait for every other voter.
            folder.disk().sync_folder(&folder.path().join(FOLDER)).await?;
            self.repairs.fetch_add(1, Relaxed);
            tracing::info!("the metadata is repaired");
        }
        self.trust.send_replace(Trust::Full);
        self.raft.runtime_config().elect(true);
        Ok(())
    }

    pub fn is_on_old_copy(&self) -> bool {
        self.is_on_old_copy.load(Relaxed)
    }

    /// Whether another voter remembers this broker further along than it is.
    fn is_behind_itself(&self, answer: &VoterState, last_epoch: Option<BrokerEpoch>) -> bool {
        let entries = self.log.position().last.map_or(0, |id| id.index + 1);
        let has_forgotten_entries = (answer.status.members.iter())
            .any(|known| known.member() == self.me && known.entries > Some(entries));
        let has_forgotten_runs = (answer.active_epochs.iter()).any(|&(node, epoch)| {
            node == self.me.node && last_epoch.is_some_and(|last| last < epoch)
        });
        has_forgotten_entries || has_forgotten_runs
    }

    /// `None` until so many voters have answered that every majority has one of them, or only this one.
    fn floor_from(&self, answers: &[VoterState]) -> Option<LogPosition> {
        let own = self.voter_state();
        let newest = answers.iter().chain([&own]).max_by_key(|answer| answer.log.last)?;
        let voters: BTreeSet<_> = newest.status.voters().collect();
        let others = voters.iter().filter(|&&voter| voter != self.me).count();
        let heard =
            || answers.iter().filter(|it| voters.contains(&it.status.me) && !it.is_recovering);
        (!voters.is_empty() && heard().count() >= others.min(voters.len() / 2 + 1)).then(|| {
            LogPosition {
                voted: heard().filter_map(|answer| answer.log.voted).max(),
                last: heard().filter_map(|answer| answer.log.last).max(),
            }
        })
    }

    /// Also takes up the newest vote, so that it cannot stand for election below it.
    async fn has_reached(&self, floor: LogPosition) -> bool {
        let own = self.log.position();
        if let Some(mut leader_id) = floor.voted.filter(|_| own.voted < floor.voted) {
            if leader_id.node_id == self.me {
                leader_id = LeaderId { term: leader_id.term + 1, node_id: Member::default() };
            }
            let vote = Vote { leader_id, committed: false };
            let request = VoteRequest::new(vote.into(), own.last.map(Into::into));
            let _ = self.raft.vote(request).await;
        }
        own.voted >= floor.voted && own.last >= floor.last
    }
}
