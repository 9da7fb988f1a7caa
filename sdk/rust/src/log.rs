//! Lines for `tidegate plugin logs`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Adds a line to `tidegate plugin logs`, or prints it under `cargo test`.
///
/// ```
/// let tenant = "acme";
/// tidegate_sdk::log!("first record of {tenant}");
/// tidegate_sdk::log!(Warn, "{tenant} has no partition");
/// ```
#[macro_export]
macro_rules! log {
    ($level:ident, $($format:tt)+) => {
        $crate::write_log($crate::Level::$level, &format!($($format)+))
    };
    ($($format:tt)+) => { $crate::log!(Info, $($format)+) };
}

/// The function behind [`log!`].
pub fn write_log(level: Level, message: &str) {
    #[cfg(target_arch = "wasm32")]
    host::log(level as u32, message.as_ptr(), message.len());
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{level:?}: {message}");
}

/// Without this, the broker would know of a panic only that the plugin trapped.
pub(crate) fn report_panics() {
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.to_string().replacen('\n', " ", 1);
        host::abort(message.as_ptr(), message.len());
    }));
}

#[cfg(target_arch = "wasm32")]
mod host {
    // The host only reads the range that it is given, and checks its bounds.
    #[link(wasm_import_module = "tidegate:plugin/host@1.1.0")]
    unsafe extern "C" {
        pub safe fn log(level: u32, message: *const u8, length: usize);
        pub safe fn abort(message: *const u8, length: usize);
    }
}
