//! How far a log was synced. A recovery that finds less has lost synced records.

use tidegate_protocol::Offset;

use super::Log;
use super::contents::Contents;
use crate::stored::stored_struct;

/// How far a log was synced. Every log satisfies the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecoveryPoint {
    pub end_offset: Offset,
    /// `epochs_crc` covers the leader epochs from this offset to `end_offset`, because a batch's
    /// own CRC leaves out its epoch.
    epochs_from: Offset,
    epochs_crc: u32,
}

stored_struct!(RecoveryPoint { end_offset, epochs_from, epochs_crc });

impl Default for RecoveryPoint {
    fn default() -> Self {
        Self { end_offset: Offset::ZERO, epochs_from: Offset::NONE, epochs_crc: 0 }
    }
}

impl RecoveryPoint {
    pub(super) fn is_known(&self) -> bool {
        self.epochs_from.is_set()
    }

    /// Whether the log has the same epochs as when this point was taken. Also true if retention has
    /// since dropped some of them.
    pub(super) fn agrees_with(&self, contents: &Contents) -> bool {
        self.epochs_from < contents.first_base()
            || contents.epochs.crc(self.epochs_from..self.end_offset) == self.epochs_crc
    }
}

impl Log {
    /// The point to give to [`Log::open_at`]. It stays valid until the log is truncated or reset.
    pub fn recovery_point(&self) -> RecoveryPoint {
        let (end_offset, epochs) = (self.synced_offset(), &self.contents.epochs);
        let epochs_from = epochs.start_of_latest(end_offset).max(self.contents.first_base());
        RecoveryPoint { end_offset, epochs_from, epochs_crc: epochs.crc(epochs_from..end_offset) }
    }
}
