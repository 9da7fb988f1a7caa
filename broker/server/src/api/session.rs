//! One connection's state.

use std::io;
use std::sync::Arc;

use tidegate_budget::Share;
use tidegate_metadata::config::Listener;
use tidegate_node::{Caller, Node, ShareConnection};
use tidegate_protocol::Timestamp;
use tidegate_storage::Chunk;

use crate::error::protocol_error;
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
    /// The mechanism of the first login. Later ones must have the same.
    pub(super) mechanism: Option<String>,
    /// When the login ends by `connections.max.reauth.ms`.
    pub(super) login_limit: Option<Timestamp>,
    /// Set by SaslHandshake v0.
    pub(super) sends_bare_tokens: bool,
    /// The bytes of the reply's deferred record sets.
    pub(super) records: Vec<Vec<Chunk>>,
    pub(super) share: ShareConnection,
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
            mechanism: None,
            login_limit: None,
            sends_bare_tokens: false,
            records: Vec::new(),
            share: ShareConnection::default(),
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.shared.node
    }

    /// Completes when the broker stops or the login ends. No request should wait beyond that.
    pub async fn until_ending(&self) {
        self.shared.draining.run_until_cancelled(self.caller.until_ended()).await;
    }

    pub fn check_not_revoked(&self) -> io::Result<()> {
        self.node().authenticator.check_session(&self.caller).map_err(io::Error::other)
    }

    /// As on Kafka, an idle connection may outlast its login, and can then only log in again.
    pub fn check_not_expired(&self) -> io::Result<()> {
        if self.login_limit.is_some_and(|end| end <= Timestamp::now()) {
            return Err(protocol_error("the client did not log in again in time".into()));
        }
        self.caller.check_not_expired().map_err(|error| protocol_error(error.to_string()))
    }
}
