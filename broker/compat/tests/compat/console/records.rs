//! Reading and searching in steps.

use tidegate_compat::{Client, Cluster, Job, Record, Server, Wire, eventually};
use tidegate_protocol::records::Compression;

use super::*;

#[test]
fn any_broker_gives_each_record_once_in_either_direction() {
    let mut cluster = Cluster::new(3, &crate::cluster::CALM);
    add_compiled_rules(&cluster.0[0]);
    cluster.restart();
    cluster.0[0].admin(&["topic create orders --partitions 3 --replication-factor 1"]);
    let record =
        |n: i64| Record::new(n).to_partition((n * n % 7 % 3) as i32).at_time(4_000_000_000_000 + n);
    cluster.0[0]
        .admin(&["topic alter orders --config message.timestamp.after.max.ms=9223372036854775807"]);
    Job::new(Client::FranzGo, &cluster.0[0].bootstrap(), "orders").produce((0..200).map(record));
    let page = Page::open(&cluster.0[0]);
    let sorted = |request| {
        let mut all: Vec<i64> = page.values(request).iter().map(|it| it.parse().unwrap()).collect();
        all.sort();
        all
    };
    for request in [json!({"limit": 7}), json!({"limit": 7, "offset": "0"}), json!({"limit": 500})]
    {
        let mut request = request;
        request["topic"] = json!("orders");
        assert_eq!(sorted(request), Vec::from_iter(0..200));
    }
    assert_eq!(sorted(json!({"topic": "orders", "timeUnixMs": "4000000000197"})), [197, 198, 199]);
    let search = json!({"expression": "value % 50 == 0"});
    assert_eq!(sorted(json!({"topic": "orders", "limit": 1, "search": search})), [0, 50, 100, 150]);
    for partition in 0..3 {
        let record = json!({"topic": "orders", "partition": partition, "value": "0"});
        assert!(page.call("RecordService/ProduceRecord", &record)["offset"].is_string());
    }
    tidegate_compat::wait_until("every broker's figures", || {
        let figures = page.call("MonitorService/GetTopicFigures", &json!({"name": "orders"}));
        figures["topic"]["records"] == "203"
    });
    let beyond = json!({"topic": "orders", "partition": 3});
    page.refuses("RecordService/ReadRecords", &beyond, "has no partition 3");

    cluster.0[2].kill();
    let page = Page::open(&cluster.0[0]);
    eventually("the partition to be offline", || {
        let health = page.call("MonitorService/GetHealth", &json!({}));
        (health["troubles"][0]["state"] == "offline").then_some(())
    });
    let step = page.call("RecordService/ReadRecords", &json!({"topic": "orders"}));
    assert_eq!(step["failures"].as_array().unwrap().len(), 1);
    assert_ne!(step["records"], json!([]));

    // A follower starts at the end of a partition that comes back, too.
    let follow = |page: &Page, ranges: &Value| {
        let request = json!({"topic": "orders", "follow": true, "ranges": ranges});
        page.call("RecordService/ReadRecords", &request)
    };
    let ranges = follow(&page, &json!([]))["ranges"].take();
    cluster.0[2].restart();
    let page = Page::open(&cluster.0[0]);
    let step = eventually("the partition to be back", || {
        Some(follow(&page, &ranges)).filter(|step| step["failures"] == json!([]))
    });
    assert_eq!((&step["records"], step["ranges"].as_array().unwrap().len()), (&json!([]), 3));
}

#[test]
fn the_lists_within_a_reply_come_a_page_at_a_time() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create wide --partitions 130"]);
    let (page, topic) = (Page::open(&broker), json!({"name": "wide"}));
    for (query, first, count, next) in [
        ("/partitions=0", 0, 100, json!(100)),
        ("/partitions=100", 100, 30, Value::Null),
        ("-/partitions=999", 129, 100, json!(100)),
    ] {
        let paged = page.call(&format!("TopicService/GetTopic?{query}"), &topic);
        let partitions = paged["reply"]["partitions"].as_array().unwrap();
        assert_eq!((&partitions[0]["index"], partitions.len()), (&json!(first), count));
        assert_eq!(paged["windows"], json!([{"next": next, "total": 130}]));
    }
    page.refuses("TopicService/GetTopic?/topic=0", &topic, "names no list");
}

#[test]
fn a_search_of_large_records_takes_bounded_steps() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create large"]);
    let mut wire = Wire::connect(&broker.bootstrap());
    for n in 0..60 {
        let record = Record::new(format!("{n:03}{}", "x".repeat(500_000))).key(n % 20);
        wire.append("large", Compression::Zstd, &[record]);
    }
    let page = Page::open(&broker);
    let offsets = |request| {
        let (records, steps) = page.read(request);
        assert!(steps > 1 && records.iter().all(|it| it["value"]["truncated"] == true));
        records.iter().map(|it| it["offset"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(offsets(json!({"topic": "large", "search": {"key": "3"}})), ["43", "23", "3"]);
    let forwards = json!({"topic": "large", "offset": "4", "search": {"key": "3"}});
    assert_eq!(offsets(forwards), ["23", "43"]);
}

#[test]
fn aborted_and_open_transactions_stay_hidden() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    broker.admin(&["topic create orders"]);
    let job = Job::new(Client::FranzGo, &broker.bootstrap(), "orders");
    let mut producer = job.transactional("writer").producer();
    for end in ["commit", "abort", "commit", ""] {
        producer.transaction("begin");
        producer.send([Record::new(end), Record::new(end)]);
        assert!(producer.flush().iter().all(Result::is_ok));
        if !end.is_empty() {
            producer.transaction(end);
        }
    }
    let page = Page::open(&broker);
    assert_eq!(page.values(json!({"topic": "orders", "limit": 1})), ["commit"; 4]);
    assert_eq!(page.values(json!({"topic": "orders", "offset": "4"})), ["commit"; 2]);
}
