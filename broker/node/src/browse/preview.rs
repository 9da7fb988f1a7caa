//! Shows what a rule or a view makes of a topic's newest records. Both need `Read` on the topic,
//! because they show the records as they are stored.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::{AclOperation, Action, Command, Intent, ResourceType, Subject};
use tidegate_protocol::records::{BatchHeader, Records};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::time::Instant;

use super::RecordBrowser;
use super::decode::Decoder;
use super::read::{ReadRequest, ReadStart, STEP_BYTES};
use super::record::{ShownRecord, StoredRecord};
use crate::admin::{RuleTrials, Trial, TrialVerdict};
use crate::caller::{Caller, shortened};
use crate::changes::Changes;
use crate::lookup::not_found;

const RECORDS: usize = 100;
/// A step finds nothing if the newest records are too large for one pass.
const MAX_STEPS: usize = 4;
/// The audit log has a fixed length, so a reader must not be able to fill it quickly.
const AUDITS_PER_MINUTE: usize = 20;
const MAX_CLAIMS_BYTES: usize = 1024;
const MINUTE: Duration = Duration::from_secs(60);

pub struct Previewed {
    pub before: ShownRecord,
    pub verdict: TrialVerdict,
    /// Set if the record was rewritten.
    pub after: Option<ShownRecord>,
}

pub struct Previews {
    browser: Arc<RecordBrowser>,
    trials: Arc<RuleTrials>,
    changes: Arc<Changes>,
    /// Who has previewed a view in the last minute, and when.
    audited: Mutex<Vec<(Arc<str>, Instant)>>,
}

impl Previews {
    pub(crate) fn new(
        browser: &Arc<RecordBrowser>,
        trials: &Arc<RuleTrials>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        let (browser, trials, changes) = (browser.clone(), trials.clone(), changes.clone());
        Arc::new(Self { browser, trials, changes, audited: Mutex::default() })
    }

    /// The samples of `trial` are ignored.
    pub async fn rule(&self, caller: &Caller, trial: Trial) -> Result<Vec<Previewed>, ApiError> {
        // A rule of the caller's own choice could reveal what a secret makes of any value.
        self.browser.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let _permit = self.browser.admit(caller, &trial.topic).await?;
        self.trials.validate(&trial).await?;
        self.run(caller, caller, trial).await
    }

    /// Also says whether the ACLs let `principal` read the view, if the caller may know that.
    pub async fn view(
        &self,
        caller: &Caller,
        name: &str,
        principal: &str,
        claims: Option<&str>,
    ) -> Result<(Vec<Previewed>, Option<bool>), ApiError> {
        let RecordBrowser { authorizer, replicas, .. } = &*self.browser;
        authorizer.authorize_topic(caller, AclOperation::Describe, name)?;
        let view = replicas.image().views.get(name).cloned();
        let view = view.ok_or_else(|| not_found("view", name))?;
        if !principal.contains(':') || shortened(principal) != principal {
            return Err(ErrorCode::INVALID_REQUEST
                .because("a principal looks like User:alice, and has at most 256 bytes"));
        }
        let claims = claims.map(parse_claims).transpose()?;
        let _permit = self.browser.admit(caller, &view.topic).await?;
        let with = claims.as_ref().map(|it| format!(" with the claims {it}")).unwrap_or_default();
        self.audit(caller, name, format!("as {}{with}", principal.escape_debug())).await?;
        let reader = Caller {
            principal: principal.into(),
            client_id: caller.client_id.clone(),
            ..Caller::anonymous(caller.host.clone(), caller.origin)
        }
        .with_claims(claims);
        let may_read = (authorizer.allows_cluster(caller, AclOperation::Describe))
            .then(|| authorizer.allows(&reader, AclOperation::Read, ResourceType::Topic, name));
        let trial = Trial {
            topic: view.topic.clone(),
            view: Some(name.into()),
            plugins: view.filters.clone(),
            limits: view.limits,
            samples: Vec::new(),
        };
        let mut records = self.run(caller, &reader, trial).await?;
        // A filter's own words may quote its parameters.
        if !authorizer.may_see_fault_details(caller) {
            for Previewed { verdict, .. } in &mut records {
                match verdict {
                    TrialVerdict::Unreadable(reason) => reason.clear(),
                    TrialVerdict::Failed(it) => *verdict = TrialVerdict::Unreadable(it.summary()),
                    _ => {}
                }
            }
        }
        Ok((records, may_read))
    }

