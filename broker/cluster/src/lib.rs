//! Replicated partitions and the metadata quorum.
