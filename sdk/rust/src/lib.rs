//! Write Tidegate plugins in Rust.
//!
//! A plugin is a type that implements one of [`Filter`], [`Partitioner`], [`RecordPolicy`] and
//! [`TopicPolicy`], and is named in [`export!`]. Its fields are its parameters: see [`configure`].
//!
//! ```
//! use tidegate_sdk::{Context, Filter, Record, Verdict};
//!
//! #[derive(serde::Deserialize)]
//! struct Region {
//!     equals: String,
//! }
//!
//! impl Filter for Region {
//!     fn filter(&self, _: &Context, record: &Record) -> Verdict {
//!         Verdict::keep_if(record.header("region") == Some(self.equals.as_bytes()))
//!     }
//! }
//!
//! tidegate_sdk::export!(filter: Region);
//!
//! // It is tested like any other Rust.
//! let plugin: Region = tidegate_sdk::configure(&[("equals", "eu")]).unwrap();
//! let record = tidegate_sdk::TestRecord::default().header("region", "us");
//! assert_eq!(plugin.filter(&Context::default(), &record.as_record()), Verdict::Drop);
//! ```

#[doc(hidden)]
pub mod abi;
mod calls;
mod export;
#[cfg(feature = "fields")]
pub mod fields;
#[cfg(feature = "files")]
pub mod files;
mod identity;
mod log;
mod params;
mod record;
mod secrets;
mod topic;
mod value;

pub use calls::PerCall;
pub use identity::claims;
#[cfg(not(target_arch = "wasm32"))]
pub use identity::set_test_claims;
pub use log::{Level, write_log};
pub use params::{ParamError, Verbatim, configure};
pub use record::{Header, Record, TestRecord};
pub use secrets::keyed_hash;
use serde::de::DeserializeOwned;
pub use topic::{Amendment, Decision, Operation, Topic, TopicChange};

/// Who is writing or reading, and where.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// The name that the client used: for a filter, the view's.
    pub topic: &'a str,
    /// The partition that the client addressed.
    pub partition: u32,
    /// As ACLs write it, such as `User:alice`.
    pub principal: &'a str,
    /// Chosen by the client, so not to be trusted.
    pub client_id: &'a str,
}

impl<'a> Context<'a> {
    /// The principal without its `User:` prefix.
    pub fn user(&self) -> &'a str {
        self.principal.strip_prefix("User:").unwrap_or(self.principal)
    }
}

/// Where a plugin is about to be put to work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target<'a> {
    /// The topic that holds the records. `None` for an attachment that covers no topic yet.
    pub topic: Option<&'a str>,
    /// Whether the plugin is a filter in a view, as opposed to being attached to the topic.
    pub is_view: bool,
    pub is_compacted: bool,
}

/// Decides what the readers of a view get.
pub trait Filter: DeserializeOwned + 'static {
    /// The name and the meaning of each parameter, for `tidegate plugin describe`.
    const PARAMETERS: &'static [(&'static str, &'static str)] = &[];

    /// Runs when the plugin is put to work, for each topic. An error refuses the attachment or the
    /// view. Use it for checks against what may change later, such as the topic's schemas.
    fn validate(&self, _target: &Target) -> Result<(), String> {
        Ok(())
    }

    fn filter(&self, context: &Context, record: &Record) -> Verdict;
}

/// What a [`Filter`] does with a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
    /// Drops a record that the filter cannot read. The broker logs the reason.
    Unreadable(String),
    /// The key, offset and timestamp stay as they are.
    Replace {
        /// `None` makes the record a tombstone.
        value: Option<Vec<u8>>,
        /// `None` keeps the record's headers.
        headers: Option<Vec<Header>>,
    },
    /// Like `Replace`, with another key. Only a view takes it.
    ReplaceWithKey {
        key: Vec<u8>,
        value: Option<Vec<u8>>,
        headers: Option<Vec<Header>>,
    },
}

impl Verdict {
    pub fn keep_if(wanted: bool) -> Self {
        if wanted { Self::Keep } else { Self::Drop }
    }

    /// Replaces the value, and keeps the headers.
    pub fn replace_value(value: impl Into<Vec<u8>>) -> Self {
        Self::Replace { value: Some(value.into()), headers: None }
    }
}

/// Chooses the partition of each produced record.
pub trait Partitioner: DeserializeOwned + 'static {
    /// The name and the meaning of each parameter, for `tidegate plugin describe`.
    const PARAMETERS: &'static [(&'static str, &'static str)] = &[];

    /// Runs when the plugin is put to work, for each topic. An error refuses the attachment or the
    /// view. Use it for checks against what may change later, such as the topic's schemas.
    fn validate(&self, _target: &Target) -> Result<(), String> {
        Ok(())
    }

    /// Set this to read [`Placement::position`]. Compacted topics then refuse the plugin, because
    /// it may put one key in several partitions.
    const USES_POSITION: bool = false;

    /// `None` leaves the record where its client put it.
    fn partition(&self, context: &Context, record: &Record, placement: Placement) -> Option<u32>;
}

/// What a [`Partitioner`] knows besides the record.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub partition_count: u32,
    /// Counts records, per topic and broker. It is 0 without [`Partitioner::USES_POSITION`].
    pub position: u64,
}

/// Sees each produced record before it is written.
pub trait RecordPolicy: DeserializeOwned + 'static {
    /// The name and the meaning of each parameter, for `tidegate plugin describe`.
    const PARAMETERS: &'static [(&'static str, &'static str)] = &[];

    /// Runs when the plugin is put to work, for each topic. An error refuses the attachment or the
    /// view. Use it for checks against what may change later, such as the topic's schemas.
    fn validate(&self, _target: &Target) -> Result<(), String> {
        Ok(())
    }

    /// An error refuses the record's whole batch, and is the reason given to the producer.
    fn check(&self, context: &Context, record: &Record) -> Result<(), String>;
}

/// Sees every change to a topic before it is made.
pub trait TopicPolicy: DeserializeOwned + 'static {
    /// The name and the meaning of each parameter, for `tidegate plugin describe`.
    const PARAMETERS: &'static [(&'static str, &'static str)] = &[];

    /// Runs when the plugin is put to work, for each topic. An error refuses the attachment or the
    /// view. Use it for checks against what may change later, such as the topic's schemas.
    fn validate(&self, _target: &Target) -> Result<(), String> {
        Ok(())
    }

    fn review(&self, change: &TopicChange) -> Decision;
}
