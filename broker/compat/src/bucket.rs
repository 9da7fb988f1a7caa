//! A real S3 server on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, http_get, installed, wait_until};

/// MinIO, with one bucket. It keeps its port and its objects across restarts.
pub struct Bucket {
    process: Option<Process>,
    pub port: Port,
    console: Port,
    folder: TempDir,
}

impl Bucket {
    pub const NAME: &str = "records";
    /// The access key and the secret key.
    pub const KEYS: [&str; 2] = ["tester", "tester-secret"];

    pub fn start() -> Self {
        Self::start_in(&std::env::temp_dir())
    }

    pub fn start_in(parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).unwrap();
        std::fs::create_dir_all(folder.path().join("data").join(Self::NAME)).unwrap();
        let mut bucket =
            Self { process: None, port: Port::reserve(), console: Port::reserve(), folder };
        bucket.restart();
        bucket
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut minio = Command::new(installed("minio"));
        minio.args([
            "server",
            "data",
            "--quiet",
            "--address",
            &self.port.to_string(),
            "--console-address",
            &self.console.to_string(),
        ]);
        minio.envs(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"].into_iter().zip(Self::KEYS));
        // It must call nobody, not even to look for a newer release.
        minio
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .env("HOME", self.folder.path());
        self.process = Some(Process::spawn(minio.current_dir(self.folder.path())));
        wait_until("MinIO to serve", || http_get(&self.port, "/minio/health/cluster").is_some());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("MinIO is running")
    }

    /// With static keys, so that a broker asks no metadata address for any.
    pub fn settings(&self) -> [String; 4] {
        [
            format!("remote.storage.url=s3://{}/tier", Self::NAME),
            format!("remote.storage.endpoint=http://{}", self.port),
            format!("remote.storage.access.key={}", Self::KEYS[0]),
            format!("remote.storage.secret.key={}", Self::KEYS[1]),
        ]
    }

    /// It has a folder for each object.
    pub fn objects(&self) -> PathBuf {
        self.folder.path().join(format!("data/{}/tier", Self::NAME))
    }
}
