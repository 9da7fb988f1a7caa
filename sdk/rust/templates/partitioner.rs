use tidegate_sdk::{Context, Partitioner, Placement, Record};

/// Sends urgent records to one partition. Each field is a parameter: `--param urgent=2`.
#[derive(serde::Deserialize)]
struct Plugin {
    #[serde(default)]
    urgent: u32,
}

impl Partitioner for Plugin {
    fn partition(&self, _: &Context, record: &Record, placement: Placement) -> Option<u32> {
        let is_urgent = record.header("priority") == Some(b"urgent");
        is_urgent.then_some(self.urgent % placement.partition_count)
    }
}

tidegate_sdk::export!(partitioner: Plugin);

#[test]
fn moves_an_urgent_record() {
    let plugin: Plugin = tidegate_sdk::configure(&[("urgent", "2")]).unwrap();
    let record = tidegate_sdk::TestRecord::default().header("priority", "urgent");
    let placement = Placement { partition_count: 3, position: 0 };
    assert_eq!(plugin.partition(&Context::default(), &record.as_record(), placement), Some(2));
}
