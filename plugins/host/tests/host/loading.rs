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
        (renamed("@1.0.0", "@9.0.0"), "version 9.0.0 of the plugin WIT"),
        (
            renamed("tidegate:plugin/host@1.0.0", "wasi:sockets/network@0.2.0"),
            r#"imports "wasi:sockets/network@0.2.0", which is forbidden"#,
        ),
        (renamed("#apply", "#other"), "not a valid filter"),
    ];
    for (bytes, expected) in cases {
        let reason = HOST.load(bytes).await.err().expect(expected).to_string();
        assert!(reason.contains(expected), "{reason}");
    }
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
