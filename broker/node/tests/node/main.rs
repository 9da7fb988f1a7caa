//! Tests of a whole node, on a fake disk and a paused clock.

mod broker;
mod coordinators;
mod failed_syncs;
mod flushing;
