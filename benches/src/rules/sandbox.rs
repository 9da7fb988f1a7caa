//! One `require` in the sandbox, against cel-go with a decoder. No broker takes part.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, ensure};
use async_trait::async_trait;
use tidegate_compat::{Broker, Run, bundled_module};
use tidegate_plugin_api::{
    Batch, Context, Engine, Environment, Limits, Plugin, Schema, Schemas, Unreachable,
};
use tidegate_plugin_host::Host;
use tidegate_protocol::records::BatchHeader;

use super::CONDITION;
use super::orders::{DISTINCT, Orders};
use super::timed::{Timed, go};
use crate::rounds::Bench;

const CONTEXT: Context = Context {
    topic: "orders",
    partition: 0,
    principal: "User:ANONYMOUS",
    client_id: "bench",
    claims: None,
};

pub fn compare(bench: &mut Bench, broker: &Broker, all: &[Orders]) -> Result<()> {
    bench.comparison = "In the sandbox / cel-go";
    let (host, mut compiled) = (Host::new(None), None);
    for orders in all {
        let workload = format!("one require, {orders}");
        if !bench.wants(&workload) {
            continue;
        }
        let module = bench.runtime.block_on(host.load(bundled_module("require").into()))?;
        let schema = Schema { id: orders.id, definition: orders.schema.definition() };
        let environment =
            Environment { schemas: Arc::new(OneSchema(schema.into())), ..Environment::default() };
        let params = [("expr".into(), CONDITION.into())].into_iter().collect();
        let limits = Limits { timeout_ms: 1000, memory_mib: 64 };
        let plugin = bench.runtime.block_on(module.configure(&params, limits, environment));
        let (plugin, batches) = (plugin.map_err(Error::msg)?, orders.batches());
        // The host keeps the compiled code for as long as someone holds the module.
        compiled.replace(module);
        bench.compare_by(&workload, |bench, side| {
            let length = bench.length / 4;
            let timed: Timed = if side == 0 {
                bench.runtime.block_on(check_for(length, &*plugin, &batches))?
            } else {
                let mut cel = go("cel", broker, orders, length);
                cel.arg(CONDITION).arg(&orders.file).run().succeeds().parse()?
            };
            Ok(vec![("ns per record", timed.nanoseconds_each())])
        })?;
    }
    Ok(())
}

async fn check_for(length: Duration, plugin: &dyn Plugin, batches: &[Vec<u8>]) -> Result<Timed> {
    let parse = |bytes| Ok(tidegate_protocol::records::Batch::parse(bytes)?.header);
    let headers: Vec<BatchHeader> = batches.iter().map(|it| parse(it)).collect::<Result<_>>()?;
    let (started, mut records) = (Instant::now(), 0);
    while records == 0 || started.elapsed() < length {
        for (header, bytes) in headers.iter().zip(batches) {
            let batch = Batch::produced(header, &bytes[BatchHeader::SIZE..]);
            let refused = plugin.check_records(CONTEXT, batch).await.context("the rule failed")?;
            ensure!(refused.is_empty(), "the rule refused an order: {refused:?}");
        }
        records += DISTINCT;
    }
    Ok(Timed { records, seconds: started.elapsed().as_secs_f64() })
}

/// A registry in which every subject has this version.
struct OneSchema(Arc<Schema>);

#[async_trait]
impl Schemas for OneSchema {
    async fn by_id(&self, id: u32) -> Result<Option<Arc<Schema>>, Unreachable> {
        Ok((id == self.0.id).then(|| self.0.clone()))
    }

    async fn by_guid(&self, _: [u8; 16]) -> Result<Option<Arc<Schema>>, Unreachable> {
        Ok(None)
    }

    async fn versions(&self, _: &str) -> Result<Vec<u32>, Unreachable> {
        Ok(vec![self.0.id])
    }

    async fn is_live_version(&self, _: &str, id: u32) -> Result<bool, Unreachable> {
        Ok(id == self.0.id)
    }
}
