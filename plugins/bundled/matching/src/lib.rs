//! What the bundled filters and JSON plugins share.

pub mod json;
mod path;
mod wanted;

pub use path::{Path, is_spelling_of};
use serde::Deserialize;
use tidegate_sdk::Verdict;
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
