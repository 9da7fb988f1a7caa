//! Runs the group and transaction coordinators on the partitions that this broker leads.
//!
//! `loaded` and `set` can run any coordinator. `groups` and `transactions` are the two kinds.

mod find;
mod groups;
mod loaded;
mod set;
mod transactions;
mod verifier;

pub use self::find::CoordinatorFinder;
pub(crate) use self::groups::{
    ClaimShareGroup, CopyOffsets, DeleteGroup, GetLastReplayed, GroupLag, GroupState, InspectGroup,
    ListGroups, LoadProgress, LocalGroups, SaveProgress, SetOffsets, SetShareOffsets,
    call_coordinator,
};
pub use self::groups::{GroupMember, GroupOffset, GroupSummary, Groups};
pub(crate) use self::set::coordinator_of;
pub use self::transactions::Transactions;
pub(crate) use self::transactions::{LocalTransactions, MarkerWriter};
pub(crate) use self::verifier::TransactionVerifier;
