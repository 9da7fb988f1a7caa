//! DescribeConfigs and ListConfigResources.

use tidegate_metadata::config::{Described, ValueType};
use tidegate_protocol::messages::describe_configs::*;
use tidegate_protocol::messages::list_config_resources::*;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::{Api, Session, distinct, split};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const GROUP: i8 = 32;
/// Kafka's code for the source of a log level.
const LOGGER_SOURCE: i8 = 6;

pub(super) enum Resource<'a> {
    Topic(&'a str),
    /// [`NodeId::NONE`] for the defaults of all brokers.
    Broker(NodeId),
    Loggers(NodeId),
    Group(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parse(kind: i8, name: &'a str) -> Result<Self, ApiError> {
        let invalid = |fault: String| ErrorCode::INVALID_REQUEST.because(fault);
        let broker = || {
            let id = name.parse().ok().map(NodeId).filter(|id| id.is_set());
            id.ok_or_else(|| invalid(format!("{name:?} is not a broker's id")))
        };
        match kind {
            TOPIC => Ok(Self::Topic(name)),
            GROUP => Ok(Self::Group(name)),
            BROKER if name.is_empty() => Ok(Self::Broker(NodeId::NONE)),
            BROKER => broker().map(Self::Broker),
            BROKER_LOGGER => broker().map(Self::Loggers),
            _ => Err(invalid(format!(
                "resource type {kind} has no configs; topics, groups, brokers and their loggers have"
            ))),
        }
    }
}

impl Api for DescribeConfigsRequest {
    async fn handle(self, session: &mut Session) -> DescribeConfigsResponse {
        let resources =
            distinct(&self.resources, |asked| (asked.resource_type, &asked.resource_name));
        let results = resources.map(|asked| {
            let (error, mut configs) = split(describe(session, &self, asked));
            if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
                configs.retain(|config| keys.contains(&config.name));
            }
            DescribeConfigsResult {
                error_code: error.code,
                error_message: error.message,
                resource_type: asked.resource_type,
                resource_name: asked.resource_name.clone(),
                configs,
            }
        });
        DescribeConfigsResponse { results: results.collect(), ..Default::default() }
    }
}

fn describe(
    session: &Session,
    request: &DescribeConfigsRequest,
    asked: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, ApiError> {
    let (node, caller) = (session.node(), &session.caller);
    let configs = match Resource::parse(asked.resource_type, &asked.resource_name)? {
        Resource::Topic(name) => node.config_admin.describe_topic(caller, name)?,
        Resource::Group(name) => node.config_admin.describe_group(caller, name)?.0,
        Resource::Broker(id) => node.config_admin.describe_broker(caller, id)?.0,
        Resource::Loggers(id) => {
            let result = |(name, level)| DescribeConfigsResourceResult {
                name,
                value: Some(level),
                config_source: LOGGER_SOURCE,
                ..Default::default()
            };
            return Ok(node.logger_admin.describe(caller, id)?.into_iter().map(result).collect());
        }
    };
    Ok(configs.into_iter().map(|config| to_result(request, config)).collect())
}

fn to_result(request: &DescribeConfigsRequest, config: Described) -> DescribeConfigsResourceResult {
    let synonyms = config.layers.into_iter().filter(|_| request.include_synonyms);
    DescribeConfigsResourceResult {
        name: config.name.into(),
        value: config.value,
        read_only: config.read_only,
        config_source: config.source as i8,
        is_sensitive: config.setting.value_type == ValueType::Password,
        synonyms: synonyms
            .map(|(name, value, source)| DescribeConfigsSynonym {
                name: name.into(),
                value: Some(value),
                source: source as i8,
            })
            .collect(),
        config_type: config.setting.value_type as i8,
        documentation: request.include_documentation.then(|| config.setting.doc.trim().into()),
    }
}

impl Api for ListConfigResourcesRequest {
    async fn handle(self, session: &mut Session) -> ListConfigResourcesResponse {
        let (error, (topics, brokers)) =
            split(session.node().config_admin.list_resources(&session.caller));
        let topics = topics
            .iter()
            .map(|name| ConfigResource { resource_name: name.to_string(), resource_type: TOPIC });
        let brokers = [BROKER, BROKER_LOGGER].into_iter().flat_map(|resource_type| {
            brokers
                .iter()
                .map(move |id| ConfigResource { resource_name: id.to_string(), resource_type })
        });
        let groups = session.node().config_admin.list_groups(&session.caller).into_iter();
        let groups = groups
            .filter(|_| error.code.is_ok())
            .map(|(resource_name, ..)| ConfigResource { resource_name, resource_type: GROUP });
        // Version 0 asks for client metrics subscriptions, of which there are none.
        let is_wanted = |resource: &ConfigResource| {
            session.version > 0
                && (self.resource_types.is_empty()
                    || self.resource_types.contains(&resource.resource_type))
        };
        let config_resources = topics.chain(brokers).chain(groups).filter(is_wanted).collect();
        ListConfigResourcesResponse {
            error_code: error.code,
            config_resources,
            ..Default::default()
        }
    }
}
