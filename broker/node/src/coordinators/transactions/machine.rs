//! The transaction coordinator's state machine, with the tasks that send its markers.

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

use super::markers::MarkerSender;
use crate::coordinators::loaded::{CoordinatorContext, LoadedCoordinator, Machine};

/// How long a request waits for its producer's last transaction to complete. Waiting here is
/// quicker, because a client that is told to retry backs off for far longer than the markers take.
const COMPLETION_WAIT: Duration = Duration::from_secs(1);
const COMMIT_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct TransactionMachine {
    pub coordinator: TransactionCoordinator,
    /// Changes whenever a transaction completes.
    completions: watch::Sender<()>,
    sender: Arc<MarkerSender>,
}

impl TransactionMachine {
    pub fn new(config: &BrokerConfig, sender: &Arc<MarkerSender>) -> Self {
        let config = TransactionConfig {
            max_timeout_ms: config.transaction_max_timeout_ms,
            id_expiration_ms: config.transactional_id_expiration_ms,
        };
        Self {
            coordinator: TransactionCoordinator::new(config),
            completions: watch::Sender::default(),
            sender: sender.clone(),
        }
    }
}

impl Machine for TransactionMachine {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn replay(&mut self, _: &BatchHeader, record: &Record) -> Result<(), LoadError> {
        self.coordinator.replay(record)
    }

    fn finish_loading(&mut self, _: &CoordinatorContext<'_>) {
        self.coordinator.finish_loading();
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.coordinator.next_deadline()
    }

    fn tick(&mut self, context: &CoordinatorContext<'_>) {
        self.coordinator.tick(context.now);
    }

    fn pending_records(&mut self) -> &mut PendingRecords {
        self.coordinator.pending_records()
    }

    fn dispatch(&mut self, coordinator: &Arc<LoadedCoordinator<Self>>, written: Offset) {
        for markers in self.coordinator.take_markers() {
            coordinator.spawn(coordinator.clone().complete(self.sender.clone(), markers, written));
        }
    }
}

impl LoadedCoordinator<TransactionMachine> {
    /// Sends the markers once the decision is committed. Before that, a failover could reverse it.
    async fn complete(
        self: Arc<Self>,
        sender: Arc<MarkerSender>,
        markers: Markers,
        decided: Offset,
    ) {
        while self.wait_for_commit(decided).await.is_err() {
            tokio::time::sleep(COMMIT_RETRY_PAUSE).await;
        }
        sender.send(&markers, self.epoch.0).await;
        // If this fails, the next load writes the markers again.
        let _ = self.apply(|locked| {
            locked.machine.coordinator.complete(&markers, locked.context.now);
            locked.machine.completions.send_replace(());
        });
    }

    /// Runs an operation, and returns once everything that it read or wrote is committed. While the
    /// operation finds a transaction that is still completing, it is run again after each
    /// completion.
    pub async fn update<T>(
        self: &Arc<Self>,
        operation: impl Fn(&mut TransactionCoordinator, &CoordinatorContext) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let deadline = Instant::now() + COMPLETION_WAIT;
        loop {
            let ((outcome, mut completions), written) = self.apply(|locked| {
                (
                    operation(&mut locked.machine.coordinator, &locked.context),
                    locked.machine.completions.subscribe(),
                )
            })?;
            let is_completing = matches!(outcome, Err(ErrorCode::CONCURRENT_TRANSACTIONS));
            if !is_completing
                || tokio::time::timeout_at(deadline, completions.changed()).await.is_err()
            {
                return self.wait_for_commit(written).await.and(outcome);
            }
        }
    }
}
