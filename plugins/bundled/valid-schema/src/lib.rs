//! Refuses records that do not decode under a schema of their topic.

use serde::Deserialize;
use tidegate_sdk::fields::{Formats, Part, Payload, Subject, schema_by_id};
use tidegate_sdk::{Context, PerCall, Record, RecordPolicy, Target};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ValidSchema {
    #[serde(default)]
    check: Check,
    #[serde(default)]
    formats: Formats,
    #[serde(default)]
    key_subjects: Vec<String>,
    #[serde(default)]
    value_subjects: Vec<String>,
    /// By part. Most records have the schema of the one before.
    #[serde(skip)]
    latest_live_ids: [PerCall<u32>; 2],
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Check {
    Key,
    #[default]
    Value,
    Both,
}

impl ValidSchema {
    fn parts(&self) -> &'static [Part] {
        match self.check {
            Check::Key => &[Part::Key],
            Check::Value => &[Part::Value],
            Check::Both => &[Part::Key, Part::Value],
        }
    }

    fn named_subjects(&self, part: Part) -> &[String] {
        if part == Part::Key { &self.key_subjects } else { &self.value_subjects }
    }

    fn subjects<'a>(&'a self, topic: &'a str, part: Part) -> impl Iterator<Item = Subject<'a>> {
        let named = self.named_subjects(part);
        named
            .iter()
            .map(|name| Subject::named(name))
            .chain(named.is_empty().then(|| Subject::of_topic(topic, part)))
    }

    #[inline(never)]
    fn check_is_live(&self, topic: &str, part: Part, id: u32) -> Result<(), String> {
        if self.subjects(topic, part).any(|subject| subject.has_live_version(id)) {
            self.latest_live_ids[part as usize].set(id);
            return Ok(());
        }
        let subjects: Vec<_> = self.subjects(topic, part).map(|it| it.to_string()).collect();
        let subjects = subjects.join(" or ");
        Err(format!("the {part} has schema {id}, which is not a version of {subjects}"))
    }

    fn check_part(&self, topic: &str, record: &Record, part: Part) -> Result<(), String> {
        let payload =
            Payload::of(record, part).map_err(|why| format!("the {part} cannot be read: {why}"))?;
        let Some(payload) = payload else { return Ok(()) };
        let Some(id) = payload.schema().map(|schema| schema.id()) else {
            return Err(format!(
                "the {part} has no id of a registered schema, in its first bytes or in a header"
            ));
        };
        if self.latest_live_ids[part as usize].get() != Some(id) {
            self.check_is_live(topic, part, id)?;
        }
        let is_version = |id| self.subjects(topic, part).any(|it| it.version_ids().contains(&id));
        payload
            .validate_with(self.formats)
            .and_then(|()| payload.check_one_reading(is_version))
            .map_err(|why| format!("the {part} does not fit schema {id}: {why}"))
    }
}

impl RecordPolicy for ValidSchema {
    const PARAMETERS: &[(&str, &str)] = &[
        ("check", "What must have a schema: `value` (the default), `key` or `both`."),
        (
            "value-subjects",
            "The subjects whose schemas a value may have. The default is TOPIC-value.",
        ),
        ("key-subjects", "The subjects whose schemas a key may have. The default is TOPIC-key."),
        (
            "formats",
            "What to do about `format` in a JSON Schema: `ignore` (the default) or `check`.",
        ),
    ];

    fn validate(&self, target: &Target) -> Result<(), String> {
        for part in [Part::Key, Part::Value] {
            if !self.parts().contains(&part) && !self.named_subjects(part).is_empty() {
                return Err(format!("`{part}-subjects` needs `check={part}` or `check=both`"));
            }
        }
        let Some(topic) = target.topic else { return Ok(()) };
        for subject in self.parts().iter().flat_map(|part| self.subjects(topic, *part)) {
            if let Some(&newest) =
                subject.version_ids().iter().rfind(|id| subject.has_live_version(**id))
            {
                let support = schema_by_id(newest)
                    .and_then(|it| it.map_or(Ok(()), |it| it.check_support(self.formats)));
                support.map_err(|why| format!("in {subject}, {why}"))?;
            }
        }
        Ok(())
    }

    fn check(&self, context: &Context, record: &Record) -> Result<(), String> {
        self.parts().iter().try_for_each(|part| self.check_part(context.topic, record, *part))
    }
}

tidegate_sdk::export!(record_policy: ValidSchema);

#[cfg(test)]
mod tests {
    use tidegate_sdk::fields::test_registry::{
        add_avro, add_json_schema, soft_delete, with_prefix,
    };
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    fn check(record: TestRecord) -> Result<(), String> {
        let context = Context { topic: "orders", ..Context::default() };
        configure::<ValidSchema>(&[]).unwrap().check(&context, &record.as_record())
    }

    fn value(bytes: impl Into<Vec<u8>>) -> TestRecord {
        TestRecord::default().value(bytes)
    }

