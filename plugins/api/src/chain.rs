//! Runs a view's filters, in order, over one batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Batch, Context, Failure, Plugin, Verdict, rewrite};

/// What a chain does when a filter fails. Letting the records through would leak them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFilterError {
    Fail,
    /// Retries the batch record by record, and drops those that fail. An open breaker still fails.
    Drop,
}

/// The records that came through every filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Survivors {
    /// The batch is unchanged, and can go out as it is stored.
    All,
    None,
    /// In the batch's own encoding, with their offset and timestamp deltas unchanged.
    Some {
        records: Vec<u8>,
        count: u32,
    },
}

/// The failure that stopped a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainFailure {
    /// The filter's index in the chain.
    pub step: usize,
    pub failure: Failure,
}

/// One call to one filter, for the caller's counters.
#[derive(Clone, Copy, Debug)]
pub struct FilterCall<'a> {
    /// The filter's index in the chain.
    pub step: usize,
    pub records: u32,
    /// With a `failure`, the records that [`OnFilterError::Drop`] gave up on.
    pub dropped: u32,
    pub elapsed: Duration,
    pub failure: Option<&'a Failure>,
}

/// Gives each filter what the one before it left, and reports every call to `observe`.
pub async fn run_chain(
    filters: &[Arc<dyn Plugin>],
    context: Context<'_>,
    batch: Batch<'_>,
    on_error: OnFilterError,
    observe: &mut (dyn FnMut(FilterCall<'_>) + Send),
) -> Result<Survivors, ChainFailure> {
    let mut survivors = Survivors::All;
    for (step, filter) in filters.iter().enumerate() {
        let input = match &survivors {
            Survivors::All => batch,
            Survivors::None => break,
            Survivors::Some { records, count } => Batch { records, count: *count, ..batch },
        };
        let mut run = Step { step, filter: filter.as_ref(), context, on_error, observe };
        let outcome =
            run.verdicts(input).await.and_then(|verdicts| rewrite::apply(input, &verdicts));
        match outcome.map_err(|failure| ChainFailure { step, failure })? {
            Survivors::All => {}
            fewer => survivors = fewer,
        }
    }
    Ok(survivors)
}

struct Step<'a> {
    step: usize,
    filter: &'a dyn Plugin,
    context: Context<'a>,
    on_error: OnFilterError,
    observe: &'a mut (dyn FnMut(FilterCall<'_>) + Send),
}

impl Step<'_> {
    async fn verdicts(&mut self, batch: Batch<'_>) -> Result<Vec<Verdict>, Failure> {
        match self.call(batch).await {
            Err(failure) if self.may_drop_after(&failure) => {}
            outcome => return outcome,
        }
        let mut verdicts = Vec::new();
        for record in rewrite::split(batch)? {
            verdicts.extend(self.call(Batch { records: record.raw, count: 1, ..batch }).await?);
        }
        Ok(verdicts)
    }

    async fn call(&mut self, batch: Batch<'_>) -> Result<Vec<Verdict>, Failure> {
        let started = Instant::now();
        let outcome = self.filter.filter(self.context, batch).await;
        let mut call = FilterCall {
            step: self.step,
            records: batch.count,
            dropped: 0,
            elapsed: started.elapsed(),
            failure: outcome.as_ref().err(),
        };
        let gives_up = batch.count == 1 && call.failure.is_some_and(|f| self.may_drop_after(f));
        call.dropped += u32::from(gives_up);
        for verdict in outcome.iter().flatten() {
            call.dropped += u32::from(matches!(verdict, Verdict::Drop));
        }
        (self.observe)(call);
        if gives_up { Ok(vec![Verdict::Drop]) } else { outcome }
    }

    fn may_drop_after(&self, failure: &Failure) -> bool {
        self.on_error == OnFilterError::Drop && *failure != Failure::BreakerOpen
    }
}
