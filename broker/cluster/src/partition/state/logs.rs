//! A partition's main log and its outbox. One leader, epoch and ISR replicate both.

use tidegate_protocol::{LeaderEpoch, Offset};
use tidegate_storage::StorageError;

use super::kind::LogKind;
use super::link::{LastLink, SettledLinks};
use super::log::ReplicatedLog;
use crate::partition::unsynced::UnsyncedBudget;

pub struct Logs {
    pub main: ReplicatedLog,
    /// It is created for the first batch that needs it.
    outbox: Option<Box<ReplicatedLog>>,
    /// Set from when the outbox may have lost entries until their batches have been truncated.
    pub may_have_orphans: bool,
    settled_links: SettledLinks,
    /// The main log's share of the broker's unsynced pages.
    unsynced_pages: i64,
    is_throttled: bool,
    /// The outbox's last epoch when the main log was last made to sync for it.
    outbox_epoch: Option<LeaderEpoch>,
}

impl Logs {
    pub fn new(main: ReplicatedLog) -> Self {
        Self {
            main,
            outbox: None,
            may_have_orphans: false,
            settled_links: SettledLinks::default(),
            unsynced_pages: 0,
            is_throttled: false,
            outbox_epoch: None,
        }
    }

    pub fn add_outbox(&mut self, outbox: ReplicatedLog) {
        assert!(self.outbox.is_none(), "a partition has one outbox");
        self.outbox = Some(Box::new(outbox));
    }

    pub fn outbox(&self) -> Option<&ReplicatedLog> {
        self.outbox.as_deref()
    }

    #[inline]
    pub fn last_link(&self) -> Option<LastLink> {
        LastLink::of(&self.outbox()?.log)
    }

    /// No batch below this has an entry that is still to be delivered. Only a leader knows
    /// `delivered`, and a follower goes by what has been trimmed.
    pub fn settled_links_end(&mut self, delivered: Option<Offset>) -> Offset {
        let Some((outbox, link)) = self.outbox().zip(self.last_link()) else { return Offset::MAX };
        let delivered = delivered.unwrap_or(outbox.log.start_offset());
        self.settled_links.update(delivered, link.entry_end, self.main.high_watermark())
    }

    /// The end of the last entry that holds a producer's whole batch. A linked entry is appended
    /// only once those are delivered.
    pub fn routed_end(&self) -> Offset {
        let end = self.outbox().map_or(Offset::ZERO, |outbox| outbox.log.end_offset());
        if self.last_link().is_some_and(|link| link.entry_end == end) { Offset::ZERO } else { end }
    }

    pub fn get(&self, kind: LogKind) -> Option<&ReplicatedLog> {
        match kind {
            LogKind::Main => Some(&self.main),
            LogKind::Outbox => self.outbox.as_deref(),
        }
    }

    pub fn get_mut(&mut self, kind: LogKind) -> Option<&mut ReplicatedLog> {
        match kind {
            LogKind::Main => Some(&mut self.main),
            LogKind::Outbox => self.outbox.as_deref_mut(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &ReplicatedLog> {
        std::iter::once(&self.main).chain(self.outbox.as_deref())
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut ReplicatedLog> {
        std::iter::once(&mut self.main).chain(self.outbox.as_deref_mut())
    }

    /// An offset from each log. It is 0 for an outbox that does not exist.
    pub fn offsets(&self, of: impl Fn(&ReplicatedLog) -> Offset) -> [Offset; 2] {
        LogKind::BOTH.map(|kind| self.get(kind).map_or(Offset::ZERO, &of))
    }

    /// Whether a write or a sync has failed, and the log has not been reopened since.
    pub fn has_failed(&self) -> bool {
        self.may_have_orphans || self.iter().any(|it| it.log.needs_repair())
    }

    pub fn check_writable(&self) -> Result<(), StorageError> {
        self.iter().try_for_each(|it| it.log.check_writable())
    }

    /// Counts the unsynced pages, and requires the syncs that even `durability=write` must make.
    pub fn require_syncs(&mut self, budget: &UnsyncedBudget) {
        budget.account(&mut self.unsynced_pages, self.main.log.dirty_bytes());
        self.is_throttled = budget.is_spent();
        // A replica can win an election by its outbox's epoch. It must then have the main log's
        // records from before that epoch.
        let outbox_epoch = self.outbox().and_then(|outbox| outbox.log.last_batch_epoch());
        let is_new_epoch = std::mem::replace(&mut self.outbox_epoch, outbox_epoch) != outbox_epoch;
        if self.is_throttled || is_new_epoch {
            self.main.require_sync(self.main.log.end_offset());
        }
    }

    /// Takes this partition's pages out of the budget.
    pub fn leave_budget(&mut self, budget: &UnsyncedBudget) {
        budget.account(&mut self.unsynced_pages, 0);
    }

    pub fn has_unsynced_pages(&self) -> bool {
        self.unsynced_pages > 0
    }

    /// Whether the broker has so much unsynced that this partition's writers must wait for the disk.
    pub fn is_throttled(&self) -> bool {
        self.is_throttled
    }
}
