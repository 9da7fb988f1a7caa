//! Bounds the text that comes out of a plugin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidegate_plugin_api::{LogLevel, LogSink};

const MAX_TEXT_BYTES: usize = 1024;
const LINES_PER_SECOND: u32 = 100;

/// Cuts a log line, reason or panic message to its limit.
pub(crate) fn shorten(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES)) {
        (all, "") => all.into(),
        (start, _) => format!("{start}…"),
    }
}

/// Shared by all instances of one configured plugin.
pub(crate) struct LimitedLog {
    sink: Arc<dyn LogSink>,
    window: Mutex<Window>,
}

/// The current second of the rate limit.
struct Window {
    began_at: Instant,
    /// Includes the lines that were dropped.
    lines: u32,
}

impl LimitedLog {
    pub fn new(sink: Arc<dyn LogSink>) -> Self {
        Self { sink, window: Mutex::new(Window { began_at: Instant::now(), lines: 0 }) }
    }

    /// `read` is only called for a line that is kept.
    pub fn write(&self, level: LogLevel, read: impl FnOnce() -> String) {
        let earlier_lines = {
            let mut window = self.window.lock();
            if window.began_at.elapsed() >= Duration::from_secs(1) {
                *window = Window { began_at: Instant::now(), lines: 0 };
            }
            window.lines = window.lines.saturating_add(1);
            window.lines - 1
        };
        if earlier_lines < LINES_PER_SECOND {
            self.sink.log(level, &read());
        } else if earlier_lines == LINES_PER_SECOND {
            let notice =
                format!("more than {LINES_PER_SECOND} lines a second: the rest are dropped");
            self.sink.log(LogLevel::Warn, &notice);
        }
    }
}
