//! The gRPC admin services.
