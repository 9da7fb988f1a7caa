//! The outbox: a durable, exactly-once write from one partition to others, in any topic.
//!
//! A writer builds an [`OutboxEntry`] with a batch for each [`Destination`], and appends it to the
//! partition's outbox log. Once the entry is committed, this module delivers its batches. Each
//! carries its position in the outbox, and a destination skips the positions that it already has.
//! So any delivery can be repeated, by this leader or by the next.
//!
//! Nothing here knows why a batch is sent.

mod deliver;
mod destination;
mod entry;
mod rounds;

pub use deliver::deliver_batch;
pub use destination::{Destination, Destinations};
pub use entry::OutboxEntry;
pub(crate) use rounds::start;
