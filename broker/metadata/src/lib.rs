//! Cluster metadata: records, their image, and the controller's decisions. Nothing here does I/O.
//!
//! A [`Command`] and the current [`Image`] give a [`Change`]. The quorum replicates the change,
//! and every broker replays it. There is no other way to alter an image.

pub mod balance;
mod command;
pub mod config;
pub mod controller;
mod features;
mod image;
mod mirror_command;
mod model;
mod record;
mod registry_command;
mod remote_command;

pub use command::{
    Command, ElectedReplica, FolderReport, Intent, IsrChange, NewTopic, ReplicaFailure, Reply,
    TopicEdit, UserEdit,
};
pub use features::{Feature, FeatureLevel};
pub use image::Image;
pub use mirror_command::MirrorCommand;
pub use model::*;
pub use record::{Change, Record};
pub use registry_command::{Deletion, ImportedAs, RegistryCommand, SettingsEdit, UncopiedVersions};
pub use remote_command::RemoteCommand;
