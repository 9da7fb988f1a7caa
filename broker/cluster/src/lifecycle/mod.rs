//! A broker's run, as the controller sees it: the broker joins, sends heartbeats, and leaves.
//! Meanwhile it looks out for the end of the others.

mod join;
mod lookout;
mod session;

pub(crate) use join::Joiner;
pub(crate) use lookout::Lookout;
pub(crate) use session::Session;
