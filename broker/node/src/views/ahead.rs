//! Filters a reader's next reply in the background. Otherwise the broker and a client that fetches
//! only once it has dealt with its last reply would wait for each other in turn.

use std::sync::Arc;

use tidegate_cluster::{Partition, ReadSpec};
use tidegate_metadata::Image;
use tidegate_protocol::Offset;

use super::read::{ScanTime, ViewRead, ViewScanner};
use crate::caller::Caller;

/// What the reader of a view with a backlog will ask of one partition next.
pub(crate) struct NextRead {
    pub name: Arc<str>,
    pub partition: Arc<Partition>,
    pub spec: ReadSpec,
    pub end: Offset,
}

impl ViewScanner {
    /// Like a fetch, it filters one partition at a time, so it takes no more from other readers.
    pub fn filter_ahead(
        self: &Arc<Self>,
        image: Arc<Image>,
        caller: Caller,
        reads: Vec<NextRead>,
        time: ScanTime,
    ) {
        let scanner = self.clone();
        self.tasks.spawn(async move {
            let (active, reader) = (scanner.plugins.active(&image), (&caller).into());
            let mut scans = Vec::new();
            for NextRead { name, partition, spec, end } in &reads {
                let read = ViewRead {
                    caller: &caller,
                    reader: &reader,
                    version: 0,
                    wants_skip_markers: false,
                    name,
                    partition,
                    spec: *spec,
                    end: *end,
                    time: &time,
                };
                let scan = scanner.open(&active, &image, &read).await.ok();
                scans
                    .extend(scan.and_then(|it| scanner.reserve(it)).map(|it| (it, partition, end)));
            }
            for (mut scan, partition, end) in scans {
                // The reader's own scan will meet the same failure, and report it.
                let _ = scanner.scan(&mut scan, partition, *end).await;
            }
        });
    }
}
