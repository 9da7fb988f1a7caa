//! The programs in `benches/rules`, which time themselves.

use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tidegate_compat::{Broker, installed};

use super::orders::Orders;

/// What a program reports of a round.
pub struct Timed {
    pub records: usize,
    pub seconds: f64,
}

impl Timed {
    pub fn nanoseconds_each(&self) -> f64 {
        self.seconds * 1e9 / self.records as f64
    }

    pub fn thousands_per_second(&self) -> f64 {
        self.records as f64 / 1000.0 / self.seconds
    }
}

impl FromStr for Timed {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let (records, seconds) =
            line.trim().split_once(' ').with_context(|| format!("unreadable figures: {line}"))?;
        Ok(Self { records: records.parse()?, seconds: seconds.parse()? })
    }
}

/// The Go program, with the arguments that all its tasks take.
pub fn go(task: &str, broker: &Broker, orders: &Orders, length: Duration) -> Command {
    let mut command = Command::new(installed("go-rules"));
    command.args([task, orders.format.name, &format!("http://{}/registry", broker.admin)]);
    command.arg(length.as_millis().max(1).to_string());
    command
}
