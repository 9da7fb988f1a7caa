//! Chooses a leader by comparing logs, for a partition where no replica is trusted on its word.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_metadata::PartitionState;
use tidegate_protocol::{LeaderEpoch, NodeId, Offset};

/// The end of what a replica knows to be committed, and the epoch of the record before it.
type Committed = (LeaderEpoch, Offset);

/// The part of a log that may differ between replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogTail {
    pub high_watermark: Offset,
    /// The epochs from the last committed record on, each with its first such offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub end: Offset,
    /// How many offsets the replica has just emptied, after an accepted loss.
    pub given_up: i64,
}

/// What a replica says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The main log and the outbox.
    Sound([LogTail; 2]),
    /// It cannot lead, but remembers what it had of the main log.
    Damaged(Committed),
    /// It will be able to answer soon.
    Busy,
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

/// The replica that is to lead, or why none may yet. With `is_unclean` it need not be complete.
pub(super) fn choose(
    state: &PartitionState,
    reports: &BTreeMap<NodeId, Report>,
    is_unclean: bool,
) -> Result<(NodeId, Completeness), String> {
    // An unclean election has voided what was committed before it.
    let committed = |lane: usize| {
        let claims = reports.values().filter_map(move |report| match report {
            Report::Sound(tails) => {
                tails[lane].committed().filter(|_| tails[lane].rank().0 >= state.unclean_epoch)
            }
            Report::Damaged(claim) => {
                Some(*claim).filter(|it| lane == 0 && Some(it.0) >= state.unclean_epoch)
            }
            Report::Busy => None,
        });
        claims.filter(|claim| claim.1 > Offset::ZERO && claim.0.is_set())
    };
    let sound = state.replicas.iter().rev().filter_map(|&id| match reports.get(&id)? {
        Report::Sound(tails) => Some((id, tails)),
        _ => None,
    });
    let holds_all =
        |tails: &[LogTail; 2], lane: usize| committed(lane).all(|it| tails[lane].holds(it));
    // One disk may be bad unnoticed, so a log is known to be complete only if another has no more.
    let is_borne_out = |id: NodeId, tails: &[LogTail; 2]| {
        (0..2).all(|lane| {
            let mut others =
                sound.clone().filter(|it| it.0 != id && state.eligible.contains(&it.0));
            others.any(|(_, other)| {
                other[lane].rank() <= tails[lane].rank()
                    || !(holds_all(other, 0) && holds_all(other, 1))
            })
        })
    };
    let is_salvaged = sound.clone().any(|(_, tails)| tails[0].given_up > 0);
    // A routed record is acknowledged once it is in a main log, so an outbox only decides among
    // replicas that have the committed part of that. It must, or a retry would be routed twice.
    let best = sound.clone().max_by_key(|(id, tails)| {
        let is_eligible = state.eligible.contains(id);
        let kept = is_salvaged.then(|| tails[0].end + -tails[0].given_up);
        (
            kept,
            holds_all(tails, 0),
            is_eligible,
            holds_all(tails, 1),
            is_borne_out(*id, tails),
            tails[0].rank(),
            tails[1].rank(),
        )
    });
    let damage: Vec<_> =
        state.damage.iter().map(|it| format!("on broker {}, {}", it.broker, it.cause)).collect();
    let damage = damage.join("; ");
    let (winner, tails) = best.ok_or_else(|| match damage.is_empty() {
        true => "no replica is running with its log open".to_owned(),
        false => damage.clone(),
    })?;

    let compared = sound.clone().filter(|(id, _)| state.eligible.contains(id)).count();
    let has_answered = |id: &&NodeId| !matches!(reports.get(id), None | Some(Report::Busy));
    let silent: Vec<_> =
        state.replicas.iter().filter(|id| !has_answered(id)).map(NodeId::to_string).collect();
    let obstacle = if !holds_all(tails, 0) {
        format!("no replica that is running has every committed record; {damage}")
    } else if state.eligible.contains(&winner)
        && compared >= PartitionState::logs_to_compare(state.eligible.len())
        && (is_borne_out(winner, tails) || compared == state.eligible.len())
    {
        return Ok((winner, Completeness::Complete));
    } else if state.damage.iter().any(|damage| damage.needs_operator) {
        damage
    } else if silent.is_empty() {
        return Ok((winner, Completeness::Complete));
    } else {
        format!(
            "it waits for broker {}, which may have records that the others lack",
            silent.join(" and ")
        )
    };
    if is_unclean { Ok((winner, Completeness::Unknown)) } else { Err(obstacle) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Completeness {
    /// No replica can have a committed record that it lacks.
    Complete,
    Unknown,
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

    fn main_only(tail: LogTail) -> Report {
        Report::Sound([tail, LogTail::default()])
    }

    fn winner(eligible: &[i32], reports: &[(i32, Report)]) -> Option<i32> {
        let ids = |ids: &[i32]| ids.iter().copied().map(NodeId).collect::<Vec<_>>();
        let state = PartitionState {
            replicas: ids(&[1, 2, 3]),
            eligible: ids(eligible),
            ..Default::default()
        };
        let reports = reports.iter().map(|(id, report)| (NodeId(*id), report.clone())).collect();
        choose(&state, &reports, false).ok().map(|(id, _)| id.0)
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
                    (1, Report::Damaged((LeaderEpoch(0), Offset(8)))),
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
            |main, outbox| Report::Sound([tail(5, &[(0, 4)], main), tail(1, &[(0, 0)], outbox)]);
        let with_third = |third: Option<Report>| {
            let reports = [Some((1, ends(9, 1))), Some((2, ends(7, 3))), third.map(|it| (3, it))];
            winner(&[1, 2, 3], &reports.into_iter().flatten().collect::<Vec<_>>())
        };
        assert_eq!(with_third(None), None);
        assert_eq!(with_third(Some(ends(6, 3))), Some(2));
        assert_eq!(with_third(Some(ends(9, 1))), Some(1));
    }

    #[test]
    fn a_longer_uncommitted_log_loses_to_a_committed_outbox() {
        let stale = main_only(tail(5, &[(0, 4)], 9));
        let routed = Report::Sound([tail(5, &[(0, 4)], 5), tail(1, &[(1, 0)], 1)]);
        assert_eq!(winner(&[], &[(1, stale), (2, routed.clone()), (3, routed)]), Some(2));
    }
}
