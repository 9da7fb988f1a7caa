//! Mirrors, which copy topics from another cluster at the same offsets.
//!
//! Each partition's leader copies its batches, in `copy`. The controller's broker follows all else
//! about the source and carries out promotions, in `sync`. Neither stores anything of its own: the
//! log's end is the position, and the metadata has each topic's phase.

mod admin;
mod copy;
mod horizon;
mod report;
mod source;
mod sync;
mod verify;

pub use self::admin::MirrorAdmin;
pub(crate) use self::copy::Copier;
pub use self::report::{
    GroupReadiness, MirrorReport, MirrorState, MirroredGroup, MirroredPartition,
    MirroredTopicReport, Omission,
};
pub(crate) use self::sync::{SyncServices, Syncer};
pub(crate) use self::verify::Verifier;
pub use self::verify::{Difference, DifferenceKind, Verification};