    /// Unlike the audit of a change, this comes first, and its failure ends the call.
    async fn audit(&self, caller: &Caller, view: &str, detail: String) -> Result<(), ApiError> {
        {
            let mut audited = self.audited.lock();
            audited.retain(|(_, at)| at.elapsed() < MINUTE);
            if audited.iter().filter(|it| it.0 == caller.principal).count() >= AUDITS_PER_MINUTE {
                return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                    "a user may preview views {AUDITS_PER_MINUTE} times a minute; try again soon"
                )));
            }
            audited.push((caller.principal.clone(), Instant::now()));
        }
        let (subject, action) = (Subject::View, Action::Previewed);
        let command = Command::Audit { subject, action, name: view.into(), detail };
        self.changes.submit(caller, command, Intent::Apply).await.map(drop)
    }

    /// Reads as `caller`, and shows the rule `reader`.
    async fn run(
        &self,
        caller: &Caller,
        reader: &Caller,
        mut trial: Trial,
    ) -> Result<Vec<Previewed>, ApiError> {
        let records = self.newest(caller, &trial.topic).await?;
        trial.samples = records.iter().map(|it| (it.partition, it.to_batch())).collect();
        let verdicts = self.trials.judge(reader, trial).await?;
        let mut decoder = Decoder::new(&self.browser.registry, caller);
        let mut previewed = Vec::new();
        for (record, verdict) in records.iter().zip(verdicts) {
            let _turn = self.browser.pace.turn().await;
            let after = match rewritten(record, &verdict) {
                Some(after) => Some(decoder.show(&after).await),
                None => None,
            };
            previewed.push(Previewed { before: decoder.show(record).await, verdict, after });
        }
        Ok(previewed)
    }

    async fn newest(&self, caller: &Caller, topic: &str) -> Result<Vec<StoredRecord>, ApiError> {
        let mut request = ReadRequest {
            topic: topic.into(),
            partition: None,
            start: ReadStart::End,
            follows: false,
            search: Default::default(),
            ranges: Vec::new(),
            limit: RECORDS,
            is_raw: false,
        };
        let mut found = Vec::new();
        // A step can run out of time before it has visited every partition.
        for _ in 0..MAX_STEPS {
            let (records, mut step) = self.browser.step(caller, &request).await?;
            found.extend(records);
            if let Some(failure) = step.failures.pop().filter(|_| found.is_empty()) {
                return Err(ErrorCode::LEADER_NOT_AVAILABLE.because(failure));
            }
            let size_bytes: usize = found.iter().map(|it| it.size_bytes).sum();
            if found.len() >= RECORDS || size_bytes >= STEP_BYTES || step.ranges.is_empty() {
                break;
            }
            (request.ranges, request.limit) = (step.ranges, RECORDS - found.len());
        }
        Ok(found)
    }
}

fn parse_claims(text: &str) -> Result<Arc<str>, ApiError> {
    let parsed = serde_json::from_str::<serde_json::Value>(text).ok();
    match parsed.filter(|it| it.is_object() && text.len() <= MAX_CLAIMS_BYTES) {
        Some(claims) => Ok(claims.to_string().into()),
        None => Err(ErrorCode::INVALID_REQUEST
            .because(format!("claims are a JSON object of at most {MAX_CLAIMS_BYTES} bytes"))),
    }
}

fn rewritten(before: &StoredRecord, verdict: &TrialVerdict) -> Option<StoredRecord> {
    let TrialVerdict::Rewritten(bytes) = verdict else { return None };
    let record = Records::new(bytes).next()?.ok()?;
    let after = StoredRecord::new(before.partition, &BatchHeader::default(), &record);
    Some(StoredRecord { offset: before.offset, timestamp: before.timestamp, ..after })
}
