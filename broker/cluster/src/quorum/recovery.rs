//! Starts a quorum again from one survivor, after a majority of its voters is gone for good.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Change, Image, Intent, PartitionState, Record, Revision, controller};
use tidegate_protocol::{ApiError, NodeId};
use tidegate_remote::{Folder, RemoteStore};
use tidegate_rpc::{Network, Peers, Router};
use tidegate_storage::DataFolder;

use super::Member;
use super::probe::probe;
use super::stored::{Contents, LOG, RECOVERING, SNAPSHOT, Stored, path_of, to_line};
use super::wire::{LeaderId, LogId, Membership, MembershipAt, Payload, SnapshotMeta, Vote};
use crate::error::StartError;

/// The new log starts past any that another broker can hold, so each takes the new snapshot.
const TERM_JUMP: u64 = 1 << 20;
const INDEX_JUMP: u64 = 1 << 32;

/// What the survivor knows.
#[derive(Debug)]
pub struct Survivor {
    pub revision: Revision,
    pub topics: usize,
    /// The other brokers that were asked, and are no further along.
    pub compared_with: Vec<NodeId>,
}

/// Makes the stopped broker that owns `folder` the only voter. It refuses if the brokers that run
/// have a quorum, or if one of them has newer metadata.
pub async fn recover_quorum(
    config: &StaticConfig,
    folder: &DataFolder,
    peers: Arc<dyn Peers>,
    intent: Intent,
) -> Result<Survivor, StartError> {
    let me = Member { node: NodeId(config.broker.node_id), folder: folder.id() };
    let router = Router::new(me.node);
    folder.cluster_id().map(|id| router.adopt_cluster_id(id));
    let stored = Stored::read(folder, me.node, router.supported_level()).await?;
    let (mut image, last) = replay(&stored).ok_or_else(|| {
        let cause = stored.damage.as_deref().unwrap_or("it has never joined a cluster");
        StartError::Refused(format!("broker {} has no metadata to recover from: {cause}", me.node))
    })?;
    let network = Network::new(router, peers, super::parse_voters(config)?);
    let membership = stored.membership();
    let is_intact = stored.damage.is_none() && !stored.is_recovering;
    let compared_with = check_others(&network, me, &membership, last, is_intact).await?;
    let survivor = Survivor { revision: image.revision, topics: image.topics.len(), compared_with };
    adopt_remote_logs(config, &mut image).await.map_err(|fault| {
        StartError::Refused(format!("the tiered topics cannot be recovered: {fault}"))
    })?;
    if intent == Intent::ValidateOnly {
        return Ok(survivor);
    }

    let term = stored.contents.vote.map_or(0, |it| it.leader_id.term).max(last.leader_id.term);
    let leader_id = LeaderId { term: term + TERM_JUMP, node_id: me };
    let log_id = Some(LogId { leader_id, index: last.index + INDEX_JUMP });
    let address = membership.nodes.get(&me).cloned().unwrap_or_default();
    let membership = Membership { configs: vec![[me].into()], nodes: [(me, address)].into() };
    let meta =
        SnapshotMeta { last_log_id: log_id, last_membership: MembershipAt { log_id, membership } };
    let mut contents = Contents::owned_by(me.node);
    (contents.vote, contents.purged) = (Some(Vote { leader_id, committed: true }), log_id);

    let disk = folder.disk();
    folder.write_identity().await?;
    disk.replace_file(&path_of(folder, LOG).with_extension("before-recovery"), &stored.log_bytes)
        .await?;
    let snapshot = to_line(&(meta, controller::recover_quorum(&image)));
    disk.replace_file(&path_of(folder, SNAPSHOT), &snapshot).await?;
    disk.remove_file(&path_of(folder, RECOVERING))?;
    disk.replace_file(&path_of(folder, LOG), &contents.to_file()).await?;
    Ok(survivor)
}

/// A lost change may have recorded an upload, and its records may have left the disks since. So the
/// store, and not the survivor, says what is in remote storage.
async fn adopt_remote_logs(config: &StaticConfig, image: &mut Image) -> Result<(), String> {
    let (store, mut records) = (RemoteStore::open(&config.broker)?, Vec::new());
    for (_, id, state) in image.partitions().filter(|(topic, _, _)| topic.is_tiered()) {
        let store = store.as_ref().ok_or("remote.storage.url is not set")?;
        let newest = Folder::new(store, image.cluster_id, id).newest_log().await;
        if let Some((_, mut log)) = newest.map_err(|error| ApiError::from(error).to_string())? {
            log.start = state.remote.as_ref().map_or(log.start, |known| known.start.max(log.start));
            let remote = Some(log.into());
            records.push(Record::Partition(id, PartitionState { remote, ..state.clone() }));
        }
    }
    image.apply(Change { based_on: image.revision, records, ..Default::default() });
    Ok(())
}

/// The image after every entry that can be read, committed or not, and the last of them.
fn replay(stored: &Stored) -> Option<(Image, LogId)> {
    let mut image = stored.snapshot.as_ref().map(|it| Image::clone(&it.1)).unwrap_or_default();
    let mut last = stored.snapshot_end();
    while let Some(entry) = stored.contents.entries.get(&last.map_or(0, |id| id.index + 1)) {
        if let Payload::Normal(change) = &entry.payload {
            image.apply(change.clone());
        }
        last = Some(entry.log_id);
    }
    image.cluster_id.is_set().then_some((image, last?))
}

/// Returns the brokers that answered.
async fn check_others(
    network: &Network,
    me: Member,
    membership: &Membership,
    last: LogId,
    is_intact: bool,
) -> Result<Vec<NodeId>, StartError> {
    membership.nodes.iter().for_each(|(member, at)| network.learn(member.node, &at.addr));
    let others: BTreeSet<_> = network.known_brokers().filter(|&node| node != me.node).collect();
    let answers: Vec<_> = probe(network, &others).await.into_iter().flatten().collect();
    let voters = membership.voters();
    let running = answers.iter().filter(|it| voters.contains(&it.status.me) && !it.is_recovering);
    let sound_voters = running.count() + usize::from(is_intact && voters.contains(&me));
    if sound_voters > voters.len() / 2 || answers.iter().any(|answer| answer.has_majority) {
        let fault =
            "the quorum is not lost: start this broker, and a majority of the voters is there";
        return Err(StartError::Refused(fault.into()));
    }
    match answers.iter().max_by_key(|answer| answer.log.last) {
        Some(newest) if newest.log.last > Some(last) => Err(StartError::Refused(format!(
            "broker {0} has newer metadata; start this broker, stop broker {0}, and recover there",
            newest.status.me.node
        ))),
        _ => Ok(answers.iter().map(|answer| answer.status.me.node).collect()),
    }
}
