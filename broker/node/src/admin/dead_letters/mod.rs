//! Lists a topic's dead letters, and replays them. Each call handles one page, so that it is short.

mod leaders;
mod page;
mod queues;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ring::hmac;
use tidegate_cluster::{HostedTopic, ReplicaManager};
use tidegate_metadata::{AclOperation, Action, ResourceType, Subject};
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression, OutboxPosition};
use tidegate_protocol::scram::secure_random;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};
use tidegate_rpc::Network;

use self::leaders::{Leaders, Write};
use self::page::{Letter, Page, Source};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::dead_letters::original_headers;
use crate::lookup::unknown_topic;
use crate::produce::ProduceHandler;

/// The dead letters that share a rule, a reason and a producer.
#[derive(Clone, Debug)]
pub struct DeadLetterGroup {
    pub dead_letter_topic: Arc<str>,
    pub rule: String,
    pub reason: String,
    pub principal: String,
    pub count: u64,
    /// The newest of their timestamps.
    pub latest: Timestamp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplayCounts {
    /// The rules have let them through, or a share group gets them again.
    pub accepted: u64,
    /// A rule still refuses them, so they are new dead letters.
    pub diverted_again: u64,
    /// They cannot be replayed, because their values were not kept, or their topic, their share
    /// group or the original record is gone.
    pub without_value: u64,
}

pub struct DeadLetterAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    leaders: Arc<Leaders>,
    /// Signs a replay's page tokens. A made-up token would skip dead letters, which would then pass
    /// for replayed.
    token_key: hmac::Key,
}

