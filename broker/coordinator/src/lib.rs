//! Consumer groups and transactions, as state machines.
