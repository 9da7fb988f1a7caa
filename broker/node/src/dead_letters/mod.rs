//! Dead letters: the records that a rule in mode `divert` has refused.

mod headers;
mod topics;

pub(crate) use headers::{Annotation, is_reserved, original_headers};
pub(crate) use topics::DeadLetterTopics;
