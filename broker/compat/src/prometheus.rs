//! A real Prometheus, which scrapes brokers and evaluates alert rules.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Broker, Port, Process, http_get, installed, wait_until};

const INTERVAL: &str = "200ms";

pub struct Prometheus {
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Prometheus {
    /// Returns once every rule has been evaluated on a scrape of every broker.
    pub fn start(brokers: &[Broker], rules: &str) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let targets: Vec<_> = brokers.iter().map(|broker| broker.metrics.to_string()).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": INTERVAL},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "tidegate", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.yaml"), config.to_string()).unwrap();
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        let mut command = Command::new(installed("prometheus").join("prometheus"));
        command.current_dir(folder.path()).arg(format!("--web.listen-address={port}"));
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--scrape.discovery-reload-interval={INTERVAL}"));
        let mut prometheus = Self { process: Process::spawn(&mut command), port, _folder: folder };

        wait_until("Prometheus to scrape every broker", || {
            assert_eq!(prometheus.process.exit_status(), None, "Prometheus has ended");
            let up = prometheus.get("query?query=sum(up)")["result"][0]["value"][1].clone();
            up.as_str().and_then(|count| count.parse().ok()) == Some(brokers.len())
        });
        // The first may have begun before the last scrape.
        for _ in 0..2 {
            let evaluated = || prometheus.get("rules")["groups"][0]["lastEvaluation"].clone();
            let before = evaluated();
            wait_until("the rules to be evaluated", || evaluated() != before);
        }
        prometheus
    }

    /// `inactive`, `pending` or `firing`.
    #[track_caller]
    pub fn state_of(&self, alert: &str) -> String {
        let groups = self.get("rules")["groups"].take();
        let mut rules =
            groups.as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap());
        let rule = rules.find(|rule| rule["name"] == alert).expect("the rule exists");
        assert_ne!(rule["health"], "err", "{rule}");
        rule["state"].as_str().unwrap().into()
    }

    /// Null if Prometheus does not answer.
    fn get(&self, path: &str) -> Value {
        let body = http_get(&self.port, &format!("/api/v1/{path}"));
        body.map_or(Value::Null, |body| {
            serde_json::from_str::<Value>(&body).unwrap()["data"].take()
        })
    }
}
