//! Runs a view's filters over the log, for a fetch and for a group's lag.

mod ahead;
mod filter;
mod lag;
mod prepared;
mod read;
mod reply_memory;
mod scan;
mod shared;

pub(crate) use self::ahead::NextRead;
pub(crate) use self::filter::records_from;
pub(crate) use self::lag::{Backlog, ViewLag};
pub(crate) use self::read::{ScanTime, ViewRead, ViewScanner, has_expired};
pub(crate) use self::scan::{adjoins, unreadable};
