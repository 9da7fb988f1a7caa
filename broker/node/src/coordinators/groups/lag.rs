//! How far groups are behind. Nothing here checks ACLs.

use std::sync::Arc;

use futures_util::future::join_all;
use tidegate_protocol::{Offset, Timestamp, TopicPartition};

use super::calls::SharePosition;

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
    /// For a share group that has a lag, the age of the oldest record that it is not done with.
    pub oldest_age_ms: Option<i64>,
}

impl GroupOffset {
    pub(crate) fn new(
        partition: TopicPartition,
        offset: Option<Offset>,
        end_offset: Option<Offset>,
    ) -> Self {
        Self { partition, offset, end_offset, lag: None, oldest_age_ms: None }
    }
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

    /// Each offset is a start offset, and its lag leaves out the records that are done with.
    pub async fn share_backlogs(
        &self,
        positions: &[SharePosition],
        reader: Option<Reader>,
    ) -> Vec<GroupOffset> {
        let partitions: Vec<_> = positions.iter().map(|it| it.partition.clone()).collect();
        let ends = self.finder.find(&partitions, LATEST_TIME).await;
        let undelivered = positions.iter().zip(ends).map(|(position, end)| {
            let (partition, next) = (position.partition.clone(), Some(position.next_offset));
            GroupOffset::new(partition, next, end.ok().flatten())
        });
        let undelivered = self.with_lag(undelivered.collect(), reader).await;
        let backlogs = positions.iter().zip(undelivered).map(async |(position, mut backlog)| {
            backlog.offset = Some(position.start_offset);
            backlog.lag = backlog.lag.map(|lag| lag + position.unfinished);
            if backlog.lag > Some(0) {
                let time = self.finder.time_at(&position.partition, position.start_offset).await;
                let time = time.filter(|time| time.is_set());
                backlog.oldest_age_ms = time.map(|time| Timestamp::now().ms_since(time).max(0));
            }
            backlog
        });
        join_all(backlogs).await
    }

    /// Returns the backlogs of the share groups that this broker coordinates, for the metrics.
    pub async fn local_share_backlogs(&self) -> Vec<(String, GroupOffset)> {
        let groups = self.groups.share_groups().into_iter().map(async |group| {
            let backlogs = self.share_backlogs(&group.share_positions, group.reader).await;
            backlogs.into_iter().map(move |backlog| (group.summary.name.clone(), backlog))
        });
        join_all(groups).await.into_iter().flatten().collect()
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
