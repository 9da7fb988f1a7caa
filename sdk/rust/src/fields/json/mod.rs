//! JSON, read in place. A parser that builds a tree would allocate for every field of every record.

mod lookup;
mod read;
mod scan;
mod skeletons;
mod survey;
pub(super) mod types;
mod write;

pub(super) use read::{Json, has_repeats, skip_unambiguous};
pub(super) use scan::{next_token, skip_space, skip_value, take_name, token_after};
pub(super) use skeletons::{Demands, Skeletons};
pub(super) use write::{Guide, Unguided, rewrite, write_scalar};
