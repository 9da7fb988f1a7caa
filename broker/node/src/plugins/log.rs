//! A plugin's recent log lines on this broker. They are kept only in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_plugin_api::{LogLevel, LogSink};
use tidegate_protocol::{NodeId, Timestamp};

const MAX_LINES: usize = 1000;

const MAX_LINE_BYTES: usize = 2048;

/// The message can hold text that users chose, and is not escaped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub time: Timestamp,
    pub broker: NodeId,
    pub level: LogLevel,
    /// The attachment or the view.
    pub source: String,
    pub message: String,
    /// Increases with each line on one broker, even across restarts.
    pub(super) number: u64,
}

pub(super) struct PluginLog {
    broker: NodeId,
    lines: Mutex<VecDeque<LogLine>>,
}

impl PluginLog {
    pub fn new(broker: NodeId) -> Self {
        Self { broker, lines: Mutex::default() }
    }

    pub fn after(&self, number: u64) -> Vec<LogLine> {
        self.lines.lock().iter().filter(|line| line.number > number).cloned().collect()
    }
}

/// Writes to a plugin's log on behalf of one attachment or view.
pub(super) struct LogWriter {
    pub target: Arc<PluginLog>,
    pub source: String,
}

impl LogSink for LogWriter {
    fn log(&self, level: LogLevel, message: &str) {
        let (time, message) =
            (Timestamp::now(), message[..message.floor_char_boundary(MAX_LINE_BYTES)].to_owned());
        let mut lines = self.target.lines.lock();
        let number = lines.back().map_or(time.0 as u64 * 1000, |last| last.number + 1);
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(LogLine {
            time,
            broker: self.target.broker,
            level,
            source: self.source.clone(),
            message,
            number,
        });
    }
}
