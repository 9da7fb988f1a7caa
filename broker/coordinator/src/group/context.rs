//! The inputs of an operation on a group, and the effects that it leaves for the caller to carry
//! out.

use tidegate_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use tidegate_protocol::{ErrorCode, Timestamp, TopicId};

use crate::PendingRecords;
use crate::timers::Timers;

/// The broker's settings for groups.
#[derive(Clone, Copy, Debug)]
pub struct GroupConfig {
    pub initial_rebalance_delay_ms: i32,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub max_size: usize,
    /// The largest batch that the log takes. It is at least 1 MiB.
    pub max_batch_bytes: usize,
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    pub share_session_timeout_ms: i32,
    pub share_heartbeat_interval_ms: i32,
    pub share_max_size: usize,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_interval_ms: i64,
}

impl GroupConfig {
    /// The most that one client request may make a group write in one piece. The rest of a batch is
    /// reserved for the ids and epochs that go with it, and for earlier changes.
    pub(super) fn max_change_bytes(&self) -> usize {
        self.max_batch_bytes / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopicInfo {
    pub id: TopicId,
    pub partition_count: i32,
}

/// The topics that exist. A view counts as one.
pub trait Topics {
    /// Changes whenever a topic changes, or the ACLs that say who may see it.
    fn revision(&self) -> u64;
    fn named(&self, name: &str) -> Option<TopicInfo>;
    fn name_of(&self, id: TopicId) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
}

/// The configs that are set for single groups.
pub trait GroupOverrides {
    /// The settings of one group, given the broker's.
    fn apply(&self, group_id: &str, config: GroupConfig) -> GroupConfig;
}

/// No group has configs of its own.
impl GroupOverrides for () {
    fn apply(&self, _: &str, config: GroupConfig) -> GroupConfig {
        config
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub config: &'a GroupConfig,
    pub overrides: &'a dyn GroupOverrides,
    pub topics: &'a dyn Topics,
}

/// Who sent a request, and at which version.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub id: &'a str,
    pub host: &'a str,
    pub version: i16,
    /// Whether the client is authorized to use a topic in the way that this request needs.
    pub may_use_topic: &'a dyn Fn(&str) -> bool,
}

/// Identifies a JoinGroup or SyncGroup request, whose reply may come from a later operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

impl Reply {
    pub(super) fn join_error(error_code: ErrorCode, member_id: &str) -> Self {
        Self::Join(JoinGroupResponse {
            error_code,
            member_id: member_id.to_owned(),
            ..JoinGroupResponse::default()
        })
    }

    pub(super) fn sync_error(error_code: ErrorCode) -> Self {
        Self::Sync(SyncGroupResponse { error_code, ..SyncGroupResponse::default() })
    }
}

/// What an operation changes outside its own group.
#[derive(Debug)]
pub(super) struct Effects {
    pub pending_records: PendingRecords,
    pub replies: Vec<(Ticket, Reply)>,
    pub timers: Timers,
    pub random: fastrand::Rng,
}

/// The context of one operation on one group.
pub(super) struct Step<'a> {
    pub group_id: &'a str,
    pub now: Timestamp,
    pub config: GroupConfig,
    pub topics: &'a dyn Topics,
    pub effects: &'a mut Effects,
}

impl<'a> Step<'a> {
    pub fn new(group_id: &'a str, context: &Context<'a>, effects: &'a mut Effects) -> Self {
        let config = context.overrides.apply(group_id, *context.config);
        Self { group_id, now: context.now, config, topics: context.topics, effects }
    }

    /// Returns the time after `delay_ms`, and sets a timer that wakes the group by then. Timers are
    /// never cancelled, because waking early is harmless.
    pub fn deadline_in(&mut self, delay_ms: i32) -> Timestamp {
        let deadline = self.now.plus_ms(delay_ms.into());
        self.wake_by(deadline);
        deadline
    }

    fn wake_by(&mut self, deadline: Timestamp) {
        self.effects.timers.set_if_sooner(self.group_id, deadline);
    }

    /// Whether `deadline` has passed. If it has not, the group will be woken for it.
    pub fn is_due(&mut self, deadline: Timestamp) -> bool {
        if deadline > self.now {
            self.wake_by(deadline);
        }
        deadline <= self.now
    }

    pub fn reply(&mut self, ticket: Option<Ticket>, reply: impl FnOnce() -> Reply) {
        self.effects.replies.extend(ticket.map(|ticket| (ticket, reply())));
    }

    /// Runs `write`, and discards its records if they are too large for one change. Returns whether
    /// they were kept.
    pub fn write_if_it_fits(&mut self, write: impl FnOnce(&mut Self)) -> bool {
        let earlier = std::mem::take(&mut self.effects.pending_records);
        write(self);
        let change = std::mem::replace(&mut self.effects.pending_records, earlier);
        self.effects.pending_records.push_within(change, self.config.max_change_bytes())
    }

    pub fn new_member_id(&mut self, prefix: &str) -> String {
        /// Short enough that the whole id fits the protocol's limit on strings.
        const MAX_PREFIX_BYTES: usize = 32_000;
        let hex = format!("{:032x}", self.effects.random.u128(..));
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        [prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }
}
