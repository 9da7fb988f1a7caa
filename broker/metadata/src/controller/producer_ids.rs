//! Gives out producer ids.
//!
//! Each cluster takes them from a range of its own, far above Kafka's, which count up from 0. So no
//! producer here is ever mistaken for one whose batches a mirror has copied.

use tidegate_protocol::ProducerId;

use super::{Draft, Outcome};
use crate::{Feature, Image, Record, Reply};

const BLOCK: i64 = 1000;
const FIRST_OWN: i64 = 1 << 40;
/// JavaScript's numbers are exact up to twice this.
const OWN_CHOICES: u128 = 1 << 52;
const FIRST_MOVED: i64 = 1 << 39;

/// The id that a producer of a mirror's source has here. It is the same, unless this cluster had
/// given it out itself.
pub fn copied_producer_id(image: &Image, id: ProducerId) -> ProducerId {
    if (0..image.low_producer_ids).contains(&id.0) { ProducerId(FIRST_MOVED + id.0) } else { id }
}

/// The records that move to this cluster's own range of ids, if it has not yet.
pub(super) fn leaving_low_producer_ids(image: &Image) -> Option<[Record; 2]> {
    let given = image.next_producer_id;
    let first = FIRST_OWN + (image.cluster_id.0 % OWN_CHOICES) as i64;
    (given < FIRST_OWN && image.feature_level >= Feature::MIRRORS.level).then(|| {
        [
            Record::LowProducerIds(given),
            Record::NextProducerId(ProducerId(first - first % BLOCK + BLOCK)),
        ]
    })
}

impl Draft {
    pub(super) fn allocate_producer_ids(&mut self) -> Outcome {
        self.leave_low_producer_ids();
        let first = self.image.next_producer_id;
        let end = ProducerId(first + BLOCK);
        self.emit(Record::NextProducerId(end));
        Ok(Reply::ProducerIds(ProducerId(first), end))
    }

    pub(super) fn leave_low_producer_ids(&mut self) {
        leaving_low_producer_ids(&self.image).into_iter().flatten().for_each(|it| self.emit(it));
    }
}
