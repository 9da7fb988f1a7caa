//! Partitions' older records in an object store.
//!
//! A partition's objects never change. A leader writes new ones, and then has the controller point
//! the partition's [`RemoteLog`](tidegate_metadata::RemoteLog) at the new manifest. That one step
//! fences a former leader, so the store needs no conditional writes.

mod cache;
mod catalog;
mod connect;
mod download;
mod folder;
mod format;
mod objects;
mod read;
mod store;
mod thread;
mod write;

pub use catalog::{StoredTopic, TopicDescription};
pub use folder::Folder;
pub use objects::{RemoteError, Traffic};
pub use store::RemoteStore;
pub use write::{BLOCK_BYTES, Draft, Retention, Upload};
