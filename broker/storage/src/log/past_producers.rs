//! The producers as they were at the start of a segment, for compaction and for new replicas.

use super::producers::Producers;
use super::segment::Segment;
use super::{Home, Log};
use crate::Result;

#[derive(Debug)]
pub(super) enum PastProducers {
    AtStartOf(Segment),
    Known(Producers),
}

impl PastProducers {
    pub async fn load(self, home: &Home) -> Result<Producers> {
        match self {
            Self::AtStartOf(segment) => segment.producers_at_start(home).await,
            Self::Known(producers) => Ok(producers),
        }
    }
}

impl Log {
    /// The producers at the start of the segment at `index`, or at the end of the log if there is none.
    pub(super) fn producers_at(&self, index: usize) -> PastProducers {
        match self.contents.segments.get(index) {
            Some(segment) => PastProducers::AtStartOf(segment.clone()),
            None => PastProducers::Known(self.contents.producers.clone()),
        }
    }
}
