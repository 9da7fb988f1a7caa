//! The load generator and the side-by-side run with Apache Kafka.
