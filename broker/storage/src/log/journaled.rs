//! A log's claim on the journal: its tag, and the files that hold what its segments may lack.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tidegate_protocol::Offset;

use super::{LogContext, names};
use crate::error::optional;
use crate::journal::Pin;
use crate::journal::entry::Tag;
use crate::{Journal, Result};

/// An empty file in the log's folder, whose name has the log's tag and a floor. Entries count only
/// while it exists, and only above the floor.
#[derive(Debug)]
pub(super) struct TagFile {
    pub tag: Tag,
    context: Arc<LogContext>,
    /// The floor, and whether the file has been created.
    state: Mutex<(Offset, bool)>,
    is_durable: AtomicBool,
}

impl TagFile {
    pub fn is_durable(&self) -> bool {
        self.is_durable.load(Ordering::Acquire)
    }

    fn path(&self, floor: Offset) -> PathBuf {
        names::tagged_path(&self.context.folder, floor, self.tag, names::JOURNAL)
    }

    /// Returns whether the file now exists. If it does not, the log just does without the journal.
    pub fn create(&self) -> bool {
        let (floor, exists) = &mut *self.state.lock();
        *exists = *exists || self.context.disk.create(&self.path(*floor)).is_ok();
        *exists
    }

    /// Call it once the folder is synced.
    pub fn mark_durable(&self) {
        self.is_durable.store(true, Ordering::Release);
    }

    /// Records where a checkpoint ends. If that checkpoint is ever lost, old entries still cannot
    /// overwrite a segment that has been compacted since.
    pub fn raise_floor(&self, to: Offset) -> Result<()> {
        let (floor, exists) = &mut *self.state.lock();
        if to > *floor {
            let rename = || self.context.disk.rename(&self.path(*floor), &self.path(to));
            if *exists && optional(rename())?.is_none() {
                // Something has removed the file. The next sync creates it again.
                *exists = false;
                self.is_durable.store(false, Ordering::Release);
            }
            *floor = to;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Journaled {
    pub journal: Arc<Journal>,
    pub tag_file: Arc<TagFile>,
    /// Oldest first, each with how many of the log's bytes must be flushed to give it up.
    pins: VecDeque<(Pin, u64)>,
}

impl Journaled {
    /// For a log whose segments are durable up to `end_offset`.
    pub fn new(context: &Arc<LogContext>, end_offset: Offset) -> Option<Self> {
        let journal = context.journal.clone().filter(|journal| journal.is_enabled())?;
        let tag_file = Arc::new(TagFile {
            tag: journal.new_tag(),
            context: context.clone(),
            state: Mutex::new((end_offset, false)),
            is_durable: AtomicBool::new(false),
        });
        Some(Self { journal, tag_file, pins: VecDeque::new() })
    }

    pub fn hold(&mut self, pin: Pin, through_bytes: u64) {
        match self.pins.back_mut() {
            Some((last, bytes)) if Arc::ptr_eq(last, &pin) => *bytes = through_bytes.max(*bytes),
            _ => self.pins.push_back((pin, through_bytes)),
        }
    }

    pub fn release(&mut self, flushed_bytes: u64) {
        while self.pins.pop_front_if(|(_, bytes)| *bytes <= flushed_bytes).is_some() {}
    }

    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    pub fn holds_wanted_file(&self) -> bool {
        self.pins.front().is_some_and(|(pin, _)| self.journal.wants_back(pin))
    }
}

impl Drop for Journaled {
    fn drop(&mut self) {
        if self.has_pins() {
            let pins = self.pins.drain(..).map(|(pin, _)| pin);
            self.journal.bequeath(&self.tag_file.context.folder, pins);
        }
    }
}
