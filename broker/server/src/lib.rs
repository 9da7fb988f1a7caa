//! The Kafka listener: framing, TLS, SASL and one thin file per API.
