//! JSON, read in place. A parser that builds a tree would allocate for every field of every record.

mod read;
mod scan;
mod write;

pub(super) use read::Json;
pub(super) use write::{Guide, Unguided, rewrite, write_scalar};
