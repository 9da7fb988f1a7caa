//! Runs plugins in wasmtime, and carries the bundled ones.
