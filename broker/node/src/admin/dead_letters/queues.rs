//! Replays the dead letters of share groups. Nothing is written to the topic: the group's leader
//! delivers the original record again.

use tidegate_protocol::ApiError;

use super::page::{Letter, Page, Source};
use super::{DeadLetterAdmin, ReplayCounts};
use crate::share::Redeliver;

impl DeadLetterAdmin {
    pub(super) async fn redeliver(
        &self,
        page: &Page,
        source: &Source,
        mut letters: Vec<Letter<'_>>,
        counts: &mut ReplayCounts,
    ) -> Result<(), ApiError> {
        // The sort is stable, so each partition's letters stay in order.
        letters.sort_by_key(|letter| (letter.annotation.rule, letter.home));
        for same in
            letters.chunk_by(|a, b| (a.annotation.rule, a.home) == (b.annotation.rule, b.home))
        {
            let (group, home) =
                (same[0].annotation.share_group().unwrap_or_default(), same[0].home);
            let call = Redeliver {
                id: source.share_partition(group, home.index),
                source: page.source_id,
                letters: same
                    .iter()
                    .map(|letter| (letter.place, letter.annotation.offset))
                    .collect(),
            };
            let ((accepted, expired), _) =
                self.leaders.call(home, &call, None).await.map_err(|error| {
                    error.code.because(format!(
                        "cannot deliver records to group {group:?} again: {error}"
                    ))
                })?;
            counts.accepted += accepted;
            counts.without_value += expired;
        }
        Ok(())
    }
}
