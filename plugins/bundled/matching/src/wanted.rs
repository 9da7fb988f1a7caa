//! What a header or a field is compared with.

use serde::Deserialize;
use serde_json::value::RawValue;
use tidegate_sdk::{Context, Verbatim};

/// The parameter `equals`: one value, or a JSON list of which any may match.
#[derive(Deserialize)]
#[serde(try_from = "Verbatim")]
pub struct Values(Vec<String>);

impl TryFrom<Verbatim> for Values {
    type Error = String;

    fn try_from(Verbatim(text): Verbatim) -> Result<Self, String> {
        if !text.contains([',', '\n']) && !text.trim_start().starts_with(['[', '{']) {
            return Ok(Self(vec![text]));
        }
        let scalar = |item: &&RawValue| match item.get() {
            json if json.starts_with(['[', '{']) => None,
            json => Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())),
        };
        let items = serde_json::from_str::<Vec<&RawValue>>(&text).ok();
        match items.and_then(|items| items.iter().map(scalar).collect::<Option<Vec<_>>>()) {
            Some(values) if values.is_empty() => Err("an empty list matches nothing".into()),
            Some(values) => Ok(Self(values)),
            None => Err(format!(
                r#"`{text}` may be one value or several; write a JSON list, such as ["a", "b"] for either of two, or ["a,b"] for one"#
            )),
        }
    }
}

pub enum Wanted {
    AnyOf(Values),
    /// The name of the user who reads the view.
    Principal,
}

impl Wanted {
    /// From the parameters `equals` and `equals-principal`.
    pub fn new(equals: Option<Values>, equals_principal: bool) -> Result<Self, &'static str> {
        match (equals, equals_principal) {
            (Some(values), false) => Ok(Self::AnyOf(values)),
            (None, true) => Ok(Self::Principal),
            _ => Err("give either `equals` or `equals-principal=true`"),
        }
    }

    #[inline]
    pub fn matches(&self, context: &Context, found: &[u8]) -> bool {
        match self {
            Self::AnyOf(Values(values)) => values.iter().any(|value| value.as_bytes() == found),
            Self::Principal => context.user().as_bytes() == found,
        }
    }

    /// For a JSON number, boolean or null, each of which has several spellings. A user's name has one.
    pub fn matches_literal(&self, context: &Context, found: &str) -> bool {
        let Self::AnyOf(Values(values)) = self else { return context.user() == found };
        let found = without_trailing_zeros(found);
        values.iter().any(|value| without_trailing_zeros(value).eq_ignore_ascii_case(found))
    }
}

/// Comparing as floating point instead would confuse large ids.
fn without_trailing_zeros(number: &str) -> &str {
    match number.split_once('.') {
        Some((_, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            number.trim_end_matches('0').trim_end_matches('.')
        }
        _ => number,
    }
}
