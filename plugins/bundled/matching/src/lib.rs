//! What the bundled plugins share.

mod hash;
pub mod json;
mod wanted;

pub use hash::java_hash;
use serde::Deserialize;
use tidegate_sdk::Verdict;
pub use tidegate_sdk::fields::{Path, is_spelling_of};
pub use wanted::{Values, Wanted};

/// What to do with a record that has no value to look at.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tombstones {
    /// Without its tombstone, a consumer would keep a deleted key for ever.
    #[default]
    Keep,
    Drop,
}

impl Tombstones {
    pub fn verdict(self) -> Verdict {
        Verdict::keep_if(self == Self::Keep)
    }
}
