//! Acknowledgements, which come in a ShareAcknowledge or with a ShareFetch.

use std::sync::Arc;

use futures_util::future::join_all;
use tidegate_protocol::messages::share_acknowledge::AcknowledgeTopic;
use tidegate_protocol::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use tidegate_protocol::{ApiError, ErrorCode};

use super::reply::{Outcome, Outcomes, acknowledge_reply, fetch_error};
use super::session::{CLOSING_EPOCH, ShareSession};
use super::{LoadedPartition, ShareHandler};
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;

impl ShareHandler {
    pub async fn acknowledge(
        &self,
        caller: &Caller,
        request: ShareAcknowledgeRequest,
    ) -> ShareAcknowledgeResponse {
        let ShareAcknowledgeRequest {
            group_id,
            member_id,
            share_session_epoch,
            is_renew_ack,
            topics,
        } = request;
        let answering = async {
            let key = self.session_key(caller, group_id, member_id)?;
            let session = self.sessions.resume(&key, share_session_epoch)?;
            let mut outcomes =
                self.apply_acknowledgements(caller, &session, &topics, is_renew_ack).await;
            if share_session_epoch == CLOSING_EPOCH {
                self.sessions.close(&session);
            }
            save(&session, &mut outcomes).await;
            Ok(ShareAcknowledgeResponse {
                acquisition_lock_timeout_ms: self.lock_duration_ms(&session, &outcomes),
                ..acknowledge_reply(outcomes, &LeaderHints::new(&self.replicas, caller))
            })
        };
        answering.await.unwrap_or_else(|error: ApiError| ShareAcknowledgeResponse {
            error_code: error.code,
            error_message: error.message,
            ..Default::default()
        })
    }

    /// Applies the acknowledgements in memory. Each partition that is named gets an outcome.
    pub(super) async fn apply_acknowledgements(
        &self,
        caller: &Caller,
        session: &ShareSession,
        topics: &[AcknowledgeTopic],
        is_renewal: bool,
    ) -> Outcomes {
        let (image, mut outcomes) = (self.replicas.image(), Outcomes::new());
        for topic in topics {
            for partition in &topic.partitions {
                let (key, batches) = (
                    (topic.topic_id, partition.partition_index),
                    &partition.acknowledgement_batches,
                );
                let outcome = outcomes.entry(key).or_default();
                if batches.is_empty() {
                    continue;
                }
                let applying = async {
                    self.authorize(caller, &image, key)?;
                    let loaded = self.attach(session, key).await?;
                    // Kafka has one code for a leader that has moved, whatever the epochs.
                    let moved = |_| ErrorCode::NOT_LEADER_OR_FOLLOWER;
                    loaded.log.bounds(loaded.leader_epoch).map_err(moved)?;
                    loaded.settings(&image);
                    loaded.update(|machine, now, limits| {
                        machine.acknowledge(&session.holder, batches, is_renewal, now, limits)
                    })?;
                    Ok(loaded)
                };
                match applying.await {
                    Ok(loaded) => outcome.acknowledged = Some(loaded),
                    Err(error) => outcome.acknowledge_error = error,
                }
            }
        }
        outcomes
    }

    pub(super) fn lock_duration_ms(&self, session: &ShareSession, outcomes: &Outcomes) -> i32 {
        match outcomes.values().find_map(|outcome| changed_by(outcome).next()) {
            Some(loaded) => loaded.inspect(|_, limits| limits.lock_duration_ms),
            None => self.partitions.lock_duration_ms(&session.key.group_id),
        }
    }
}

fn changed_by(outcome: &Outcome) -> impl Iterator<Item = &Arc<LoadedPartition>> {
    outcome.acknowledged.iter().chain(outcome.delivery.iter().map(|delivery| &delivery.from))
}

/// Saves what a request has changed. What cannot be saved is neither confirmed nor delivered.
pub(super) async fn save(session: &ShareSession, outcomes: &mut Outcomes) {
    let changed = outcomes.values_mut().filter(|outcome| changed_by(outcome).next().is_some());
    let saving = changed.map(async |outcome| {
        if let Some(loaded) = &outcome.acknowledged
            && let Err(error) = loaded.save().await
        {
            outcome.acknowledge_error = error;
        }
        if let Some(delivery) = &outcome.delivery
            && let Err(error) = delivery.from.save().await
        {
            delivery.from.update(|machine, _, _| machine.undo(&session.holder, &delivery.records));
            (outcome.delivery, outcome.fetch_error) = (None, fetch_error(error));
        }
    });
    join_all(saving).await;
}
