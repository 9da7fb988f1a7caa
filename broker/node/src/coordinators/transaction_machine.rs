//! The transaction coordinator, with the tasks that write its markers.

use std::sync::Arc;
use std::time::Duration;

use tidegate_coordinator::transaction::{Markers, TransactionConfig, TransactionCoordinator};
use tidegate_coordinator::{LoadError, PendingRecords, Record};
use tidegate_metadata::TRANSACTIONS_TOPIC;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ErrorCode, Offset, Timestamp};
use tokio::sync::watch;
use tokio::time::Instant;

use super::markers;
use super::shard::{Machine, Shard, World};

/// How long a request waits for its producer's last transaction to complete. A client that is told
/// to try again backs off for far longer than the markers take.
const COMPLETION_WAIT: Duration = Duration::from_secs(1);
const COMMIT_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Transactions {
    pub coordinator: TransactionCoordinator,
    /// Changes whenever a transaction completes.
    completions: watch::Sender<()>,
}

impl Machine for Transactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn new(config: &BrokerConfig) -> Self {
        let config = TransactionConfig {
            max_timeout_ms: config.transaction_max_timeout_ms,
            id_expiration_ms: config.transactional_id_expiration_ms,
        };
        Self {
            coordinator: TransactionCoordinator::new(config),
            completions: watch::Sender::default(),
        }
    }

    fn replay(&mut self, _: &BatchHeader, record: &Record) -> Result<(), LoadError> {
        self.coordinator.replay(record)
    }

    fn finish_loading(&mut self, _: &World<'_>) {
        self.coordinator.finish_loading();
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.coordinator.next_deadline()
    }

    fn tick(&mut self, world: &World<'_>) {
        self.coordinator.tick(world.now);
    }

    fn pending_records(&mut self) -> &mut PendingRecords {
        self.coordinator.pending_records()
    }

    fn release(&mut self, shard: &Arc<Shard<Self>>, written: Offset) {
        for markers in self.coordinator.take_markers() {
            shard.spawn(shard.clone().complete(markers, written));
        }
    }
}

impl Shard<Transactions> {
    /// No marker is written before the decision is committed, or a failover could reverse it.
    async fn complete(self: Arc<Self>, markers: Markers, decided: Offset) {
        while self.committed(decided).await.is_err() {
            tokio::time::sleep(COMMIT_RETRY_PAUSE).await;
        }
        markers::deliver(&self.cluster, &markers, self.epoch.0).await;
        // If this fails, the next load writes the markers again.
        let _ = self.apply(|loaded| {
            loaded.machine.coordinator.complete(&markers, loaded.world.now);
            loaded.machine.completions.send_replace(());
        });
    }

    /// Runs an operation, again after each completion for as long as it finds a transaction that is
    /// still completing, and returns once all that it saw or wrote is committed.
    pub async fn ask<T>(
        self: &Arc<Self>,
        operation: impl Fn(&mut TransactionCoordinator, &World<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let deadline = Instant::now() + COMPLETION_WAIT;
        loop {
            let ((outcome, mut completions), written) = self.apply(|loaded| {
                (
                    operation(&mut loaded.machine.coordinator, &loaded.world),
                    loaded.machine.completions.subscribe(),
                )
            })?;
            let is_completing = matches!(outcome, Err(ErrorCode::CONCURRENT_TRANSACTIONS));
            if !is_completing
                || tokio::time::timeout_at(deadline, completions.changed()).await.is_err()
            {
                return self.committed(written).await.and(outcome);
            }
        }
    }
}
