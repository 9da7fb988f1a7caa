//! What the bundled filters and JSON plugins share.

pub mod json;

use serde::Deserialize;
use tidegate_sdk::{Context, Verdict};

/// What a header or field has to equal.
pub enum Wanted {
    Text(String),
    /// The name of the user who reads the view.
    Principal,
}

impl Wanted {
    /// From the parameters `equals` and `equals-principal`.
    pub fn new(equals: Option<String>, equals_principal: bool) -> Result<Self, &'static str> {
        match (equals, equals_principal) {
            (Some(text), false) => Ok(Self::Text(text)),
            (None, true) => Ok(Self::Principal),
            _ => Err("give either `equals` or `equals-principal=true`"),
        }
    }

    #[inline]
    pub fn text<'a>(&'a self, context: &Context<'a>) -> &'a str {
        match self {
            Self::Text(text) => text,
            Self::Principal => context.user(),
        }
    }
}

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
