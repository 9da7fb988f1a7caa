//! Collects the records that operations write, and groups them into batches.

use tidegate_protocol::Timestamp;
use tidegate_protocol::records::BatchHeader;

use crate::Record;

/// Once a batch reaches this size, the next independent change starts a new one.
const BATCH_TARGET_BYTES: usize = 256 << 10;
/// The most that a batch adds to a record's key and value.
const FRAMING_BYTES: usize = 48;

/// The records that are yet to be appended.
#[derive(Debug, Default)]
pub struct PendingRecords {
    full: Vec<Vec<Record>>,
    open: Vec<Record>,
    open_bytes: usize,
}

impl PendingRecords {
    pub(crate) fn push(&mut self, record: Record) {
        self.open_bytes += record.size_bytes() + FRAMING_BYTES;
        self.open.push(record);
    }

    /// Adds the records of `change`, unless they span several batches or take more than
    /// `max_bytes`. Returns whether they were added.
    pub(crate) fn push_within(&mut self, change: Self, max_bytes: usize) -> bool {
        let fits = change.full.is_empty() && change.open_bytes <= max_bytes;
        if fits {
            self.extend(change.open);
        }
        fits
    }

    /// Marks a point at which a new batch may start. A crash may keep the records before it and
    /// lose those after it.
    pub(crate) fn allow_split(&mut self) {
        if self.open_bytes >= BATCH_TARGET_BYTES {
            self.full.push(std::mem::take(&mut self.open));
            self.open_bytes = 0;
        }
    }

    /// Takes the records out, as batches to append in order.
    pub fn take_batches(&mut self, now: Timestamp) -> Vec<Vec<u8>> {
        let Self { full, open, .. } = std::mem::take(self);
        let batches = full.iter().chain([&open]).filter(|records| !records.is_empty());
        batches.map(|records| Record::batch(records, BatchHeader::default(), now)).collect()
    }
}

impl Extend<Record> for PendingRecords {
    fn extend<T: IntoIterator<Item = Record>>(&mut self, records: T) {
        records.into_iter().for_each(|record| self.push(record));
    }
}
