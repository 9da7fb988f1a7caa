//! A broker with 100,000 schema versions, against one with only the topic's own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tidegate_compat::Broker;
use tidegate_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};

use super::orders::{FORMATS, Orders};
use super::producer::{JavaProducer, Values, ruled_topic};
use crate::load::{Shape, Target};
use crate::machine::resident_mib;
use crate::rounds::{Bench, Figures, P99, RESIDENT, RETAINED, RETENTION_CHECK, Work, launch, ms};

const SUBJECTS: usize = 1000;
const VERSIONS_EACH: usize = 100;
const REGISTRARS: usize = 8;

const PRODUCE: &str = "schema versions, produce, 16 KiB";
const RULED: &str = "schema versions, Java producer with rules";
const CHANGE: &str = "schema versions, change a topic's config";

pub fn compare(bench: &mut Bench, java: &mut JavaProducer) -> Result<()> {
    bench.comparison = "With 100,000 / without";
    if ![PRODUCE, RULED, CHANGE].iter().any(|workload| bench.wants(workload)) {
        return Ok(());
    }
    let mut brokers = [(); 2].map(|()| Broker::new(&[RETENTION_CHECK]));
    let targets = [launch(bench, &mut brokers[0])?.0, launch(bench, &mut brokers[1])?.0];
    let started = Instant::now();
    register_all(&brokers[0])?;
    bench.record("schema versions, registering them", "s", 0, started.elapsed().as_secs_f64());

    let (mut plain, mut ruled) = (Vec::new(), Vec::new());
    for (side, (broker, tidegate)) in brokers.iter().zip(&targets).enumerate() {
        bench.record("schema versions, idle", RESIDENT, side, resident_mib(tidegate)?);
        plain.push(bench.create(tidegate, "plain", 4, &[&RETAINED])?);
        let orders = Orders::new(broker, FORMATS[0], 200)?;
        ruled.push((ruled_topic(bench, broker, tidegate, &orders, "enforce")?, orders.file));
    }
    bench.compare(PRODUCE, Work::Produce(Shape::of(16)), [&plain[0], &plain[1]])?;
    bench.compare_by(RULED, |bench, side| {
        let (target, file) = &ruled[side];
        let values = Values { file, serialized_as: None };
        java.warm_up(target, values, bench.length)?;
        Ok(java.round(target, values, bench.length)?.1)
    })?;
    bench.compare_by(CHANGE, |bench, side| {
        bench.runtime.block_on(change_for(bench.length * 2, &plain[side]))
    })
}

/// Through the REST API, as serializers would. No two versions are the same schema.
fn register_all(broker: &Broker) -> Result<()> {
    let client = reqwest::blocking::Client::builder().no_proxy().build()?;
    let register = |subject: usize, version: usize| {
        let fields = json!([
            {"name": "id", "type": "string"},
            {"name": "amount", "type": "long"},
            {"name": format!("added_{version}"), "type": ["null", "string"], "default": null},
        ]);
        let schema = json!({"type": "record", "name": format!("R{subject}"), "fields": fields});
        let url = format!("http://{}/registry/subjects/s{subject}-value/versions", broker.admin);
        let reply =
            client.post(url).body(json!({"schema": schema.to_string()}).to_string()).send()?;
        ensure!(reply.status().is_success(), "a registration failed: {}", reply.text()?);
        Ok(())
    };
    let register_share = &|first: usize| {
        let mut subjects = (first..SUBJECTS).step_by(REGISTRARS);
        subjects.try_for_each(|subject| (0..VERSIONS_EACH).try_for_each(|it| register(subject, it)))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..REGISTRARS).map(|first| scope.spawn(move || register_share(first))).collect();
        threads.into_iter().try_for_each(|it| it.join().expect("a registrar does not panic"))
    })
}

/// Changes the topic's retention, one call after another.
async fn change_for(length: Duration, target: &Target) -> Result<Figures> {
    const TOPIC: i8 = 2;
    let (mut connection, started, mut times) =
        (target.connect().await?, Instant::now(), Vec::new());
    while started.elapsed() < length {
        let value = Some(fastrand::u32(1 << 30..).to_string());
        let configs =
            vec![AlterableConfig { name: "retention.ms".into(), value, ..Default::default() }];
        let resource_name = target.topic.clone();
        let resources = vec![AlterConfigsResource { resource_type: TOPIC, resource_name, configs }];
        let (request, sent) =
            (IncrementalAlterConfigsRequest { resources, validate_only: false }, Instant::now());
        let reply = connection.call(&request).await?;
        ensure!(reply.responses[0].error_code.is_ok(), "a change failed: {reply:?}");
        times.push(sent.elapsed());
    }
    times.sort();
    let mean = ms(started.elapsed()) / times.len() as f64;
    Ok(vec![("mean in ms", mean), (P99, ms(times[times.len() * 99 / 100]))])
}
