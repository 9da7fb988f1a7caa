use tidegate_sdk::{Context, Filter, Record, Verdict};

/// Keeps the records of one region. Each field is a parameter: `--param region=us`.
#[derive(serde::Deserialize)]
struct Plugin {
    region: Option<String>,
}

impl Filter for Plugin {
    fn filter(&self, _: &Context, record: &Record) -> Verdict {
        let region = self.region.as_deref().unwrap_or("eu");
        Verdict::keep_if(record.header("region") == Some(region.as_bytes()))
    }
}

tidegate_sdk::export!(filter: Plugin);

#[test]
fn drops_other_regions() {
    let plugin: Plugin = tidegate_sdk::configure(&[("region", "us")]).unwrap();
    let record = tidegate_sdk::TestRecord::default().header("region", "eu");
    assert_eq!(plugin.filter(&Context::default(), &record.as_record()), Verdict::Drop);
}
