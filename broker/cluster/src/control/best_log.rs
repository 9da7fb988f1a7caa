//! Chooses a leader by comparing logs, for a partition with no replica that is known to be complete.

use std::collections::BTreeMap;

use tidegate_metadata::PartitionState;
use tidegate_protocol::{LeaderEpoch, NodeId, Offset};

use crate::log_report::{Committed, LogReport, LogTail};

const MAIN: usize = 0;
const OUTBOX: usize = 1;

#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    pub leader: NodeId,
    /// No replica can have a committed record that the leader lacks.
    pub is_complete: bool,
    /// A replica with outbox entries that the leader lacks, and that may have been delivered.
    pub longer_outbox: Option<NodeId>,
}

impl LogTail {
    fn epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().rfind(|entry| entry.1 < end).map(|entry| entry.0)
    }

    /// The better log compares greater.
    fn rank(&self) -> (Option<LeaderEpoch>, Offset) {
        (self.epoch_before(self.end), self.end)
    }

    fn committed(&self) -> Option<Committed> {
        Some((self.epoch_before(self.high_watermark)?, self.high_watermark))
    }

    fn holds(&self, (epoch, end): Committed) -> bool {
        match end <= self.high_watermark {
            true => Some(epoch) <= self.epoch_before(self.high_watermark),
            false => end <= self.end && self.epoch_before(end) == Some(epoch),
        }
    }
}

/// A replica that has reported sound logs.
struct Candidate<'a> {
    id: NodeId,
    is_eligible: bool,
    tails: &'a [LogTail; 2],
    /// For each log, whether it has all that any replica knows to be committed.
    has_committed: [bool; 2],
}

impl Candidate<'_> {
    /// Whether this replica's `log` has records that may be committed, and that `other` lacks.
    fn is_ahead_of(&self, other: &Self, log: usize) -> bool {
        self.has_committed == [true; 2] && self.tails[log].rank() > other.tails[log].rank()
    }

    /// One disk may be damaged unnoticed. So a log is confirmed to be complete only if another
    /// eligible replica has no more.
    fn is_confirmed(&self, all: &[Self]) -> bool {
        let others = || all.iter().filter(|other| other.id != self.id && other.is_eligible);
        [MAIN, OUTBOX].into_iter().all(|log| others().any(|other| !other.is_ahead_of(self, log)))
    }
}

/// In reverse order of preference, because `max_by_key` picks the last of equals.
fn candidates<'a>(
    state: &PartitionState,
    reports: &'a BTreeMap<NodeId, LogReport>,
) -> Vec<Candidate<'a>> {
    // An unclean election has voided what was committed before it.
    let committed = |log: usize| {
        let claims = reports.values().filter_map(move |report| match report {
            LogReport::Sound(tails) => {
                tails[log].committed().filter(|_| tails[log].rank().0 >= state.unclean_epoch)
            }
            LogReport::Damaged(claim) => {
                Some(*claim).filter(|it| log == MAIN && Some(it.0) >= state.unclean_epoch)
            }
            LogReport::Busy => None,
        });
        claims.filter(|claim| claim.1 > Offset::ZERO && claim.0.is_set())
    };
    let candidate = |&id: &NodeId| {
        let LogReport::Sound(tails) = reports.get(&id)? else { return None };
        let has_committed = [MAIN, OUTBOX].map(|log| committed(log).all(|it| tails[log].holds(it)));
        Some(Candidate { id, is_eligible: state.eligible.contains(&id), tails, has_committed })
    };
    state.replicas.iter().rev().filter_map(candidate).collect()
}

fn best<'a>(all: &'a [Candidate<'a>]) -> Option<&'a Candidate<'a>> {
    let is_salvaged = all.iter().any(|it| it.tails[MAIN].given_up > 0);
    // A routed record is acknowledged once it is in a main log, so the main log counts first. The
    // outbox must count too, or a producer's retry would be routed twice.
    all.iter().max_by_key(|candidate| {
        let [main, outbox] = candidate.tails;
        (
            is_salvaged.then(|| main.end + -main.given_up),
            candidate.has_committed[MAIN],
            candidate.is_eligible,
            candidate.has_committed[OUTBOX],
            candidate.is_confirmed(all),
            main.rank(),
            outbox.rank(),
        )
    })
}

