//! One view that serves every tenant, and quotas that bind one.

use tidegate_compat::{Record, Run, batch, batches, produce_request};
use tidegate_protocol::Offset;
use tidegate_protocol::messages::{FetchRequest, fetch};
use tidegate_protocol::records::{BatchHeader, Compression};

use super::*;

#[test]
fn each_of_300_tenants_reads_its_own_records_through_one_view() {
    let (broker, port) = with_login_port();
    let tenants: Vec<_> = (0..300).map(|number| format!("tenant-{number}")).collect();
    for line in [
        "topic create orders",
        "view create mine --topic orders --plugin json-filter --param field=tenant --param equals-principal=true",
        "acl create --principal User:* --operation read --topic mine",
        "view create own --topic orders --plugin where --param expr=principal.endsWith(value.tenant) --param tombstones=drop",
        "acl create --principal User:* --operation read --topic own",
    ] {
        as_root(&broker, line).succeeds();
    }
    let order = |tenant: &String, round| format!(r#"{{"tenant":"{tenant}","round":{round}}}"#);
    let mut root = log_in(&port, "root");
    for round in 0..2 {
        let mut records: Vec<_> = tenants.iter().map(|it| Record::new(order(it, round))).collect();
        records.push(Record::tombstone("whose?"));
        root.append("orders", Compression::Lz4, &records);
    }
    for tenant in &tenants {
        let mut create =
            broker.cli_command(&format!("user set {tenant} --user root --password secret"));
        create.run_with_input("secret").succeeds();
    }
    // Nothing changes between these reads, so a result that was wrongly shared would show.
    for tenant in &tenants {
        let mut wire = log_in(&port, tenant);
        for view in ["mine", "own"] {
            // A busy broker may end a reply early.
            let (mut read, mut next) = (Vec::new(), 0);
            while next < 602 {
                for (header, records) in batches(&wire.fetch(view, 0, next)) {
                    read.extend(records.into_iter().map(|it| it.value));
                    next = header.next_offset().0;
                }
            }
            assert_eq!(read, [0, 1].map(|round| Some(order(tenant, round))), "{view}");
        }
    }
}

#[test]
fn a_quota_throttles_its_user_alone() {
    let (broker, port) = with_login_port();
    for line in [
        "topic create orders",
        "acl create --principal User:* --operation read,write --topic orders",
        "quota set --for-user holder --producer-byte-rate 20000 --consumer-byte-rate 40000",
    ] {
        as_root(&broker, line).succeeds();
    }
    let records = [Record::new("x".repeat(100_000))];
    let produce =
        produce_request("orders", 0, batch(BatchHeader::default(), Compression::None, &records));
    let partitions =
        vec![fetch::FetchPartition { fetch_offset: Offset::ZERO, ..Default::default() }];
    let topics =
        vec![fetch::FetchTopic { topic: "orders".into(), partitions, ..Default::default() }];
    let fetch = FetchRequest { topics, ..Default::default() };
    let throttles_ms = |user| {
        let produced = log_in(&port, user).call_at(12, &produce).throttle_time_ms;
        [produced, log_in(&port, user).call_at(12, &fetch).throttle_time_ms]
            .map(|ms| ms / 100 * 100)
    };
    // The bytes' worth of time, less the second that a client may save up.
    assert_eq!(throttles_ms("holder"), [4000, 1500]);
    assert_eq!(throttles_ms("nobody"), [0, 0]);
}
