//! Blanks or hashes fields of the value, the key and the headers.

mod headers;
mod params;
mod payloads;
mod replacement;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use tidegate_sdk::fields::Part;
use tidegate_sdk::{Context, Filter, Record, Target, Verdict};

use crate::headers::HeaderMask;
use crate::params::{Params, Paths};
use crate::payloads::PayloadMask;
use crate::replacement::Replacement;

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct Mask {
    key: Option<PayloadMask>,
    value: Option<PayloadMask>,
    headers: HeaderMask,
    replacement: Replacement,
}

impl TryFrom<Params> for Mask {
    type Error = String;

    fn try_from(params: Params) -> Result<Self, String> {
        let (Paths { sense, key, value, headers }, replacement) = params.read()?;
        Ok(Self {
            key: PayloadMask::new(Part::Key, sense, key),
            value: PayloadMask::new(Part::Value, sense, value),
            headers: HeaderMask::new(sense, headers)?,
            replacement,
        })
    }
}

impl Mask {
    fn apply(&self, topic: &str, record: &Record) -> Result<Verdict, String> {
        let masked = |mask: &Option<PayloadMask>| {
            mask.as_ref().map_or(Ok(None), |it| it.apply(topic, record, &self.replacement))
        };
        let (key, value, headers) = (
            masked(&self.key)?,
            masked(&self.value)?,
            self.headers.apply(record, &self.replacement),
        );
        if key.is_none() && value.is_none() && headers.is_none() {
            return Ok(Verdict::Keep);
        }
        let value = value.or_else(|| record.value.map(Vec::from));
        Ok(match key {
            Some(key) => Verdict::ReplaceWithKey { key, value, headers },
            None => Verdict::Replace { value, headers },
        })
    }
}

impl Filter for Mask {
    const PARAMETERS: &[(&str, &str)] = &[
        (
            "fields",
            "The fields to mask, such as `card,customer.email,key.id,headers.token`. Give this or `keep`.",
        ),
        (
            "keep",
            "The fields to leave as they are. All others in the value and the headers are masked, even those that are added later.",
        ),
        (
            "secret",
            "The name of a secret. Strings, bytes and 64-bit integers are then replaced with a hash under that key, and not blanked.",
        ),
    ];

    fn validate(&self, target: &Target) -> Result<(), String> {
        if self.key.is_some() && !target.is_view {
            return Err(
                "only a view can mask the key, because a topic is partitioned and compacted by it"
                    .into(),
            );
        }
        self.replacement.check_secret();
        let Some(topic) = target.topic else { return Ok(()) };
        self.key.iter().chain(&self.value).try_for_each(|mask| mask.check(topic, &self.replacement))
    }

    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        self.apply(context.topic, record).unwrap_or_else(Verdict::Unreadable)
    }
}

tidegate_sdk::export!(filter: Mask);
