//! A broker's run, as the controller sees it: the broker joins, sends heartbeats, and leaves.

mod join;
mod session;

pub(crate) use join::Joiner;
pub(crate) use session::Session;
