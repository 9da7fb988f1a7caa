//! A real S3 server on loopback.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, http_get, installed, wait_until};

const KEYS: [&str; 2] = ["tester", "tester-secret"];

/// MinIO, with one bucket. It keeps its port and its objects across restarts.
pub struct Bucket {
    process: Option<Process>,
    pub port: Port,
    console: Port,
    folder: TempDir,
}

impl Bucket {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::create_dir_all(folder.path().join("data/records")).unwrap();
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
        minio.envs(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"].into_iter().zip(KEYS));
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
            "remote.storage.url=s3://records/tier".into(),
            format!("remote.storage.endpoint=http://{}", self.port),
            format!("remote.storage.access.key={}", KEYS[0]),
            format!("remote.storage.secret.key={}", KEYS[1]),
        ]
    }

    /// It has a folder for each object.
    pub fn objects(&self) -> PathBuf {
        self.folder.path().join("data/records/tier")
    }
}
