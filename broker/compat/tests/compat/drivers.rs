//! The drivers against Apache Kafka, so that a failure elsewhere is Tidegate's and not theirs.

use tidegate_compat::{Client, Kafka, Record, Server};

#[test]
fn every_driver_works_with_apache_kafka() {
    let kafka = Kafka::start(&["log.retention.ms=-1"]);
    for client in Client::ALL {
        let topic = format!("{client:?}");
        kafka.tool(&format!("kafka-topics --create --topic {topic}")).succeeds();
        let job = kafka.client(client, &topic);
        let start_ms = 1_700_000_000_000;
        let records: Vec<_> = (0..4)
            .map(|index| Record::new(index).key("é").header("h", index).at_time(start_ms + index))
            .chain([Record::tombstone("gone").at_time(start_ms + 4)])
            .collect();
        let receipts = job.clone().compression("gzip").produce(records.clone());
        assert_eq!(receipts, [0, 1, 2, 3, 4].map(|offset| (0, offset)), "{client:?}");

        let stored =
            |(offset, record)| Record { partition: Some(0), offset: Some(offset), ..record };
        let stored: Vec<_> = (0..).zip(records).map(stored).collect();
        assert_eq!(job.clone().seek(3).consume(2), stored[3..], "{client:?}");
        assert_eq!(job.clone().seek_time(start_ms + 2).consume(3), stored[2..], "{client:?}");
        assert_eq!(job.clone().group(&topic).consume(5), stored, "{client:?}");
        job.clone().produce([Record::new("later")]);
        assert_eq!(job.group(&topic).consume(1)[0].text(), "later", "{client:?}");
    }
}
