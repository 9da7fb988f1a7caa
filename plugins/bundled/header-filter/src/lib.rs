//! Keeps the records whose last header of a given name has a given value.

use matching::{Values, Wanted, is_spelling_of};
use serde::Deserialize;
use tidegate_sdk::{Context, Filter, Record, Verdict};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Params {
    name: String,
    equals: Option<Values>,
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
        if params.name.contains([',', '\n']) || params.name.trim().is_empty() {
            return Err("`name` takes the name of one header");
        }
        Ok(Self { name: params.name, wanted: Wanted::new(params.equals, params.equals_principal)? })
    }
}

impl Filter for HeaderFilter {
    const PARAMETERS: &[(&str, &str)] = &[
        ("name", "Required. The header to test."),
        ("equals", "The value to keep, or a JSON list of them. Give this or `equals-principal`."),
        ("equals-principal", "With `true`, the value must be the reader's user name."),
    ];

    fn filter(&self, context: &Context, record: &Record) -> Verdict {
        let found = record.header(&self.name).or_else(|| self.spelled_otherwise(record));
        Verdict::keep_if(found.is_some_and(|found| self.wanted.matches(context, found)))
    }
}

impl HeaderFilter {
    /// For a record with no header of the exact name. One whose value is null still counts.
    fn spelled_otherwise<'a>(&self, record: &Record<'a>) -> Option<&'a [u8]> {
        let mut last = None;
        for (name, value) in record.headers() {
            if name == self.name {
                return None;
            } else if is_spelling_of(&name, self.name.trim()) {
                last = value;
            }
        }
        last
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
    fn takes_a_list_and_prefers_the_exact_name() {
        let plugin: HeaderFilter =
            configure(&[("name", "region"), ("equals", r#"["eu", "a,b"]"#)]).unwrap();
        let keeps = |headers: &[(&str, &str)]| {
            let record = headers.iter().fold(TestRecord::default(), |it, h| it.header(h.0, h.1));
            plugin.filter(&Context::default(), &record.as_record()) == Verdict::Keep
        };
        assert!(keeps(&[("region", "eu")]) && keeps(&[("Region", "a,b")]));
        assert!(!keeps(&[("region", "a")]) && !keeps(&[("region", "us"), ("Region", "eu")]));
    }

    #[test]
    fn refuses_what_may_be_several_values_or_names() {
        for equals in ["eu,us", "[eu]", "[]", "eu\nus", r#"[["eu"]]"#, r#"{"a":"eu"}"#] {
            let params = [("name", "region"), ("equals", equals)];
            assert!(configure::<HeaderFilter>(&params).is_err(), "{equals}");
        }
        for name in ["", "a,b", r#"["a"]"#] {
            assert!(
                configure::<HeaderFilter>(&[("name", name), ("equals", "")]).is_err(),
                "{name}"
            );
        }
    }

    #[test]
    fn needs_exactly_one_thing_to_compare_with() {
        let both = [("name", "a"), ("equals", "b"), ("equals-principal", "true")];
        assert!(configure::<HeaderFilter>(&both).is_err());
        assert!(configure::<HeaderFilter>(&both[..1]).is_err());
    }
}
