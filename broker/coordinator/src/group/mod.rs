//! Consumer groups of both protocols with their committed offsets, and share groups.

mod admin;
mod classic;
mod consumer;
mod context;
mod embedded;
mod formats;
mod membership;
mod offsets;
mod replay;
mod share;

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::{ProducerId, Timestamp};

use self::classic::ClassicGroup;
pub use self::consumer::CheckedHeartbeat;
use self::consumer::ConsumerGroup;
pub use self::context::{
    Client, Context, GroupConfig, GroupOverrides, Reply, Ticket, TopicInfo, Topics,
};
use self::context::{Effects, Step};
pub use self::embedded::partitions_in;
use self::offsets::Offsets;
pub use self::offsets::{CommitRequest, CopiedOffset, PreparedCommit, Presence};
use self::share::ShareGroup;
pub use self::share::{LoadedProgress, ProgressVersion, SharePartitionId, ShareReader};
use crate::PendingRecords;
use crate::timers::Timers;

#[derive(Debug)]
enum Membership {
    /// A group that only stores offsets, and has never had a member, is also of this kind.
    Classic(ClassicGroup),
    /// KIP-848.
    Consumer(ConsumerGroup),
    /// KIP-932.
    Share(ShareGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl Membership {
    fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
            Self::Share(group) => group.is_empty(),
        }
    }

    /// `None` if the members are not consumers, or their subscriptions are not known.
    fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics().map(str::to_owned).collect()),
            Self::Share(_) => None,
        }
    }

    fn write_tombstones(&self, step: &mut Step<'_>) {
        match self {
            Self::Classic(_) => {
                step.effects.pending_records.push(classic::tombstone(step.group_id))
            }
            Self::Consumer(group) => group.write_tombstones(step),
            Self::Share(group) => group.write_tombstones(step),
        }
    }
}

#[derive(Debug, Default)]
struct Group {
    membership: Membership,
    offsets: Offsets,
}

impl Group {
    /// Whether the group has no state, and so is the same as a group that does not exist.
    fn is_blank(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(group) if group.is_blank())
    }
}

/// The groups of one partition of `__consumer_offsets`.
#[derive(Debug)]
pub struct GroupCoordinator {
    groups: BTreeMap<String, Group>,
    /// The groups in which each producer has offsets that wait for its transaction to end.
    open_transactions: BTreeMap<ProducerId, BTreeSet<String>>,
    /// Counts committed offsets, to order them as the log does.
    commits: u64,
    next_expiry_check: Timestamp,
    effects: Effects,
}

impl GroupCoordinator {
    /// A coordinator with no groups. `seed` seeds the generator of member ids.
    pub fn new(seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            open_transactions: BTreeMap::new(),
            commits: 0,
            next_expiry_check: Timestamp::NONE,
            effects: Effects {
                pending_records: PendingRecords::default(),
                replies: Vec::new(),
                timers: Timers::default(),
                random: fastrand::Rng::with_seed(seed),
            },
        }
    }

    pub fn pending_records(&mut self) -> &mut PendingRecords {
        &mut self.effects.pending_records
    }

    /// The replies to JoinGroup and SyncGroup requests that operations have made since the last call.
    pub fn take_replies(&mut self) -> Vec<(Ticket, Reply)> {
        std::mem::take(&mut self.effects.replies)
    }

    /// When to call [`GroupCoordinator::tick`] next. Any operation may make this earlier.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let expiry_check = (!self.groups.is_empty()).then_some(self.next_expiry_check);
        self.effects.timers.next().into_iter().chain(expiry_check).min()
    }

    /// Expires members, ends rebalances that have waited long enough, and expires offsets.
    pub fn tick(&mut self, context: &Context<'_>) {
        for group_id in self.effects.timers.take_due(context.now) {
            self.with_group(&group_id, context, |group, step| match &mut group.membership {
                Membership::Classic(group) => group.expire(step),
                Membership::Consumer(group) => group.expire(step),
                Membership::Share(group) => group.expire(step),
            });
        }
        if context.now >= self.next_expiry_check {
            self.next_expiry_check =
                context.now.plus_ms(context.config.offsets_retention_check_interval_ms);
            self.expire_offsets(context);
        }
    }

    /// Runs an operation on a group. A missing group is passed as a blank one, and a group that is
    /// blank afterwards is removed.
    fn with_group<T>(
        &mut self,
        group_id: &str,
        context: &Context<'_>,
        operation: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> T {
        let step = &mut Step::new(group_id, context, &mut self.effects);
        let mut blank = Group::default();
        let group = self.groups.get_mut(group_id).unwrap_or(&mut blank);
        let outcome = operation(group, step);
        if let Membership::Consumer(consumer) = &mut group.membership
            && let Some(classic) = consumer.downgrade(step)
        {
            group.membership = Membership::Classic(classic);
        }
        if group.is_blank() {
            self.groups.remove(group_id);
        } else if !blank.is_blank() {
            self.groups.insert(group_id.to_owned(), blank);
        }
        self.effects.pending_records.allow_split();
        outcome
    }
}