/// The replica that is to lead, or why none may yet.
pub(super) fn choose(
    state: &PartitionState,
    reports: &BTreeMap<NodeId, LogReport>,
    may_be_unclean: bool,
) -> Result<Choice, String> {
    let damage: Vec<_> =
        state.damage.iter().map(|it| format!("on broker {}, {}", it.broker, it.cause)).collect();
    let (damage, all) = (damage.join("; "), candidates(state, reports));
    let winner = best(&all).ok_or_else(|| match damage.is_empty() {
        true => "no replica is running with its log open".to_owned(),
        false => damage.clone(),
    })?;
    let is_confirmed = winner.is_confirmed(&all);
    let longer_outbox = (all.iter())
        .filter(|other| {
            other.is_eligible == winner.is_eligible && other.is_ahead_of(winner, OUTBOX)
        })
        .max_by_key(|other| other.tails[OUTBOX].rank())
        .filter(|_| !is_confirmed)
        .map(|other| other.id);
    let complete = Choice { leader: winner.id, is_complete: true, longer_outbox };

    let compared = all.iter().filter(|it| it.is_eligible).count();
    let is_silent = |id: &&NodeId| matches!(reports.get(id), None | Some(LogReport::Busy));
    let silent: Vec<_> = state.replicas.iter().filter(is_silent).map(NodeId::to_string).collect();
    let obstacle = if !winner.has_committed[MAIN] {
        format!("no replica that is running has every committed record; {damage}")
    } else if winner.is_eligible
        && compared >= PartitionState::logs_to_compare(state.eligible.len())
        && (is_confirmed || compared == state.eligible.len())
    {
        return Ok(complete);
    } else if state.damage.iter().any(|damage| damage.needs_operator) {
        damage
    } else if silent.is_empty() {
        return Ok(complete);
    } else {
        let silent = silent.join(" and ");
        format!("it waits for broker {silent}, which may have records that the others lack")
    };
    let unclean = Choice { leader: winner.id, is_complete: false, longer_outbox: None };
    if may_be_unclean { Ok(unclean) } else { Err(obstacle) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(high_watermark: i64, epochs: &[(i32, i64)], end: i64) -> LogTail {
        let epochs = epochs.iter().map(|&(epoch, start)| (LeaderEpoch(epoch), Offset(start)));
        LogTail {
            high_watermark: Offset(high_watermark),
            epochs: epochs.collect(),
            end: Offset(end),
            given_up: 0,
        }
    }

    fn main_only(tail: LogTail) -> LogReport {
        LogReport::Sound([tail, LogTail::default()])
    }

    fn winner(eligible: &[i32], reports: &[(i32, LogReport)]) -> Option<i32> {
        choice(eligible, reports).map(|it| it.leader.0)
    }

    fn choice(eligible: &[i32], reports: &[(i32, LogReport)]) -> Option<Choice> {
        let ids = |ids: &[i32]| ids.iter().copied().map(NodeId).collect::<Vec<_>>();
        let state = PartitionState {
            replicas: ids(&[1, 2, 3]),
            eligible: ids(eligible),
            ..Default::default()
        };
        let reports = reports.iter().map(|(id, report)| (NodeId(*id), report.clone())).collect();
        choose(&state, &reports, false).ok()
    }

    #[test]
    fn two_eligible_logs_are_compared_and_one_is_not_enough() {
        let (old, new) = (main_only(tail(5, &[(0, 4)], 5)), main_only(tail(5, &[(0, 4)], 9)));
        assert_eq!(winner(&[1, 2], &[(1, old.clone()), (3, old.clone())]), None);
        assert_eq!(winner(&[1, 2], &[(1, old.clone()), (2, new)]), Some(2));
        assert_eq!(winner(&[1], &[(1, old)]), Some(1));
    }

    #[test]
    fn a_newer_epoch_loses_to_a_log_with_records_that_were_committed_later() {
        let stale_tail = main_only(tail(5, &[(1, 4), (2, 5)], 9));
        assert_eq!(
            winner(&[1, 2], &[(1, stale_tail), (2, main_only(tail(7, &[(1, 6)], 7)))]),
            Some(2)
        );
    }

    #[test]
    fn no_replica_leads_without_what_a_damaged_one_had_committed() {
        let with_others_at = |end| {
            let other = main_only(tail(5, &[(0, 4)], end));
            winner(
                &[1],
                &[
                    (1, LogReport::Damaged((LeaderEpoch(0), Offset(8)))),
                    (2, other.clone()),
                    (3, other),
                ],
            )
        };
        assert_eq!([7, 8].map(with_others_at), [None, Some(2)]);
    }

    #[test]
    fn a_third_replica_decides_between_a_longer_log_and_a_longer_outbox() {
        let ends =
            |main, outbox| LogReport::Sound([tail(5, &[(0, 4)], main), tail(1, &[(0, 0)], outbox)]);
        let with_third = |third: Option<LogReport>| {
            let reports = [Some((1, ends(9, 1))), Some((2, ends(7, 3))), third.map(|it| (3, it))];
            winner(&[1, 2, 3], &reports.into_iter().flatten().collect::<Vec<_>>())
        };
        assert_eq!(with_third(None), None);
        assert_eq!(with_third(Some(ends(6, 3))), Some(2));
        assert_eq!(with_third(Some(ends(9, 1))), Some(1));
    }

    #[test]
    fn without_a_third_replica_the_longer_log_takes_the_longer_outbox() {
        let ends =
            |main, outbox| LogReport::Sound([tail(5, &[(0, 4)], main), tail(1, &[(0, 0)], outbox)]);
        let outcome = |second| {
            let choice = choice(&[1, 2], &[(1, ends(9, 2)), (2, second)]).unwrap();
            (choice.leader, choice.longer_outbox)
        };
        assert_eq!(outcome(ends(7, 3)), (NodeId(1), Some(NodeId(2))));
        assert_eq!(outcome(ends(7, 2)), (NodeId(1), None));
    }

    #[test]
    fn a_longer_uncommitted_log_loses_to_a_committed_outbox() {
        let stale = main_only(tail(5, &[(0, 4)], 9));
        let routed = LogReport::Sound([tail(5, &[(0, 4)], 5), tail(1, &[(1, 0)], 1)]);
        assert_eq!(winner(&[], &[(1, stale), (2, routed.clone()), (3, routed)]), Some(2));
    }
}
