//! Runs a view's filters, in order, over one batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Attempt, Batch, Context, Failure, KeptRecords, Plugin, Verdict, rewrite};

/// How long a filter is retried record by record. After that, the verdicts so far are returned.
const RETRY_TIME: Duration = Duration::from_millis(500);

/// What a chain does when a filter fails. There is no option to pass the records, because that
/// would leak them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFilterError {
    Fail,
    /// Retries the batch record by record, and drops the records that fail. The chain stops early
    /// if a call cannot be made or the time for retries runs out. It then returns the records
    /// judged so far, or fails if there are none.
    Drop,
}

/// A chain's result for a batch, or for the first records of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainResult {
    pub survivors: KeptRecords,
    /// If the chain stopped early, the offset delta of the last record that it judged.
    pub stopped_after: Option<i32>,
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
    pub rewritten: u32,
    /// Those of the dropped records that the filter could not read, and its reason for the first.
    pub unreadable: Option<(u32, &'a str)>,
    pub elapsed: Duration,
    pub failure: Option<&'a Failure>,
}

/// Runs each filter on the output of the one before it, and reports every call to `observe`.
pub async fn run_chain(
    filters: &[Arc<dyn Plugin>],
    context: Context<'_>,
    batch: Batch<'_>,
    on_error: OnFilterError,
    observe: &mut (dyn FnMut(FilterCall<'_>) + Send),
) -> Result<ChainResult, ChainFailure> {
    let (mut survivors, mut stopped_after) = (KeptRecords::All, None);
    for (step, filter) in filters.iter().enumerate() {
        let input = match &survivors {
            KeptRecords::All => batch,
            KeptRecords::None => break,
            KeptRecords::Some { records, count } => Batch { records, count: *count, ..batch },
        };
        let mut run = Step { step, filter: filter.as_ref(), context, on_error, observe };
        let failed = |failure| ChainFailure { step, failure };
        let (verdicts, stop) = run.verdicts(input).await.map_err(failed)?;
        stopped_after = stop.or(stopped_after);
        match rewrite::apply_verdicts(input, &verdicts).map_err(failed)? {
            KeptRecords::All => {}
            fewer => survivors = fewer,
        }
    }
    Ok(ChainResult { survivors, stopped_after })
}

struct Step<'a> {
    step: usize,
    filter: &'a dyn Plugin,
    context: Context<'a>,
    on_error: OnFilterError,
    observe: &'a mut (dyn FnMut(FilterCall<'_>) + Send),
}

impl Step<'_> {
    /// Returns a verdict for each record. If it stops early, it also returns the offset delta of
    /// the last record that has a verdict.
    async fn verdicts(&mut self, batch: Batch<'_>) -> Result<(Vec<Verdict>, Option<i32>), Failure> {
        match self.call(batch).await {
            Err(failure) if self.may_drop_after(&failure) => {}
            outcome => return Ok((outcome?, None)),
        }
        let (mut verdicts, mut last, started) = (Vec::new(), None, Instant::now());
        for record in rewrite::split(batch)? {
            if last.is_some() && started.elapsed() >= RETRY_TIME {
                return Ok((verdicts, last));
            }
            match self.call(Batch { records: record.raw, count: 1, ..batch }).await {
                Err(_) if last.is_some() => return Ok((verdicts, last)),
                verdict => verdicts.extend(verdict?),
            }
            last = Some(record.offset_delta);
        }
        Ok((verdicts, None))
    }

    async fn call(&mut self, batch: Batch<'_>) -> Result<Vec<Verdict>, Failure> {
        let started = Instant::now();
        let attempt = match self.on_error {
            OnFilterError::Fail => Attempt::Repeated,
            OnFilterError::Drop if batch.count > 1 => Attempt::BeforeRetry,
            OnFilterError::Drop => Attempt::Final,
        };
        let outcome = self.filter.attempt_filter(self.context, batch, attempt).await;
        let mut call = FilterCall {
            step: self.step,
            records: batch.count,
            dropped: 0,
            rewritten: 0,
            unreadable: None,
            elapsed: started.elapsed(),
            failure: outcome.as_ref().err(),
        };
        let gives_up = batch.count == 1 && call.failure.is_some_and(|f| self.may_drop_after(f));
        call.dropped += u32::from(gives_up);
        for verdict in outcome.iter().flatten() {
            call.dropped += u32::from(verdict.leaves_out());
            call.rewritten += u32::from(matches!(verdict, Verdict::Replace(_)));
            if let Verdict::Unreadable(reason) = verdict {
                call.unreadable.get_or_insert((0, reason)).0 += 1;
            }
        }
        (self.observe)(call);
        if gives_up { Ok(vec![Verdict::Drop]) } else { outcome }
    }

    /// Whether records may be dropped after this failure. They may not if they are not at
    /// fault.
    fn may_drop_after(&self, failure: &Failure) -> bool {
        self.on_error == OnFilterError::Drop
            && *failure != Failure::BreakerOpen
            && !failure.is_brokers_fault()
    }
}
