//! Prints results as tables or JSON, with users' text made harmless to terminals.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// Escapes control characters, and the characters that change the direction of text.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// Writes to stdout. If the reader has closed the pipe, as `head` does, the command still finishes
/// its work and exits with the right status.
pub fn write(bytes: &[u8]) {
    write_unless_closed(bytes);
}

/// Writes to stdout for a command that only prints, and may never end. The process exits quietly
/// when the reader closes the pipe.
pub fn stream(bytes: &[u8]) {
    if !write_unless_closed(bytes) {
        std::process::exit(0);
    }
}

fn write_unless_closed(bytes: &[u8]) -> bool {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        Err(error) => {
            eprintln!("error: cannot write the output: {error}");
            std::process::exit(1);
        }
    }
}

/// Prints one line of text.
pub fn line(text: &str) {
    write(format!("{}\n", escape(text)).as_bytes());
}

/// Prints one line on stderr.
pub fn warn(text: &str) {
    eprintln!("warning: {}", escape(text));
}

/// Such as "1 record" or "2 records".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("results have only string keys")
}

/// One line of JSON. Unlike serde's, it also escapes DEL and the C1 controls.
pub fn json_line(value: &impl Serialize) -> String {
    let spell = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    let json = to_value(value).to_string();
    let safe =
        if json.contains(char::is_control) { json.chars().map(spell).collect() } else { json };
    safe + "\n"
}

impl Output {
    /// Prints `value` as JSON, or lets `for_people` print it.
    pub fn print(self, value: &impl Serialize, for_people: impl FnOnce(&Value)) {
        match self {
            Self::Json => write(json_line(value).as_bytes()),
            Self::Table => for_people(&to_value(value)),
        }
    }

    /// Reports a change that was made.
    pub fn done(self, value: &impl Serialize, sentence: &str) {
        self.print(value, |_| line(sentence));
    }

    /// Prints one item of a stream, whose columns cannot be aligned ahead of time.
    pub fn row(self, item: &impl Serialize, columns: &str) {
        let text = match self {
            Self::Json => json_line(item),
            Self::Table => {
                let item = to_value(item);
                let cells: Vec<_> = columns.split(' ').map(|path| cell(&item, path)).collect();
                cells.join(" ") + "\n"
            }
        };
        stream(text.as_bytes());
    }

    pub fn list(self, rows: &impl Serialize, columns: &str) {
        self.print(rows, |rows| table(rows, columns));
    }
}

/// Prints an array of objects. `columns` are space-separated paths such as `stats/calls`.
pub fn table(rows: &Value, columns: &str) {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(columns.split(' ').map(|path| title(path).to_uppercase()));
    for row in rows.as_array().into_iter().flatten() {
        table.add_row(columns.split(' ').map(|path| cell(row, path)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    write(format!("{}\n", table.trim_fmt()).as_bytes());
}

/// Prints a table under a heading, unless it has no rows.
pub fn section(heading: &str, rows: &Value, columns: &str) {
    if rows.as_array().is_some_and(|rows| !rows.is_empty()) {
        write(format!("\n{heading}:\n").as_bytes());
        table(rows, columns);
    }
}

/// Prints some fields of an object, one to a line.
pub fn fields(object: &Value, paths: &str) {
    let width = paths.split(' ').map(|path| title(path).len() + 1).max().unwrap_or(0);
    for path in paths.split(' ') {
        line(&format!("{:width$} {}", title(path) + ":", cell(object, path)));
    }
}

fn title(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.trim_end_matches("_unix_ms").replace('_', " ")
}

pub fn cell(object: &Value, path: &str) -> String {
    match object.pointer(&format!("/{path}")).unwrap_or(&Value::Null) {
        Value::Number(ms) if path.ends_with("_unix_ms") => {
            ms.as_i64().filter(|ms| *ms > 0).map_or("-".into(), format_time)
        }
        value => Some(text(value)).filter(|text| !text.is_empty()).unwrap_or("-".into()),
    }
}

fn format_time(unix_ms: i64) -> String {
    let time = DateTime::from_timestamp_millis(unix_ms);
    time.map_or_else(
        || unix_ms.to_string(),
        |time| time.to_rfc3339_opts(SecondsFormat::Millis, true),
    )
}

fn text(value: &Value) -> String {
    /// A pair is cut to this length, because a parameter may be a whole schema. The JSON output is
    /// not cut.
    const MAX_PAIR_CHARS: usize = 60;
    let pair = |(name, value): (&String, &Value)| {
        let whole = format!("{}={}", escape(name), text(value));
        match whole.char_indices().nth(MAX_PAIR_CHARS) {
            Some((end, _)) => format!("{}…", &whole[..end]),
            None => whole,
        }
    };
    match value {
        Value::Null => String::new(),
        Value::String(string) => escape(string).into_owned(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Object(pairs) => pairs.iter().map(pair).collect::<Vec<_>>().join(" "),
        scalar => scalar.to_string(),
    }
}

/// Shows a spinner while `work` runs.
pub async fn spin<T>(message: &str, work: impl Future<Output = T>) -> T {
    let _spinner = indicator(message, 0, "{spinner} {msg} {elapsed}");
    work.await
}

/// Shows a bar until it is dropped.
pub fn progress(message: &str, steps: u64) -> ProgressBar {
    indicator(message, steps, "{msg} [{bar:30}] {pos}/{len} {elapsed}")
}

/// A progress indicator. It draws on stderr, and only if that is a terminal.
fn indicator(message: &str, steps: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    let bar = ProgressBar::new(steps).with_style(style.progress_chars("=> "));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_message(escape(message).into_owned())
}

#[test]
fn no_format_lets_a_control_character_through() {
    let hostile = "a\x1b[2J\n\u{9b}\u{7f}é";
    assert_eq!(escape(hostile), r"a\u{1b}[2J\n\u{9b}\u{7f}é");
    let json = json_line(&hostile);
    assert!(!json.trim_end().contains(char::is_control));
    assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    let row = serde_json::json!({"params": {hostile: [hostile]}});
    assert!(!cell(&row, "params").contains(char::is_control));
}
