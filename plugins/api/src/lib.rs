//! The broker's view of a plugin: what it is given, what it may answer, and how it can fail.
//!
//! This crate knows nothing of WebAssembly. An [`Engine`] turns bytes into a [`Module`], and a
//! module with parameters and limits is a [`Plugin`]. An answer that reaches the caller has been
//! checked against its input, so indexes and partitions in it are in range.

mod call;
mod chain;
mod environment;
mod failure;
mod rewrite;
mod schemas;
mod settings;
mod topic;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
pub use call::{Attempt, Batch, Context, Header, Rejection, Replacement, Verdict};
pub use chain::{ChainFailure, ChainResult, FilterCall, OnFilterError, run_chain};
pub use environment::{Environment, LogSink, Secrets, keyed_hash};
pub use failure::{Failure, LoadError};
pub use rewrite::{KeptRecords, apply_verdicts};
pub use schemas::{Definition, NoSchemas, Schema, Schemas, Unreachable};
pub use settings::{Kind, Limits, LogLevel, Parameter, Params, Placement};
pub use topic::{Amendment, Operation, Topic, TopicChange, TopicVerdict};

/// The largest module that can be deployed.
pub const MAX_MODULE_BYTES: usize = 64 << 20;

/// A plugin that ships inside the binary. Listing these compiles and hashes nothing.
#[derive(Clone, Copy, Debug)]
pub struct Bundled {
    pub name: &'static str,
    pub kind: Kind,
    pub uses_position: bool,
    /// Whether it is a filter whose purpose is to rewrite records.
    pub rewrites: bool,
    /// Whether, with these parameters, it passes only values that are valid under their schemas.
    pub validates_values: fn(&Params) -> bool,
    /// Rises in each release that changes the module.
    pub edition: u32,
    /// The SHA-256 of `bytes`, in lowercase hexadecimal.
    pub digest: &'static str,
    pub bytes: &'static [u8],
}

/// Compiles plugins.
#[async_trait]
pub trait Engine: Send + Sync + 'static {
    fn bundled(&self) -> &[Bundled];

    /// Validates and compiles a component or a core module. Loading the same bytes again reuses
    /// the compiled code, from memory or from the cache on disk.
    async fn load(&self, bytes: Bytes) -> Result<Arc<dyn Module>, LoadError>;

    /// Deletes the compiled code of a module that no plugin version refers to any more.
    async fn evict(&self, digest: &str);
}

/// A compiled plugin.
#[async_trait]
pub trait Module: Send + Sync + 'static {
    fn kind(&self) -> Kind;

    /// Whether this is a partitioner that reads the position.
    fn uses_position(&self) -> bool;

    /// The SHA-256 of the bytes given to [`Engine::load`], in lowercase hexadecimal.
    fn digest(&self) -> &str;

    /// The parameters that the plugin describes. It may describe none of those that it takes.
    fn parameters(&self) -> &[Parameter];

    /// Whether it imports more than the first version of the WIT has.
    fn has_newer_imports(&self) -> bool;

    /// Runs the plugin's own check of `params`. The error is a reason to show to the operator.
    async fn configure(
        &self,
        params: &Params,
        limits: Limits,
        environment: Environment,
    ) -> Result<Arc<dyn Plugin>, String>;
}

/// A module with its parameters, limits, instances and breaker. Calls may run concurrently, and
/// may be cancelled. Calling the method of another [`Kind`] fails with [`Failure::BadAnswer`].
#[async_trait]
pub trait Plugin: Send + Sync + 'static {
    /// Asks whether the parameters suit a place. The inner error is a reason to show to the operator.
    async fn validate(&self, placement: Placement<'_>) -> Result<Result<(), String>, Failure>;

    async fn review_topic(&self, change: &TopicChange) -> Result<TopicVerdict, Failure>;

    /// Returns the rejected records, in ascending order and once each. An empty list accepts the
    /// batch.
    async fn check_records(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Rejection>, Failure>;

    /// Returns each record's partition, or `None` to leave the record where its client put it.
    /// `position` is the first record's position, and the others count up from it.
    async fn partition(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        partition_count: u32,
        position: u64,
    ) -> Result<Vec<Option<i32>>, Failure>;

    /// Gives one verdict per record. Views go through [`run_chain`].
    async fn filter(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Verdict>, Failure> {
        self.attempt_filter(context, batch, Attempt::Final).await
    }

    /// Like `filter`, for a caller that may try the records again after a timeout.
    async fn attempt_filter(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        attempt: Attempt,
    ) -> Result<Vec<Verdict>, Failure>;
}

/// The SHA-256 that names a module, in lowercase hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
