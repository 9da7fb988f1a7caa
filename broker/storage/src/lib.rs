//! The segment store, on io_uring or threads.
