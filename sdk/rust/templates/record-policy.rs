use tidegate_sdk::{Context, Record, RecordPolicy};

/// Requires a header. Each field is a parameter: `--param header=trace-id`.
#[derive(serde::Deserialize)]
struct Plugin {
    header: Option<String>,
}

impl RecordPolicy for Plugin {
    fn check(&self, _: &Context, record: &Record) -> Result<(), String> {
        let name = self.header.as_deref().unwrap_or("source");
        match record.header(name) {
            Some(_) => Ok(()),
            None => Err(format!("the header `{name}` is missing")),
        }
    }
}

tidegate_sdk::export!(record_policy: Plugin);

#[test]
fn refuses_a_record_without_the_header() {
    let plugin: Plugin = tidegate_sdk::configure(&[]).unwrap();
    let record = tidegate_sdk::TestRecord::default().value("hello");
    assert!(plugin.check(&Context::default(), &record.as_record()).is_err());
}
