//! The controller's decisions and the settings, with no I/O.

mod balance;
mod leadership;
mod matching;
mod partitioners;
mod schemas;
mod settings;
mod source_ids;
