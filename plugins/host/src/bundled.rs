//! The plugins inside the binary. `scripts/build-plugins` writes their files.

use tidegate_plugin_api::{Bundled, Kind, Params};

macro_rules! bundled {
    ($name:literal, $kind:ident) => {
        Bundled {
            name: $name,
            kind: Kind::$kind,
            uses_position: false,
            rewrites: false,
            validates_values: |_| false,
            edition: include!(concat!("../modules/", $name, ".edition")),
            digest: include_str!(concat!("../modules/", $name, ".sha256")).trim_ascii(),
            bytes: include_bytes!(concat!("../modules/", $name, ".wasm")),
        }
    };
}

pub(crate) static BUNDLED: [Bundled; 12] = [
    bundled!("header-filter", Filter),
    bundled!("json-filter", Filter),
    Bundled { rewrites: true, ..bundled!("json-redact", Filter) },
    bundled!("json-schema", RecordPolicy),
    bundled!("key-hash", Partitioner),
    Bundled { rewrites: true, ..bundled!("mask", Filter) },
    bundled!("partition-by", Partitioner),
    bundled!("require", RecordPolicy),
    Bundled { uses_position: true, ..bundled!("round-robin", Partitioner) },
    bundled!("topic-rules", TopicPolicy),
    Bundled { validates_values: checks_values, ..bundled!("valid-schema", RecordPolicy) },
    bundled!("where", Filter),
];

/// Other rules rely on the answer, so any parameter that is not known here makes it no.
fn checks_values(params: &Params) -> bool {
    params.iter().all(|(name, value)| match &**name {
        "check" => value == "value" || value == "both",
        name => ["formats", "key-subjects", "value-subjects"].contains(&name),
    })
}
