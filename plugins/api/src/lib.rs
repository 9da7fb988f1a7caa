//! The broker's view of a plugin: traits and verdicts.
