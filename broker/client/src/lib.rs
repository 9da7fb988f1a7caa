//! A small Kafka client for the command line, followers and tests.
