//! The unfinished records of a share partition, as runs of offsets that are in the same state.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::{Offset, Timestamp};

use super::{Cause, Holder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Available,
    Acquired {
        holder: Holder,
        until: Timestamp,
    },
    /// It waits to become a dead letter.
    Dead {
        cause: Cause,
        /// The consumer that had it last.
        principal: Arc<str>,
        /// Whether it is in the batch that is on its way to the dead-letter topic.
        is_sent: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub deliveries: i16,
    pub status: Status,
}

#[derive(Debug, Default)]
pub(super) struct Spans {
    /// By first offset, each with the offset after its last.
    runs: BTreeMap<Offset, (Offset, Span)>,
    available: i64,
    locked: i64,
    dead: i64,
}

impl Spans {
    pub fn available(&self) -> i64 {
        self.available
    }

    pub fn locked(&self) -> i64 {
        self.locked
    }

    pub fn dead(&self) -> i64 {
        self.dead
    }

    pub fn total(&self) -> i64 {
        self.available + self.locked + self.dead
    }

    pub fn first_offset(&self) -> Option<Offset> {
        self.runs.keys().next().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<Offset>, &Span)> {
        self.runs.iter().map(|(&start, (end, span))| (start..*end, span))
    }

    /// The parts of the spans that lie within `range`, in order.
    pub fn within(&self, range: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, &Span)> {
        let Range { start: from, end: until } = range;
        let first = self.runs.range(..=from).next_back().map_or(from, |(&start, _)| start);
        let runs = self.runs.range(first..).take_while(move |(start, _)| **start < until);
        runs.map(move |(&start, (end, span))| (start.max(from)..until.min(*end), span))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Adds records that are in no span yet.
    pub fn insert(&mut self, range: Range<Offset>, span: Span) {
        *self.count_of(&span) += range.end - range.start;
        match self.runs.range_mut(..range.start).next_back() {
            Some((_, (end, before))) if *end == range.start && *before == span => *end = range.end,
            _ => drop(self.runs.insert(range.start, (range.end, span))),
        }
    }

    /// Replaces each span within `range` by what `change` makes of it. `None` finishes its records.
    pub fn change(&mut self, range: Range<Offset>, mut change: impl FnMut(Span) -> Option<Span>) {
        if range.is_empty() {
            return;
        }
        self.split_at(range.start);
        self.split_at(range.end);
        let taken: Vec<_> = self.runs.extract_if(range, |_, _| true).collect();
        for (start, (end, span)) in taken {
            *self.count_of(&span) -= end - start;
            if let Some(changed) = change(span) {
                self.insert(start..end, changed);
            }
        }
    }

    fn split_at(&mut self, offset: Offset) {
        if let Some((_, (end, span))) = self.runs.range_mut(..offset).next_back()
            && *end > offset
        {
            let rest = (std::mem::replace(end, offset), span.clone());
            self.runs.insert(offset, rest);
        }
    }

    fn count_of(&mut self, span: &Span) -> &mut i64 {
        match span.status {
            Status::Available => &mut self.available,
            Status::Acquired { .. } => &mut self.locked,
            Status::Dead { .. } => &mut self.dead,
        }
    }
}
