//! Fuzzes the readers of record batches, through every codec.
#![no_main]

#[path = "../../broker/protocol/tests/protocol/fuzzed/batch.rs"]
mod batch;

libfuzzer_sys::fuzz_target!(|input: &[u8]| batch::check(input));
