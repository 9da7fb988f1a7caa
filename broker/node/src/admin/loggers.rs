//! Shows and changes this broker's log levels. As in Kafka, a change lasts until the broker stops.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_metadata::config::{BrokerConfig, ConfigEdit};
use tidegate_metadata::{AclOperation, Action, Intent, Subject};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;

use super::ConfigChange;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

const ROOT: &str = "root";
/// A logger covers every module whose path starts with its name.
const LOGGERS: [&str; 10] = [
    ROOT,
    "openraft",
    "tidegate",
    "tidegate_admin",
    "tidegate_cluster",
    "tidegate_coordinator",
    "tidegate_node",
    "tidegate_plugin_host",
    "tidegate_server",
    "tidegate_storage",
];

/// The level of each logger that has one of its own.
#[derive(Clone)]
pub struct LogLevels {
    pub root: LevelFilter,
    pub by_prefix: BTreeMap<String, LevelFilter>,
}

impl LogLevels {
    /// Reads `logging.level`, which is a level and then any number of `LOGGER=LEVEL`.
    pub fn parse(setting: &str) -> Option<Self> {
        // openraft logs each failed call to a stopped broker as an error; the broker reports those
        // itself.
        let (mut root, mut by_prefix) =
            (None, BTreeMap::from([("openraft".into(), LevelFilter::OFF)]));
        for item in setting.split(',').map(str::trim) {
            match (item.split_once('='), item.parse()) {
                (Some((name, level)), _) => _ = by_prefix.insert(name.into(), level.parse().ok()?),
                (None, Ok(level)) => root = Some(level),
                (None, Err(_)) => _ = by_prefix.insert(item.into(), LevelFilter::TRACE),
            }
        }
        Some(Self { root: root?, by_prefix })
    }

    fn of(&self, logger: &str) -> LevelFilter {
        let mut covering = self.by_prefix.iter().filter(|(prefix, _)| logger.starts_with(*prefix));
        covering.next_back().map_or(self.root, |(_, level)| *level)
    }

    fn edit(&mut self, logger: &str, edit: &ConfigEdit) -> Result<(), ApiError> {
        if !LOGGERS.contains(&logger) && !self.by_prefix.contains_key(logger) {
            let known = LOGGERS.join(", ");
            return Err(ErrorCode::INVALID_CONFIG
                .because(format!("there is no logger {logger:?}; there are {known}")));
        }
        let refuse = |fault: &str| Err(ErrorCode::INVALID_REQUEST.because(fault));
        match (edit, logger) {
            (ConfigEdit::Set(level), ROOT) => self.root = parse_level(level)?,
            (ConfigEdit::Set(level), _) => {
                _ = self.by_prefix.insert(logger.into(), parse_level(level)?)
            }
            (ConfigEdit::Delete, ROOT) => return refuse("the root logger must have a level"),
            (ConfigEdit::Delete, _) => _ = self.by_prefix.remove(logger),
            _ => return refuse("a log level can only be set or deleted"),
        }
        Ok(())
    }
}

/// Takes Kafka's names. Tidegate logs nothing above `ERROR`.
fn parse_level(level: &str) -> Result<LevelFilter, ApiError> {
    match level {
        "FATAL" | "OFF" => Ok(LevelFilter::OFF),
        "ERROR" => Ok(LevelFilter::ERROR),
        "WARN" => Ok(LevelFilter::WARN),
        "INFO" => Ok(LevelFilter::INFO),
        "DEBUG" => Ok(LevelFilter::DEBUG),
        "TRACE" => Ok(LevelFilter::TRACE),
        _ => Err(ErrorCode::INVALID_CONFIG.because(format!(
            "{level:?} is not a log level; there are OFF, FATAL, ERROR, WARN, INFO, DEBUG and TRACE"
        ))),
    }
}

pub struct LoggerAdmin {
    id: NodeId,
    authorizer: Arc<Authorizer>,
    changes: Arc<Changes>,
    levels: watch::Sender<LogLevels>,
}

impl LoggerAdmin {
    pub(crate) fn new(
        config: &BrokerConfig,
        authorizer: &Arc<Authorizer>,
        changes: &Arc<Changes>,
    ) -> Arc<Self> {
        let levels = LogLevels::parse(&config.log_level).expect("logging has started with it");
        Arc::new(Self {
            id: NodeId(config.node_id),
            authorizer: authorizer.clone(),
            changes: changes.clone(),
            levels: watch::Sender::new(levels),
        })
    }

    /// For the process, which puts each change into effect.
    pub fn follow(&self) -> watch::Receiver<LogLevels> {
        self.levels.subscribe()
    }

    fn authorize(
        &self,
        caller: &Caller,
        right: AclOperation,
        broker: NodeId,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, right)?;
        if broker == self.id {
            return Ok(());
        }
        Err(ErrorCode::INVALID_REQUEST
            .because(format!("this is broker {}; ask broker {broker} for its loggers", self.id)))
    }

    /// Each logger with its level, under Kafka's name for that.
    pub fn describe(
        &self,
        caller: &Caller,
        broker: NodeId,
    ) -> Result<BTreeMap<String, String>, ApiError> {
        self.authorize(caller, AclOperation::DescribeConfigs, broker)?;
        let levels = self.levels.borrow();
        let loggers = LOGGERS.into_iter().chain(levels.by_prefix.keys().map(String::as_str));
        Ok(loggers.map(|name| (name.into(), levels.of(name).to_string().to_uppercase())).collect())
    }

    pub async fn alter(
        &self,
        caller: &Caller,
        broker: NodeId,
        change: ConfigChange,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize(caller, AclOperation::AlterConfigs, broker)?;
        let ConfigChange::Edit(edits) = change else {
            return Err(
                ErrorCode::INVALID_REQUEST.because("log levels need IncrementalAlterConfigs")
            );
        };
        let mut outcome = Ok(());
        let is_changed = self.levels.send_if_modified(|levels| {
            let mut after = levels.clone();
            outcome = edits.iter().try_for_each(|(logger, edit)| after.edit(logger, edit));
            let takes_effect = outcome.is_ok() && intent == Intent::Apply;
            if takes_effect {
                *levels = after;
            }
            takes_effect
        });
        if is_changed {
            let levels = edits.iter().map(|(logger, edit)| match edit {
                ConfigEdit::Set(level) => format!("{logger}={level}"),
                _ => format!("-{logger}"),
            });
            let detail = format!("log levels: {}", levels.collect::<Vec<_>>().join(" "));
            let name = &broker.to_string();
            self.changes.audit(caller, Subject::BrokerConfig, Action::Updated, name, detail).await;
        }
        outcome
    }
}
