//! Reads `OTEL_*` variables as the OpenTelemetry specification asks: letter case does not matter in
//! a choice, and a value that is not understood is ignored with a warning.

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The exporter's variable for traces, or else the one for all signals.
pub fn otlp_variable(name: &str) -> Option<String> {
    otlp_names(name).iter().find_map(|name| variable(name))
}

fn otlp_names(name: &str) -> [String; 2] {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")]
}

/// Parses variables, and keeps the warnings until the log is set up.
#[derive(Default)]
pub struct Parser {
    pub warnings: Vec<String>,
}

impl Parser {
    /// `parse` gets the value in lower case. `expected` completes "it must be".
    pub fn get<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let value = variable(name)?;
        let parsed = parse(&value.to_ascii_lowercase());
        if parsed.is_none() {
            self.warnings.push(format!("ignoring {name}={value:?}: it must be {expected}"));
        }
        parsed
    }

    /// Like [`Self::get`], for the variables that [`otlp_variable`] reads.
    pub fn get_otlp<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        otlp_names(name).iter().find_map(|name| self.get(name, expected, &parse))
    }
}
