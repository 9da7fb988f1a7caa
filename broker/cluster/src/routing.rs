//! Delivers routed batches from a partition's intake to their destinations, exactly once.
//!
//! An entry stores the plugin's decision as ready batches, one per destination. A round sends the
//! committed entries after the last round's, and the next starts only when every destination has
//! committed them. A destination skips what its mark already covers, so any round can be repeated.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::{Attributes, BatchHeader, Batches, RouteMark, reseal};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset};
use tidegate_storage::ReadJob;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use crate::{Chunk, Cluster, Partition, Rpc};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The payload of an intake batch: for each destination, its index and a whole batch.
#[derive(Debug, Default)]
pub struct IntakeEntry(Vec<u8>);

impl IntakeEntry {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Each destination may be added once. The batch's CRC and producer are replaced on delivery.
    pub fn add(&mut self, destination: i32, header: &BatchHeader, payload: &[u8]) {
        self.0.extend_from_slice(&destination.to_be_bytes());
        self.0.extend_from_slice(
            &BatchHeader { size_bytes: BatchHeader::SIZE + payload.len(), ..*header }.to_bytes(),
        );
        self.0.extend_from_slice(payload);
    }

    /// The entry keeps the producer and the sequences of the batch that the client sent.
    pub fn seal(self, sent: &BatchHeader) -> (BatchHeader, Vec<u8>) {
        (reseal(BatchHeader { attributes: Attributes::default(), ..*sent }, &self.0), self.0)
    }
}

/// The body holds one batch for each item: a destination, and its entry's epoch and offset.
#[derive(Serialize, Deserialize)]
struct Deliver {
    source: PartitionId,
    items: Vec<(i32, LeaderEpoch, Offset)>,
}

impl Rpc for Deliver {
    const METHOD: &'static str = "route.deliver.v1";
    /// The destinations that have committed their batches.
    type Reply = Vec<i32>;
}

type Parcels = BTreeMap<i32, Vec<(RouteMark, Bytes)>>;

pub(crate) fn start(cluster: &Arc<Cluster>, mut queue: UnboundedReceiver<Arc<Partition>>) {
    cluster.network.router().serve_with_body(cluster, Cluster::receive_delivery);
    let owner = cluster.clone();
    cluster.spawn(async move {
        while let Some(source) = queue.recv().await {
            owner.spawn(owner.clone().drain_intake(source));
        }
    });
}

impl Cluster {
    async fn drain_intake(self: Arc<Self>, source: Arc<Partition>) {
        let Some(epoch) = source.leader_epoch() else { return };
        while let Some(job) = source.next_delivery(epoch) {
            if let Err(error) = async { self.deliver_round(&source, epoch, job?).await }.await {
                tracing::error!(partition = %source.name(), "cannot deliver routed records: {error}");
                tokio::time::sleep(COMMIT_TIMEOUT).await;
            }
        }
    }

    async fn deliver_round(
        &self,
        source: &Partition,
        epoch: LeaderEpoch,
        job: ReadJob,
    ) -> Result<(), ApiError> {
        let located = job.run().await?.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
        let entries = located.range.read().await?;
        let mut parcels = unpack(source.id().index, &entries)?;
        while source.leader_epoch() == Some(epoch) {
            for destination in self.send(source.id(), &parcels).await {
                parcels.remove(&destination);
            }
            if parcels.is_empty() {
                source.finish_delivery(epoch, located.next_offset, entries.len());
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Returns the destinations that are done.
    async fn send(&self, source: PartitionId, parcels: &Parcels) -> Vec<i32> {
        let image = self.image();
        let mut calls = BTreeMap::<NodeId, (Deliver, Vec<Chunk>)>::new();
        for (&index, batches) in parcels {
            let Some(state) = image.partition(PartitionId { index, ..source }) else { continue };
            let (call, body) = calls
                .entry(state.leader)
                .or_insert_with(|| (Deliver { source, items: Vec::new() }, Vec::new()));
            call.items.extend(
                batches.iter().map(|(mark, _)| (index, mark.leader_epoch, mark.intake_offset)),
            );
            body.extend(batches.iter().map(|(_, batch)| Chunk::Memory(batch.clone())));
        }
        let sending = calls.into_iter().map(|(leader, (call, body))| async move {
            self.network
                .call_with_body(leader, &call, body, COMMIT_TIMEOUT)
                .await
                .map(|(done, _)| done)
                .unwrap_or_default()
        });
        join_all(sending).await.concat()
    }

    async fn receive_delivery(
        self: Arc<Self>,
        call: Deliver,
        body: Vec<Chunk>,
    ) -> Result<(Vec<i32>, Vec<Chunk>), ApiError> {
        let mut parcels = Parcels::new();
        for ((index, leader_epoch, intake_offset), chunk) in call.items.into_iter().zip(body) {
            let mark = RouteMark { source: call.source.index, leader_epoch, intake_offset };
            parcels.entry(index).or_default().push((mark, chunk.into_bytes().await?));
        }
        let snapshot = self.snapshot();
        let commits: Vec<_> = (parcels.iter())
            .filter_map(|(&index, batches)| {
                let partition = snapshot.partition(PartitionId { index, ..call.source }).ok()?;
                Some((index, partition.take_delivery(batches).ok()?))
            })
            .collect();
        let (mut done, deadline) = (Vec::new(), Instant::now() + COMMIT_TIMEOUT / 2);
        for (index, commit) in commits {
            if commit.wait(deadline).await.is_ok() {
                done.push(index);
            }
        }
        Ok((done, Vec::new()))
    }
}

fn unpack(source: i32, entries: &Bytes) -> Result<Parcels, ApiError> {
    let mut parcels = Parcels::new();
    for entry in Batches::new(entries) {
        let entry = entry?;
        // Delivery seals the batches anew, which would hide damage that they took here.
        entry.verify_crc()?;
        let mark = RouteMark {
            source,
            leader_epoch: entry.header.leader_epoch,
            intake_offset: entry.header.base_offset,
        };
        let mut rest = entries.slice_ref(entry.payload());
        while let Ok(destination) = rest.try_get_i32() {
            let size_bytes = BatchHeader::parse(&rest)?.size_bytes.min(rest.len());
            parcels.entry(destination).or_default().push((mark, rest.split_to(size_bytes)));
        }
    }
    Ok(parcels)
}
