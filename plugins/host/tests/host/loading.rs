//! What is refused at deploy, and the cache of compiled code.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// The filter fixture with one name swapped for another of the same length.
fn renamed(from: &str, to: &str) -> Bytes {
    let mut module = fixture(Kind::Filter).to_vec();
    for start in 0..module.len() {
        if module[start..].starts_with(from.as_bytes()) {
            module[start..][..from.len()].copy_from_slice(to.as_bytes());
        }
    }
    module.into()
}

#[tokio::test]
async fn a_file_that_is_no_plugin_is_refused_with_the_reason() {
    let cases = [
        (Bytes::new(), "not WebAssembly"),
        (Bytes::from_static(b"#!/bin/sh\n"), "not WebAssembly"),
        (fixture(Kind::Filter).slice(..5000), "damaged WebAssembly"),
        (Bytes::from_static(b"\0asm\x01\0\0\0"), "exports no plugin"),
        (Bytes::from_static(b"\0asm\x0d\0\x01\0"), "exports no plugin"),
        (renamed("@1.1.0", "@9.0.0"), "version 9.0.0 of the plugin WIT"),
        (
            renamed("tidegate:plugin/host@1.1.0", "wasi:sockets/network@0.2.0"),
            r#"imports "wasi:sockets/network@0.2.0", which is forbidden"#,
        ),
        (renamed("#apply", "#other"), "not a valid filter"),
    ];
    for (bytes, expected) in cases {
        let reason = HOST.load(bytes).await.err().expect(expected).to_string();
        assert!(reason.contains(expected), "{reason}");
    }
}

#[tokio::test]
async fn a_module_for_any_compatible_version_of_the_wit_runs() {
    for version in ["@1.0.7", "@1.3.0"] {
        let log = Arc::<Lines>::default();
        let filter = configure(renamed("@1.1.0", version), &[("act", "echo")], log.clone()).await;
        filter.unwrap().filter(CONTEXT, Sample::of(&["a"]).batch()).await.unwrap();
        assert_eq!(*log.0.lock(), ["echo"]);
    }
}

fn leb128(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn section(id: u8, content: &[u8]) -> Vec<u8> {
    [&[id], &*leb128(content.len()), content].concat()
}

fn repeated(count: usize, item: &[u8]) -> Vec<u8> {
    [leb128(count), item.repeat(count)].concat()
}

const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

#[tokio::test]
async fn a_module_that_would_cost_too_much_to_compile_or_start_is_refused() {
    let globals = [CORE_MODULE, &section(6, &repeated(15_000, &[0x7f, 0, 0x41, 0, 0x0b]))].concat();
    let component = [b"\0asm\x0d\0\x01\0", &*section(1, &globals).repeat(2)].concat();
    let with_functions = |count, body: &[u8]| {
        let code = repeated(count, &[&*leb128(body.len()), body].concat());
        let types = section(1, &[1, 0x60, 0, 0]);
        [CORE_MODULE, &types, &section(3, &repeated(count, &[0])), &section(10, &code)].concat()
    };
    let no_ops = |count| [&[0], &*vec![1; count], &[0x0b]].concat();
    let cases = [
        (component, "30000 globals"),
        (with_functions(100_001, &no_ops(0)), "100001 functions"),
        (with_functions(1, &no_ops(1 << 20)), "bytes in one function"),
        (with_functions(70, &no_ops(1 << 19)), "bytes of code"),
    ];
    for (bytes, expected) in cases {
        let reason = HOST.load(bytes.into()).await.err().expect(expected).to_string();
        assert!(reason.contains(expected), "{reason}");
    }
}

#[tokio::test]
async fn a_component_may_start_only_a_few_core_instances() {
    let mut resolve = wit_parser::Resolve::default();
    let package = resolve.push_str("plugin.wit", tidegate_sdk::files::WIT).unwrap();
    let world = resolve.select_world(&[package], Some("filter-plugin")).unwrap();
    let (mut module, encoding) =
        (fixture(Kind::Filter).to_vec(), wit_component::StringEncoding::UTF8);
    wit_component::embed_component_metadata(&mut module, &resolve, world, encoding).unwrap();
    let plugin =
        wit_component::ComponentEncoder::default().module(&module).unwrap().encode().unwrap();
    let is_module = |it: &_| matches!(it, Ok(wasmparser::Payload::ModuleSection { .. }));
    let modules = wasmparser::Parser::new(0).parse_all(&plugin).filter(is_module).count() as u8;
    let load = |instances| {
        let instantiations = section(2, &repeated(instances, &[0, modules, 0]));
        HOST.load([&*plugin, &section(1, CORE_MODULE), &instantiations].concat().into())
    };
    assert!(load(40).await.is_ok());
    let reason = load(100).await.err().unwrap().to_string();
    assert!(reason.contains("instance count too high"), "{reason}");
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn compiled_code_is_reused_and_rebuilt_when_damaged_or_stale() {
    let folder = tempfile::tempdir().unwrap();
    let restart = async || {
        let host = Host::new(Some(folder.path().into()));
        let module = host.load(bundled("round-robin")).await.unwrap();
        assert!(module.uses_position());
        let [file] = &files(folder.path())[..] else { panic!("expected one file") };
        (file.clone(), file.metadata().unwrap().modified().unwrap())
    };
    let (file, written_at) = restart().await;
    assert_eq!(restart().await, (file.clone(), written_at));

    let intact = fs::read(&file).unwrap();
    let mut damaged = intact.clone();
    damaged[intact.len() / 2] ^= 1;
    fs::write(&file, damaged).unwrap();
    restart().await;
    assert!(fs::read(&file).unwrap() == intact);

    fs::rename(&file, file.with_extension("of-another-engine")).unwrap();
    assert_eq!(restart().await.0, file);

    let digest = tidegate_plugin_api::digest(&bundled("round-robin"));
    Host::new(Some(folder.path().into())).evict(&digest).await;
    assert!(files(folder.path()).is_empty());
}
