//! `read_committed` beside the deletion of aborted transactions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::scope;

use tidegate_compat::{Broker, Client, Record, Server, Stopping, batches};
use tidegate_protocol::messages::DeleteRecordsRequest;
use tidegate_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsTopic};
use tidegate_protocol::{ErrorCode, Offset};

const TRANSACTIONS: i64 = 40;
const RECORDS: i64 = 200;

/// Fetches from the start of the log again and again, and returns how many batches it checked.
fn read_while_deleting(broker: &Broker, name: &str, is_over: &AtomicBool) -> usize {
    let (mut wire, mut offset, mut checked) = (broker.wire(), 0, 0);
    wire.isolation_level = 1;
    while !is_over.load(Relaxed) {
        let data = wire.fetch(name, 0, offset);
        if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            offset += RECORDS + 1;
        }
        let aborted = data.aborted_transactions.clone().unwrap_or_default();
        for (header, _) in batches(&data).iter().filter(|(header, _)| !header.is_control()) {
            let is_named = aborted.iter().any(|it| it.first_offset <= header.base_offset);
            assert!(
                is_named,
                "{name} served the aborted batch at {} as committed",
                header.base_offset
            );
            checked += 1;
        }
    }
    checked
}

#[test]
fn an_aborted_batch_is_never_served_as_committed_while_its_segment_goes() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create t --config segment.ms=1",
        "view create v --topic t --plugin header-filter --param name=kept --param equals=yes",
    ]);
    let mut producer = broker.client(Client::FranzGo, "t").transactional("doomed").producer();
    for _ in 0..TRANSACTIONS {
        producer.transaction("begin");
        producer.send((0..RECORDS).map(|number| Record::new(number).header("kept", "yes")));
        producer.flush();
        producer.transaction("abort");
    }
    let (broker, is_over) = (&broker, &AtomicBool::new(false));
    scope(|scope| {
        let readers =
            ["t", "v"].map(|name| scope.spawn(move || read_while_deleting(broker, name, is_over)));
        let (ending, mut wire) = (Stopping(is_over), broker.wire());
        for gone in 1..TRANSACTIONS {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let offset = Offset(gone * (RECORDS + 1));
            let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset }];
            let topics = vec![DeleteRecordsTopic { name: "t".into(), partitions }];
            wire.call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 });
        }
        drop(ending);
        readers.into_iter().for_each(|reader| assert!(reader.join().unwrap() > 0));
    });
}
