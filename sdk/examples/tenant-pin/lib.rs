use std::collections::BTreeMap;

use tidegate_sdk::{Context, Partitioner, Placement, Record};

/// Gives big tenants a partition each, and spreads the others over the rest.
#[derive(serde::Deserialize)]
struct TenantPin {
    /// `--param pins=acme:0,globex:1`
    pins: BTreeMap<String, u32>,
}

impl Partitioner for TenantPin {
    fn partition(&self, _: &Context, record: &Record, placement: Placement) -> Option<u32> {
        let tenant = str::from_utf8(record.header("tenant")?).ok()?;
        if let Some(pinned) = self.pins.get(tenant) {
            return Some(*pinned);
        }
        let mut shared =
            (0..placement.partition_count).filter(|it| !self.pins.values().any(|pin| pin == it));
        let hash = tenant.bytes().fold(0_usize, |hash, byte| (hash * 31 + byte as usize) % 65_521);
        shared.nth(hash.checked_rem(shared.clone().count())?)
    }
}

tidegate_sdk::export!(partitioner: TenantPin);

#[test]
fn a_pinned_tenant_has_its_partition_to_itself() {
    let plugin: TenantPin = tidegate_sdk::configure(&[("pins", "acme:0")]).unwrap();
    let place = |tenant: &str| {
        let record = tidegate_sdk::TestRecord::default().header("tenant", tenant);
        let placement = Placement { partition_count: 4, position: 0 };
        plugin.partition(&Context::default(), &record.as_record(), placement).unwrap()
    };
    assert_eq!(place("acme"), 0);
    assert!((0..100).all(|number| place(&format!("shop-{number}")) != 0));
}
