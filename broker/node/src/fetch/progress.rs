//! Remembers how far a view has been scanned from a reader's offset. The next scan starts there, or
//! a dropped run that is longer than one scan would never be passed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_protocol::Offset;

use crate::Caller;

const MAX_SCANS: usize = 10_000;

/// All that a filter can know of who is reading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub principal: Arc<str>,
    pub client_id: Arc<str>,
}

impl From<&Caller> for Reader {
    fn from(caller: &Caller) -> Self {
        Self { principal: caller.principal.clone(), client_id: caller.client_id.clone() }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ScanStart {
    pub reader: Reader,
    pub partition: i32,
    pub offset: Offset,
}

pub(crate) struct ScanProgress<T>(Mutex<HashMap<ScanStart, T>>);

impl<T> Default for ScanProgress<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ScanProgress<T> {
    pub(super) fn take(&self, start: &ScanStart) -> Option<T> {
        self.0.lock().remove(start)
    }

    pub(super) fn remember(&self, start: ScanStart, progress: T) {
        let mut scans = self.0.lock();
        if scans.len() >= MAX_SCANS {
            scans.retain(|_, _| fastrand::bool());
        }
        scans.insert(start, progress);
    }
}
