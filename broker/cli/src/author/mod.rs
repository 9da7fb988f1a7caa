//! The commands for writing a plugin. They need no broker.

mod expect;
pub mod project;
pub mod trial;
mod verdicts;

/// What `plugin build` leaves in a project.
pub const MODULE_FILE: &str = "plugin.wasm";

/// Reads a module from a file, or from a project's folder.
pub fn read_module(path: &std::path::Path) -> anyhow::Result<Vec<u8>> {
    if !path.is_dir() {
        return crate::input::read_bytes(path);
    }
    let file = path.join(MODULE_FILE);
    anyhow::ensure!(file.exists(), "there is no {}; run `tidegate plugin build`", file.display());
    crate::input::read_bytes(&file)
}
