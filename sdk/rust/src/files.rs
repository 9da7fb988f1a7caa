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
    "src/export.rs",
    "src/files.rs",
    "src/lib.rs",
    "src/log.rs",
    "src/params.rs",
    "src/record.rs",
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
        (".gitignore", "/target\n/plugin.wasm\n".into()),
        ("sample.jsonl", sample.into()),
        ("src/lib.rs", source.into()),
    ])
}
