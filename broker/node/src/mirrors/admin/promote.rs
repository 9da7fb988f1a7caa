//! Begins a promotion or a failover, and waits for it. Either goes on if the caller goes away.

use std::time::Duration;

use tidegate_metadata::{Intent, MirrorCommand, MirrorPhase};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};
use tokio::time::timeout;

use super::{MirrorAdmin, invalid};
use crate::caller::Caller;
use crate::mirrors::report::MirrorReport;
use crate::mirrors::sync::Survey;

const LONGEST_PROMOTION: Duration = Duration::from_secs(480);
/// For the steps after the seal, which need only this cluster.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(60);
/// The report after a failover does not wait longer than this for a source that may be gone.
const LAST_LOOK_LIMIT: Duration = Duration::from_secs(2);

impl MirrorAdmin {
    /// Promotes a topic, or with `None` all. If the source is not quiet and copied within `limit`,
    /// they stay mirrored.
    pub async fn promote(
        &self,
        caller: &Caller,
        name: &str,
        topic: Option<String>,
        limit: Duration,
        intent: Intent,
    ) -> Result<MirrorReport, ApiError> {
        if limit > LONGEST_PROMOTION {
            return Err(invalid(format!("a promotion may wait for at most {LONGEST_PROMOTION:?}")));
        }
        let command = MirrorCommand::Promote {
            topic: topic.clone(),
            until: Timestamp::now().plus_ms(limit.as_millis() as i64),
        };
        self.carry_out(caller, name, topic.as_deref(), command, limit, intent).await
    }

    pub async fn fail_over(
        &self,
        caller: &Caller,
        name: &str,
        topic: Option<String>,
        intent: Intent,
    ) -> Result<MirrorReport, ApiError> {
        self.carry_out(
            caller,
            name,
            topic.as_deref(),
            MirrorCommand::FailOver(topic.clone()),
            Duration::ZERO,
            intent,
        )
        .await
    }

    async fn carry_out(
        &self,
        caller: &Caller,
        name: &str,
        topic: Option<&str>,
        command: MirrorCommand,
        limit: Duration,
        intent: Intent,
    ) -> Result<MirrorReport, ApiError> {
        self.for_change(caller, name, None)?;
        self.submit(caller, name, command, intent).await?;
        if intent == Intent::Apply {
            self.await_promotion(name, topic, limit + HAND_OVER_LIMIT).await?;
        }
        let unseen = |_| Survey::failed("the source does not answer".into());
        let survey =
            timeout(LAST_LOOK_LIMIT, self.syncer.survey(name)).await.unwrap_or_else(unseen);
        let mut report = self.report(caller, name, survey).await?;
        report.topics.retain(|it| topic.is_none_or(|name| it.name == name));
        Ok(report)
    }

    async fn await_promotion(
        &self,
        name: &str,
        topic: Option<&str>,
        limit: Duration,
    ) -> Result<(), ApiError> {
        let unpromoted = || {
            let image = self.replicas.image();
            let chosen = image.topics_of_mirror(name).filter(|(it, mirrored)| {
                topic.is_none_or(|name| *it.name == *name) && !mirrored.phase.is_promoted()
            });
            Vec::from_iter(chosen.map(|(it, mirrored)| (it.name.clone(), mirrored.phase.clone())))
        };
        let is_under_way = |(_, phase): &(_, MirrorPhase)| {
            matches!(phase, MirrorPhase::Promoting(_) | MirrorPhase::Sealed)
        };
        let mut revisions = self.replicas.revisions();
        if timeout(limit, revisions.wait_for(|_| !unpromoted().iter().any(is_under_way)))
            .await
            .is_err()
        {
            return Err(ErrorCode::REQUEST_TIMED_OUT.because(
                "the promotion goes on once its partitions have leaders and enough replicas",
            ));
        }
        let left = unpromoted();
        if left.is_empty() {
            return self.changes.await_current_everywhere().await;
        }
        let stopped = left.iter().find_map(|(_, phase)| {
            if let MirrorPhase::Stopped(why) = phase { Some(why.clone()) } else { None }
        });
        let reason = match stopped {
            Some(reason) => reason,
            None => {
                let Survey { problem, mut obstacles, .. } = self.syncer.survey(name).await;
                let obstacle = left.iter().find_map(|(topic, _)| obstacles.remove(&**topic));
                Some(problem)
                    .filter(|it| !it.is_empty())
                    .or(obstacle)
                    .unwrap_or("the time ran out".into())
            }
        };
        Err(ErrorCode::POLICY_VIOLATION
            .because(format!("the promotion was given up, and the mirror goes on: {reason}")))
    }
}
