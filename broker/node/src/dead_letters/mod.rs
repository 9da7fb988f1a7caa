//! Dead letters: the records that a rule in mode `divert` has refused, or a share group has given
//! up.

mod calls;
mod headers;
mod topics;

pub(crate) use calls::{CALL_TIMEOUT, LastReplayed, call_leader};
pub(crate) use headers::{Annotation, is_reserved, original_headers, queue_rule};
pub(crate) use topics::DeadLetterTopics;
