//! One connection's state.

use std::io;
use std::sync::Arc;

use tidegate_budget::Share;
use tidegate_metadata::config::Listener;
use tidegate_node::{Caller, Node};
use tidegate_storage::Chunk;

use crate::sasl::Login;
use crate::shared::Shared;

/// What the requests of one connection share.
pub(crate) struct Session {
    pub shared: Arc<Shared>,
    pub listener: Arc<Listener>,
    pub caller: Caller,
    pub login: Login,
    /// The version of the current request.
    pub version: i16,
    /// How long the connection pauses after the reply, for a quota.
    pub throttle_ms: i32,
    /// The memory that the current request has reserved. A request that waits for other clients
    /// gives it back first, because they may need it.
    pub request_memory: Option<Share>,
    /// Set by SaslHandshake v0.
    pub(super) sends_bare_tokens: bool,
    /// The bytes of the reply's deferred record sets.
    pub(super) records: Vec<Vec<Chunk>>,
}

impl Session {
    pub fn new(shared: Arc<Shared>, listener: Arc<Listener>, caller: Caller) -> Self {
        let login = if listener.sasl_mechanisms.is_empty() {
            Login::Done
        } else {
            Login::AwaitingHandshake
        };
        Self {
            shared,
            listener,
            caller,
            login,
            version: 0,
            throttle_ms: 0,
            request_memory: None,
            sends_bare_tokens: false,
            records: Vec::new(),
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.shared.node
    }

    /// Completes when the broker stops or the login is revoked. No request should wait beyond that.
    pub async fn until_ending(&self) {
        self.shared.draining.run_until_cancelled(self.caller.until_revoked()).await;
    }

    pub fn check_login(&self) -> io::Result<()> {
        self.node().authenticator.check_session(&self.caller).map_err(io::Error::other)
    }
}
