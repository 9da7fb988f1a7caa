//! What all of a broker's Kafka connections share.

mod memory;
mod spool;

use std::sync::Arc;

use tidegate_node::{Metrics, Node};
use tokio_util::sync::CancellationToken;

pub(crate) use self::memory::RequestMemory;
pub(crate) use self::spool::{Spool, SpooledRequest};

pub(crate) struct Shared {
    pub node: Arc<Node>,
    pub request_memory: RequestMemory,
    pub spool: Spool,
    /// Cancelled when the broker stops taking requests.
    pub draining: CancellationToken,
}

impl Shared {
    pub fn new(node: Arc<Node>) -> Arc<Self> {
        let config = &node.config.broker;
        let request_memory = RequestMemory::new(
            config.queued_request_bytes as usize,
            config.request_max_bytes as usize,
        );
        let spool = Spool::new(node.data_dir.path(), node.data_dir.space().map(|(_, free)| free));
        Arc::new(Self { node, request_memory, spool, draining: CancellationToken::new() })
    }

    pub fn metrics(&self) -> &Metrics {
        self.node.telemetry.metrics()
    }
}
