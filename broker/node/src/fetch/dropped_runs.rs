//! For a view that sends no control batches, how far a reader's dropped run is known to go. Its
//! next fetch starts there, or a run longer than one scan would stall it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_protocol::Offset;

use crate::Caller;

const MAX_RUNS: usize = 10_000;

#[derive(Default)]
pub(crate) struct DroppedRuns(Mutex<HashMap<RunStart, Offset>>);

/// Where a reader stands. A filter may judge by the principal and the client id.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct RunStart {
    principal: Arc<str>,
    client_id: Arc<str>,
    partition: i32,
    offset: Offset,
}

impl RunStart {
    pub fn new(caller: &Caller, partition: i32, offset: Offset) -> Self {
        let (principal, client_id) = (caller.principal.clone(), caller.client_id.clone());
        Self { principal, client_id, partition, offset }
    }
}

impl DroppedRuns {
    pub(super) fn take_end(&self, start: &RunStart) -> Option<Offset> {
        self.0.lock().remove(start)
    }

    pub(super) fn remember(&self, start: RunStart, end: Offset) {
        let mut runs = self.0.lock();
        if runs.len() >= MAX_RUNS {
            runs.retain(|_, _| fastrand::bool());
        }
        runs.insert(start, end);
    }
}