    #[test]
    fn the_id_must_be_a_live_version_of_the_topics_subject() {
        let (own, other) =
            (add_avro("orders-value", r#""int""#), add_avro("other-value", r#""int""#));
        assert_eq!(check(value(with_prefix(own, [2]))), Ok(()));
        assert_eq!(check(TestRecord::default()), Ok(()));
        for (record, reason) in [
            (value(with_prefix(other, [2])), "not a version of orders-value"),
            (value(with_prefix(99, [2])), "the registry has no schema 99"),
            (value(with_prefix(own, [2, 2])), "bytes after its last field"),
            (value("{}"), "no id of a registered schema"),
        ] {
            assert!(check(record).unwrap_err().contains(reason), "{reason}");
        }
        soft_delete(own);
        assert!(check(value(with_prefix(own, [2]))).is_err());
    }

    #[test]
    fn a_header_wins_over_a_prefix_and_must_not_contradict_itself() {
        let (own, other) =
            (add_avro("orders-value", r#""int""#), add_avro("other-value", r#""bytes""#));
        let guid = |id: u32| [&[1], &u128::from(id).to_be_bytes()[..]].concat();
        let header = Part::Value.id_header();
        assert_eq!(check(value([2]).header(header, guid(own))), Ok(()));
        assert_eq!(check(value([2]).header(header, with_prefix(own, []))), Ok(()));
        assert!(check(value(with_prefix(own, [2])).header(header, guid(other))).is_err());
        assert!(check(value(with_prefix(other, [2])).header(header, guid(own))).is_err());
        assert!(check(value(with_prefix(own, [2])).header(header, "")).is_err());
        assert!(check(value([2]).header(header, guid(other)).header(header, guid(own))).is_err());
    }

    #[test]
    fn a_value_may_not_decode_both_by_its_header_and_by_its_prefix() {
        let fields =
            r#"[{"name": "amount", "type": "double"}, {"name": "note", "type": "string"}]"#;
        let schema = format!(r#"{{"type": "record", "name": "R", "fields": {fields}}}"#);
        let id = add_avro("orders-value", &schema);
        let with_header = |rest: &[u8]| {
            check(value(with_prefix(id, rest)).header(Part::Value.id_header(), with_prefix(id, [])))
        };
        // The amount is about 1 by the header, and negative by the prefix.
        assert!(
            with_header(b"\0\xf0\x3f\x0aAA\xc2\xbf\0").unwrap_err().contains("both in a header")
        );
        assert_eq!(with_header(b"\0\xf0\x3f\x02A"), Ok(()));
    }

    #[test]
    fn keys_and_other_subjects_are_checked_on_request() {
        let [key, own, named] =
            ["orders-key", "orders-value", "Order"].map(|it| add_avro(it, r#""int""#));
        let context = Context { topic: "orders", ..Context::default() };
        for (params, key, value_id, fault) in [
            (&[][..], own, own, None),
            (&[("check", "both")], key, own, None),
            (&[("check", "both")], own, own, Some("not a version of orders-key")),
            (&[("check", "both")], key, key, Some("not a version of orders-value")),
            (&[("check", "key"), ("key-subjects", "Order")], named, key, None),
            (&[("value-subjects", "A,Order")], key, named, None),
            (&[("value-subjects", "A,Order")], key, own, Some("not a version of A or Order")),
        ] {
            let record = value(with_prefix(value_id, [2])).key(with_prefix(key, [2]));
            let outcome =
                configure::<ValidSchema>(params).unwrap().check(&context, &record.as_record());
            assert_eq!(outcome.is_err(), fault.is_some(), "{params:?}");
            assert!(outcome.err().zip(fault).is_none_or(|(reason, it)| reason.contains(it)));
        }
    }

    #[test]
    fn a_schema_that_cannot_be_checked_passes_nothing() {
        let target = Target { topic: Some("orders"), ..Target::default() };
        for (keyword, cause) in [
            (r#"{"$ref": "https://example.com/a.json"}"#, "is not among the schema's references"),
            (r##"{"$dynamicRef": "#node"}"##, "`$dynamicRef` is not supported"),
            (r#"{"pattern": "(?!a)"}"#, "look-around"),
            (r#"{"pattern": "\\p{L}"}"#, "Unicode"),
        ] {
            // Under `not`, to take the keyword for false would pass the record too.
            for schema in [keyword.into(), format!(r#"{{"not": {keyword}}}"#)] {
                let id = add_json_schema("orders-value", &schema, &[]);
                let attaching = configure::<ValidSchema>(&[]).unwrap().validate(&target);
                for reason in [attaching, check(value(with_prefix(id, r#""b""#)))] {
                    assert!(reason.as_ref().unwrap_err().contains(cause), "{reason:?}");
                }
            }
        }
    }

    #[test]
    fn formats_are_checked_on_request() {
        let id = add_json_schema("orders-value", r#"{"items": {"format": "date"}}"#, &[]);
        let context = Context { topic: "orders", ..Context::default() };
        let strict = configure::<ValidSchema>(&[("formats", "check")]).unwrap();
        let strictly =
            |id, text: &str| strict.check(&context, &value(with_prefix(id, text)).as_record());
        assert_eq!(strictly(id, r#"["2024-02-29", 1]"#), Ok(()));
        let wrong = r#"["2023-02-29"]"#;
        assert!(strictly(id, wrong).unwrap_err().contains("breaks the schema's `format`"));
        assert_eq!(check(value(with_prefix(id, wrong))), Ok(()));

        let id = add_json_schema("orders-value", r#"{"not": {"format": "idn-email"}}"#, &[]);
        let attaching = strict.validate(&Target { topic: Some("orders"), ..Target::default() });
        for reason in [attaching, strictly(id, r#""b""#)] {
            assert!(reason.unwrap_err().contains("the format `idn-email` cannot be checked"));
        }
    }
}
