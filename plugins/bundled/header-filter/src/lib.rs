//! Keeps the records whose last header of a given name has a given value.

use matching::Wanted;
use serde::Deserialize;
use tidegate_sdk::{Context, Filter, Record, Verdict};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Params {
    name: String,
    equals: Option<String>,
    #[serde(default)]
    equals_principal: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "Params")]
struct HeaderFilter {
    name: String,
    wanted: Wanted,
}

impl TryFrom<Params> for HeaderFilter {
    type Error = &'static str;

    fn try_from(params: Params) -> Result<Self, Self::Error> {
        Ok(Self { name: params.name, wanted: Wanted::new(params.equals, params.equals_principal)? })
    }
}

impl Filter for HeaderFilter {
    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        Verdict::keep_if(record.header(&self.name) == Some(self.wanted.text(context).as_bytes()))
    }
}

tidegate_sdk::export!(filter: HeaderFilter);

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    #[test]
    fn compares_with_a_value_or_with_the_reader() {
        let context = Context { principal: "User:acme", ..Context::default() };
        for wanted in [("equals", "acme"), ("equals-principal", "true")] {
            let plugin: HeaderFilter = configure(&[("name", "tenant"), wanted]).unwrap();
            let verdicts = [("tenant", "acme"), ("tenant", "acme2"), ("other", "acme")].map(|it| {
                plugin.filter(&context, &TestRecord::default().header(it.0, it.1).as_record())
            });
            assert_eq!(verdicts, [Verdict::Keep, Verdict::Drop, Verdict::Drop]);
        }
    }

    #[test]
    fn needs_exactly_one_thing_to_compare_with() {
        let both = [("name", "a"), ("equals", "b"), ("equals-principal", "true")];
        assert!(configure::<HeaderFilter>(&both).is_err());
        assert!(configure::<HeaderFilter>(&both[..1]).is_err());
    }
}
