//! A Kafka-compatible broker that runs your rules as WebAssembly plugins.

fn main() {}
