//! Generates the crate from the `.proto` files, with no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use protox::prost_reflect::Kind;

const FOLDER: &str = "tidegate/admin/v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut files = fs::read_dir(FOLDER)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).open_files(files)?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;

    // The command line prints these messages as JSON, with enums by name and oneofs flattened.
    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .message_attribute(".", "#[derive(serde::Serialize)]")
        .enum_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]");
    // A path without a leading dot is matched as a suffix, so the attribute does not also apply to
    // the items inside it.
    let pool = compiler.descriptor_pool();
    for it in pool.all_enums() {
        builder = builder.enum_attribute(it.full_name(), r#"#[serde(rename_all = "kebab-case")]"#);
    }
    for message in pool.all_messages() {
        for oneof in message.oneofs().filter(|oneof| !oneof.is_synthetic()) {
            builder = builder
                .enum_attribute(oneof.full_name(), r#"#[serde(rename_all = "snake_case")]"#)
                .field_attribute(oneof.full_name(), "#[serde(flatten)]");
        }
        for field in message.fields() {
            if let Kind::Enum(it) = field.kind() {
                let by_name =
                    format!(r#"#[serde(serialize_with = "crate::by_name::<{}, _>")]"#, it.name());
                builder = builder.field_attribute(field.full_name(), by_name);
            }
        }
    }
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
