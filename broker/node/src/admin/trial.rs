//! Runs a rule over sample records with the cluster's schemas and secrets, and stores nothing.
//!
//! The caller brings the records, so it sees only what it could read anyway.

use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{AclOperation, ViewFilter};
use tidegate_plugin_api::{
    Batch, Context, Failure, KeptRecords, Kind, Limits, OnFilterError, Placement, Plugin, run_chain,
};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::time::Instant;

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::lookup::unknown_topic;
use crate::plugins::{ModuleStore, Plugins, version_of};

/// The samples that are left after this long get no verdict.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_PLUGINS: usize = 16;

pub struct Trial {
    pub topic: Arc<str>,
    /// The name of the view, if the rule is one.
    pub view: Option<String>,
    /// One policy or partitioner, or a chain of filters.
    pub plugins: Vec<ViewFilter>,
    pub limits: Limits,
    /// Each sample's partition, and a whole uncompressed batch that holds only that record.
    pub samples: Vec<(i32, Vec<u8>)>,
}

/// What a rule does with one sample.
pub enum TrialVerdict {
    Passed,
    Refused(String),
    Moved(i32),
    Dropped,
    Unreadable(String),
    /// With the new record, as a batch encodes it.
    Rewritten(Vec<u8>),
    Failed(Failure),
}

pub struct RuleTrials {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
    modules: Arc<ModuleStore>,
}

impl RuleTrials {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
        modules: &Arc<ModuleStore>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
            modules: modules.clone(),
        })
    }

    /// Returns the verdicts in the order of the samples. The rule sees the caller as the principal.
    pub async fn run(&self, caller: &Caller, trial: Trial) -> Result<Vec<TrialVerdict>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        self.judge(caller, trial).await
    }

    /// Lets the plugins check their parameters against the topic, as installing the rule would.
    pub(crate) async fn validate(&self, trial: &Trial) -> Result<(), ApiError> {
        let topic = self.replicas.snapshot().topic(&trial.topic).cloned();
        let topic = topic.ok_or_else(|| unknown_topic(&trial.topic))?;
        let placement = Placement {
            topic: Some(&trial.topic),
            is_view: trial.view.is_some(),
            is_compacted: topic.config.cleanup_policy.compact,
        };
        for plugin in self.start(trial).await?.1 {
            let checked = plugin.validate(placement).await;
            let checked = checked.unwrap_or_else(|failure| Err(format!("the plugin {failure}")));
            checked.map_err(|reason| ErrorCode::INVALID_CONFIG.because(reason))?;
        }
        Ok(())
    }

    /// Like [`Self::run`], but checks no ACL.
    pub(crate) async fn judge(
        &self,
        caller: &Caller,
        trial: Trial,
    ) -> Result<Vec<TrialVerdict>, ApiError> {
        let image = self.replicas.image();
        let topic = image.topics.get(&trial.topic).ok_or_else(|| unknown_topic(&trial.topic))?;
        let (kind, plugins) = self.start(&trial).await?;
        let (mut verdicts, deadline) = (Vec::new(), Instant::now() + TIME_LIMIT);
        for (position, (partition, bytes)) in
            (0..).zip(&trial.samples).take_while(|_| Instant::now() < deadline)
        {
            let header = BatchHeader::parse(bytes).map_err(|_| invalid("a sample is malformed"))?;
            let batch = Batch::stored(&header, &bytes[BatchHeader::SIZE..]);
            let context = Context {
                topic: trial.view.as_deref().unwrap_or(&trial.topic),
                partition: *partition,
                principal: &caller.principal,
                client_id: &caller.client_id,
                claims: caller.claims(),
            };
            let verdict = match kind {
                Kind::Filter => filter(&plugins, context, batch).await,
                Kind::Partitioner => {
                    let chosen = plugins[0]
                        .partition(context, batch, topic.partition_count() as u32, position)
                        .await;
                    chosen.map(|it| {
                        it[0]
                            .filter(|it| it != partition)
                            .map_or(TrialVerdict::Passed, TrialVerdict::Moved)
                    })
                }
                Kind::RecordPolicy | Kind::TopicPolicy => {
                    let rejections = plugins[0].check_records(context, batch).await;
                    rejections.map(|mut it| {
                        it.pop().map_or(TrialVerdict::Passed, |it| TrialVerdict::Refused(it.reason))
                    })
                }
            };
            verdicts.push(verdict.unwrap_or_else(TrialVerdict::Failed));
            tokio::task::yield_now().await;
        }
        Ok(verdicts)
    }

    async fn start(&self, trial: &Trial) -> Result<(Kind, Vec<Arc<dyn Plugin>>), ApiError> {
        let (image, mut kinds, mut started) = (self.replicas.image(), Vec::new(), Vec::new());
        if trial.plugins.len() > MAX_PLUGINS {
            return Err(invalid("a trial takes at most 16 plugins"));
        }
        for ViewFilter { plugin, version, params } in &trial.plugins {
            let plugin = self.plugins.find(&image, plugin)?;
            let module = self.modules.load_to_try(&version_of(&plugin, *version)?.digest).await?;
            let environment = self.plugins.environment(trial.view.as_ref().and(Some(&trial.topic)));
            let configured = module.configure(params, trial.limits, environment).await;
            started.push(configured.map_err(|reason| ErrorCode::INVALID_CONFIG.because(reason))?);
            kinds.push(plugin.kind);
        }
        match kinds[..] {
            [kind @ (Kind::RecordPolicy | Kind::Partitioner)] => Ok((kind, started)),
            [_, ..] if kinds.iter().all(|kind| *kind == Kind::Filter) => {
                Ok((Kind::Filter, started))
            }
            _ => Err(invalid("a trial takes one record policy, one partitioner, or some filters")),
        }
    }
}

fn invalid(reason: &str) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(reason)
}

async fn filter(
    filters: &[Arc<dyn Plugin>],
    context: Context<'_>,
    batch: Batch<'_>,
) -> Result<TrialVerdict, Failure> {
    let mut unreadable = None;
    let judged = run_chain(filters, context, batch, OnFilterError::Fail, &mut |call| {
        unreadable = call.unreadable.map(|(_, reason)| reason.to_owned());
    })
    .await;
    Ok(match judged.map_err(|it| it.failure)?.survivors {
        KeptRecords::All => TrialVerdict::Passed,
        KeptRecords::None => unreadable.map_or(TrialVerdict::Dropped, TrialVerdict::Unreadable),
        KeptRecords::Some { records, .. } => TrialVerdict::Rewritten(records),
    })
}
