//! Write Tidegate plugins in Rust.
