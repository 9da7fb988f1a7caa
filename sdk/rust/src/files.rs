//! This crate's own files, for the broker and for `tidegate plugin new`.

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../", $path)))),*] };
}

/// The contract that every plugin is checked against.
pub const WIT: &str = include_str!("../wit/plugin.wit");

/// Paths and contents that make up a copy of this crate.
pub const CRATE: &[(&str, &str)] = embed![
    "Cargo.toml",
    "src/abi.rs",
    "src/calls.rs",
    "src/export.rs",
    "src/fields/avro/integer.rs",
    "src/fields/avro/mod.rs",
    "src/fields/avro/outline.rs",
    "src/fields/avro/plain.rs",
    "src/fields/avro/read.rs",
    "src/fields/avro/schema.rs",
    "src/fields/avro/write.rs",
    "src/fields/chunk.rs",
    "src/fields/decimal.rs",
    "src/fields/enum_type.rs",
    "src/fields/error.rs",
    "src/fields/integer_field.rs",
    "src/fields/json/lookup.rs",
    "src/fields/json/mod.rs",
    "src/fields/json/read.rs",
    "src/fields/json/scan.rs",
    "src/fields/json/skeletons.rs",
    "src/fields/json/survey.rs",
    "src/fields/json/types.rs",
    "src/fields/json/write.rs",
    "src/fields/json_schema/compile.rs",
    "src/fields/json_schema/documents.rs",
    "src/fields/json_schema/format.rs",
    "src/fields/json_schema/guide.rs",
    "src/fields/json_schema/mod.rs",
    "src/fields/json_schema/node.rs",
    "src/fields/json_schema/one_pass.rs",
    "src/fields/json_schema/outline.rs",
    "src/fields/json_schema/pattern.rs",
    "src/fields/json_schema/validate.rs",
    "src/fields/limits.rs",
    "src/fields/lineage.rs",
    "src/fields/mod.rs",
    "src/fields/name_hints.rs",
    "src/fields/path.rs",
    "src/fields/payload.rs",
    "src/fields/protobuf/mod.rs",
    "src/fields/protobuf/outline.rs",
    "src/fields/protobuf/plain.rs",
    "src/fields/protobuf/read.rs",
    "src/fields/protobuf/schema.rs",
    "src/fields/protobuf/wire.rs",
    "src/fields/protobuf/write.rs",
    "src/fields/record_type.rs",
    "src/fields/registry.rs",
    "src/fields/renames.rs",
    "src/fields/schema.rs",
    "src/fields/selection.rs",
    "src/fields/shape.rs",
    "src/fields/source.rs",
    "src/fields/uuid.rs",
    "src/fields/value.rs",
    "src/fields/walk.rs",
    "src/files.rs",
    "src/identity.rs",
    "src/lib.rs",
    "src/log.rs",
    "src/params.rs",
    "src/record.rs",
    "src/secrets.rs",
    "src/topic.rs",
    "src/value.rs",
    "wit/plugin.wit",
];

/// Paths and contents of a new project, which expects [`CRATE`] in its `sdk` folder.
/// `kind` is spelled as on the command line.
pub fn project(name: &str, kind: &str) -> Option<Vec<(&'static str, String)>> {
    macro_rules! template {
        ($($kind:literal),*) => {
            match kind {
                $($kind => (
                    include_str!(concat!("../templates/", $kind, ".rs")),
                    include_str!(concat!("../templates/", $kind, ".jsonl")),
                ),)*
                _ => return None,
            }
        };
    }
    let (source, sample) = template!("filter", "partitioner", "record-policy", "topic-policy");
    Some(vec![
        ("Cargo.toml", include_str!("../templates/Cargo.toml.tmpl").replace("{{name}}", name)),
        (".cargo/config.toml", include_str!("../templates/config.toml.tmpl").into()),
        (".gitignore", "/target\n/plugin.wasm\n".into()),
        ("sample.jsonl", sample.into()),
        ("src/lib.rs", source.into()),
    ])
}

#[test]
fn a_copy_of_the_crate_has_every_source_file() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut unvisited = vec![root.join("src")];
    while let Some(path) = unvisited.pop() {
        match path.read_dir() {
            Ok(entries) => unvisited.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => assert!(CRATE.iter().any(|(name, _)| root.join(name) == path), "{path:?}"),
        }
    }
}
