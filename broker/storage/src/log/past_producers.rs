//! The producers as they were at the start of a segment, for compaction and for new replicas.

use bytes::Bytes;
use tidegate_protocol::Offset;

use super::producers::Producers;
use super::segment::Segment;
use super::{Log, LogContext};
use crate::Result;
use crate::stored::{Stored, encode_checked};

#[derive(Debug)]
pub(super) enum PastProducers {
    AtStartOf(Segment),
    Known(Producers),
}

impl PastProducers {
    pub async fn load(self, context: &LogContext) -> Result<Producers> {
        match self {
            Self::AtStartOf(segment) => segment
                .producers_at_start(context)
                .await
                .inspect_err(|error| context.damage_hook.report(error, None)),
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

    /// Where the first segment starts, which may be below the start offset.
    pub fn first_segment_offset(&self) -> Offset {
        self.contents.first_base()
    }

    /// Returns the first segment's base offset, and the encoded producer table and leader epoch at
    /// that offset. A follower that has fallen behind the segment passes both to
    /// [`Log::begin_reset`]. It then reads on through [`Log::begin_replica_read`].
    pub fn state_at_start(&self) -> impl Future<Output = Result<(Offset, Bytes)>> + Send + use<> {
        let (context, offset, readable) =
            (self.context.clone(), self.contents.first_base(), self.check_readable());
        let epoch = self.contents.epochs.at(offset + -1).unwrap_or_default();
        let producers = self.producers_at(0);
        async move {
            readable?;
            let state = (epoch, producers.load(&context).await?);
            Ok((offset, encode_checked(|out| state.put(out)).into()))
        }
    }
}
