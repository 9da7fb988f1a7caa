//! How far groups are behind. Nothing here checks ACLs.

use std::sync::Arc;

use tidegate_protocol::{Offset, TopicPartition};

use super::local::LocalGroups;
use crate::offsets::{LATEST_TIME, OffsetFinder};
use crate::plugins::Reader;
use crate::views::{Backlog, ViewLag};

#[derive(Clone, Debug)]
pub struct GroupOffset {
    pub partition: TopicPartition,
    /// `None` for a partition that is assigned, but has no commit yet.
    pub offset: Option<Offset>,
    /// `None` while the partition is unavailable.
    pub end_offset: Option<Offset>,
    /// On a view, it counts only the records that the group would get.
    pub lag: Option<i64>,
}

pub(crate) struct GroupLag {
    groups: Arc<LocalGroups>,
    finder: Arc<OffsetFinder>,
    view_lag: Arc<ViewLag>,
}

impl GroupLag {
    pub fn new(
        groups: &Arc<LocalGroups>,
        finder: &Arc<OffsetFinder>,
        view_lag: &Arc<ViewLag>,
    ) -> Arc<Self> {
        Arc::new(Self {
            groups: groups.clone(),
            finder: finder.clone(),
            view_lag: view_lag.clone(),
        })
    }

    pub async fn with_lag(
        &self,
        mut offsets: Vec<GroupOffset>,
        reader: Option<Reader>,
    ) -> Vec<GroupOffset> {
        let known = offsets.iter_mut().filter_map(|it| {
            let (partition, reader) = (it.partition.clone(), reader.clone());
            Some((
                &mut it.lag,
                Backlog { partition, committed: it.offset?, end: it.end_offset?, reader },
            ))
        });
        let (places, backlogs): (Vec<_>, Vec<_>) = known.unzip();
        for (place, lag) in places.into_iter().zip(self.view_lag.lags(backlogs).await) {
            *place = Some(lag);
        }
        offsets
    }

    /// Returns the lag of each partition of each group that this broker coordinates, for the
    /// metrics.
    pub async fn local_lags(&self) -> Vec<((String, TopicPartition), i64)> {
        let committed = self.groups.committed_offsets();
        let partitions: Vec<_> =
            committed.iter().map(|(_, partition, _)| partition.clone()).collect();
        let ends = self.finder.find(&partitions, LATEST_TIME).await;
        let known =
            committed.into_iter().zip(ends).filter_map(|((group, partition, committed), end)| {
                let (end, reader) = (end.ok()??, self.groups.readers().get(&group));
                Some(((group, partition.clone()), Backlog { partition, committed, end, reader }))
            });
        let (places, backlogs): (Vec<_>, Vec<_>) = known.unzip();
        places.into_iter().zip(self.view_lag.lags(backlogs).await).collect()
    }
}
