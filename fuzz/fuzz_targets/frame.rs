//! Fuzzes the decoder of every request and reply.
#![no_main]

#[path = "../../broker/protocol/tests/protocol/fuzzed/frame.rs"]
mod frame;

libfuzzer_sys::fuzz_target!(|input: &[u8]| frame::check(input));
