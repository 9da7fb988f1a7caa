//! The real host, running the committed modules.

mod bundled;
mod chain;
mod loading;
mod released;
mod rules;
mod sandbox;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tidegate_plugin_api::{
    Batch, Context, Engine, Environment, Kind, Limits, LogLevel, LogSink, Operation, Plugin, Topic,
    TopicChange,
};
use tidegate_plugin_host::Host;
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression, Header};
use tidegate_protocol::{Offset, Timestamp};

/// Shared, and cached between runs, because compiling is most of these tests' time.
static HOST: LazyLock<Host> =
    LazyLock::new(|| Host::new(Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/compiled").into())));

const CONTEXT: Context = Context {
    topic: "orders",
    partition: 2,
    principal: "User:eu",
    client_id: "shop",
    claims: None,
};

#[derive(Default)]
struct Lines(Mutex<Vec<String>>);

impl LogSink for Lines {
    fn log(&self, _: LogLevel, message: &str) {
        self.0.lock().push(message.into());
    }
}

fn fixture(kind: Kind) -> Bytes {
    let path = format!("{}/tests/fixtures/misbehave-{kind}.wasm", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(path).unwrap().into()
}

fn bundled(name: &str) -> Bytes {
    HOST.bundled().iter().find(|plugin| plugin.name == name).unwrap().bytes.into()
}

async fn configure(
    module: Bytes,
    params: &[(&str, &str)],
    log: Arc<Lines>,
) -> Result<Arc<dyn Plugin>, String> {
    let params = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let limits = Limits { timeout_ms: 200, memory_mib: 16 };
    HOST.load(module).await.unwrap().configure(&params, limits, Environment::new(log)).await
}

async fn plugin(module: Bytes, params: &[(&str, &str)]) -> Arc<dyn Plugin> {
    configure(module, params, Arc::default()).await.unwrap()
}

/// A batch at offset 100, whose record `n` has the key "n" and the timestamp 5000 + n. Its header
/// `region` is "eu" for an even `n` and "us" for an odd one.
struct Sample(Vec<u8>);

impl Sample {
    fn of(values: &[&str]) -> Self {
        Self::of_bytes(values)
    }

    fn of_bytes(values: &[impl AsRef<[u8]>]) -> Self {
        let header = BatchHeader { base_offset: Offset(100), ..BatchHeader::default() };
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        for (index, value) in values.iter().enumerate() {
            let region = Header { key: b"region", value: Some([b"eu", b"us"][index % 2]) };
            let (timestamp, key) = (Timestamp(5000 + index as i64), index.to_string());
            builder.push(timestamp, Some(key.as_bytes()), Some(value.as_ref()), &[region]);
        }
        Self(builder.finish())
    }

    fn batch(&self) -> Batch<'_> {
        Batch::stored(&BatchHeader::parse(&self.0).unwrap(), &self.0[BatchHeader::SIZE..])
    }
}

fn create(name: &str) -> TopicChange {
    let after = Topic {
        name: name.into(),
        partitions: 3,
        replication_factor: 1,
        configs: [("cleanup.policy".into(), "delete".into())].into(),
        defaults: [("retention.ms".into(), "9000".into())].into(),
    };
    TopicChange {
        operation: Operation::Create,
        principal: CONTEXT.principal.into(),
        client_id: CONTEXT.client_id.into(),
        before: None,
        after: Some(after),
    }
}