impl DeadLetterAdmin {
    pub(crate) fn start(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        network: &Arc<Network>,
        produce: &Arc<ProduceHandler>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            leaders: Leaders::start(network, replicas, produce),
            token_key: hmac::Key::new(hmac::HMAC_SHA256, &secure_random::<32>()),
        })
    }

    /// Sums up one page of those that have not been replayed, and returns the next page's token. It
    /// needs `Read` on the dead-letter topics, because a reason may quote a record.
    pub async fn list(
        &self,
        caller: &Caller,
        topic: &str,
        token: &str,
    ) -> Result<(Vec<DeadLetterGroup>, String), ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Describe, topic)?;
        let source = self.source(topic)?;
        for dead_letter_topic in source.image.dead_letter_topics_of(topic) {
            let name = &dead_letter_topic.name;
            self.authorizer.authorize_topic(caller, AclOperation::Read, name).map_err(
                |refusal| {
                    refusal.code.because(format!("the dead letters are in {name}: {refusal}"))
                },
            )?;
        }
        let page = Page::read(&self.leaders, &source, token).await?;
        let mut groups = BTreeMap::new();
        for Letter { annotation, timestamp, .. } in page.pending(&self.leaders, &source).await? {
            let key = (annotation.rule, annotation.reason, annotation.principal);
            let (count, latest) = groups.entry(key).or_insert((0, timestamp));
            (*count, *latest) = (*count + 1, timestamp.max(*latest));
        }
        let groups = groups.into_iter().map(|((rule, reason, principal), (count, latest))| {
            DeadLetterGroup {
                dead_letter_topic: page.dead_letter_topic.clone(),
                rule: rule.into(),
                reason: reason.into(),
                principal: principal.into(),
                count,
                latest,
            }
        });
        Ok((groups.collect(), page.next_token.clone()))
    }

    /// Replays one page of dead letters, and returns the next page's token. A diverted record goes
    /// through today's rules, and one that a share group gave up is delivered to that group again.
    ///
    /// With a `group`, it replays that group's alone, and needs the rights of a member. Otherwise
    /// it needs `Write` on the topic, and passes over the groups that the caller could not join.
    pub async fn replay(
        &self,
        caller: &Caller,
        topic: &str,
        group: Option<&str>,
        token: &str,
    ) -> Result<(ReplayCounts, String), ApiError> {
        if let Some(group) = group {
            self.authorizer.authorize(caller, AclOperation::Read, ResourceType::Group, group)?;
        }
        let only_reads = group.is_some() || self.replicas.image().views.contains_key(topic);
        let right = if only_reads { AclOperation::Read } else { AclOperation::Write };
        self.authorizer.authorize_topic(caller, right, topic)?;
        let (source, mut counts) = (self.source(topic)?, ReplayCounts::default());
        let page = Page::read(&self.leaders, &source, self.verify(topic, token)?).await?;
        let mut letters = page.pending(&self.leaders, &source).await?;
        let may_read = |kind, name| self.authorizer.allows(caller, AclOperation::Read, kind, name);
        letters.retain(|letter| match letter.annotation.share_group() {
            own if group.is_some() => own == group,
            Some(own) => may_read(ResourceType::Group, own) && may_read(ResourceType::Topic, topic),
            None => !only_reads,
        });
        counts.without_value = letters.extract_if(.., |it| !it.can_be_replayed).count() as u64;
        let queued = letters.extract_if(.., |it| it.annotation.share_group().is_some()).collect();
        let outcome = async {
            self.redeliver(&page, &source, queued, &mut counts).await?;
            self.replay_diverted(&page, &source.hosted, letters, &mut counts).await
        };
        let outcome = outcome.await;
        if counts.accepted + counts.diverted_again > 0 {
            let ReplayCounts { accepted, diverted_again, .. } = counts;
            let from = &page.dead_letter_topic;
            let detail = format!(
                "replayed from {from}: {accepted} accepted, {diverted_again} diverted again"
            );
            self.changes.audit(caller, Subject::Topic, Action::Updated, topic, detail).await;
        }
        outcome.map(|()| (counts, self.sign(topic, &page.next_token)))
    }

    fn sign(&self, topic: &str, token: &str) -> String {
        if token.is_empty() {
            return String::new();
        }
        let tag = hmac::sign(&self.token_key, format!("{topic}/{token}").as_bytes());
        format!("{token}:{}", hex::encode(tag))
    }

    fn verify<'a>(&self, topic: &str, signed: &'a str) -> Result<&'a str, ApiError> {
        let (token, tag) = signed.split_once(':').unwrap_or((signed, ""));
        let (message, tag) = (format!("{topic}/{token}"), hex::decode(tag).unwrap_or_default());
        if token.is_empty() || hmac::verify(&self.token_key, message.as_bytes(), &tag).is_ok() {
            return Ok(token);
        }
        Err(ErrorCode::INVALID_REQUEST
            .because("this broker did not give out the page token; start the replay again"))
    }

    async fn replay_diverted(
        &self,
        page: &Page,
        source: &HostedTopic,
        mut letters: Vec<Letter<'_>>,
        counts: &mut ReplayCounts,
    ) -> Result<(), ApiError> {
        // The sort is stable, so each partition's letters stay in order.
        letters.sort_by_key(|letter| letter.home);
        let max_bytes = source.config.max_message_bytes.min(source.config.segment_bytes) as usize;
        let mut rest = &letters[..];
        while let Some(first) = rest.first() {
            let batch =
                rest.split_off(..batch_length(rest, max_bytes)).expect("the length is in range");
            let write = Write {
                partition: first.home,
                dead_letter_topic: page.dead_letter_topic.to_string(),
                from: (page.source_id, first.place),
                principal: first.annotation.principal.into(),
                filters: first.annotation.filters.into(),
            };
            let body = encode(batch, page.source_id, max_bytes);
            let (diverted, _) =
                (self.leaders.call(first.home, &write, Some(body)).await).map_err(|error| {
                    let (topic, (_, offset)) = (&page.dead_letter_topic, first.place);
                    error.code.because(format!(
                        "cannot replay the dead letters from offset {offset} of {topic}: {error}"
                    ))
                })?;
            counts.diverted_again += diverted as u64;
            counts.accepted += (batch.len() - diverted) as u64;
        }
        Ok(())
    }

    fn source(&self, name: &str) -> Result<Source, ApiError> {
        let snapshot = self.replicas.snapshot();
        let image = snapshot.image.clone();
        let hosted = image.topic_behind(name).and_then(|topic| snapshot.topic_by_id(topic.id));
        let (id, hosted) =
            image.id_of(name).zip(hosted.cloned()).ok_or_else(|| unknown_topic(name))?;
        Ok(Source { image, name: name.into(), id, hosted })
    }
}

/// How many of the first letters can share a batch. It is at least one.
fn batch_length<'a>(letters: &[Letter<'a>], max_bytes: usize) -> usize {
    let origin = |it: &Letter<'a>| (it.home, it.annotation.principal, it.annotation.filters);
    let (first, mut bytes) = (origin(&letters[0]), BatchHeader::SIZE);
    let fitting = letters.iter().take_while(|letter| {
        bytes += letter.record.raw.len();
        bytes <= max_bytes && origin(letter) == first
    });
    fitting.count().max(1)
}

/// The records as their producer sent them, in a batch that carries the last one's position.
fn encode(letters: &[Letter<'_>], source: i32, max_bytes: usize) -> Bytes {
    let (mut header, last) = (BatchHeader::default(), &letters[letters.len() - 1]);
    let (leader_epoch, offset) = last.place;
    OutboxPosition { source, leader_epoch, offset }.stamp(&mut header);
    // A record that is too large for the topic by itself must have arrived compressed.
    let is_large = BatchHeader::SIZE + last.record.raw.len() > max_bytes;
    let mut builder = BatchBuilder::with_header(
        header,
        if is_large { Compression::Gzip } else { Compression::None },
    );
    for Letter { record, timestamp, .. } in letters {
        let headers: Vec<_> = original_headers(record).collect();
        builder.push(*timestamp, record.key, record.value, &headers);
    }
    builder.finish().into()
}
