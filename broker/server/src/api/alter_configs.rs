//! AlterConfigs, which replaces a resource's configs, and IncrementalAlterConfigs, which edits
//! them.

use tidegate_metadata::config::ConfigEdit;
use tidegate_metadata::{Configs, Intent};
use tidegate_node::{ConfigChange, TopicAlteration};
use tidegate_protocol::messages::{alter_configs, incremental_alter_configs as incremental};
use tidegate_protocol::{ApiError, ErrorCode};

use super::describe_configs::Resource;
use super::{Api, Session, intent};

impl Api for alter_configs::AlterConfigsRequest {
    async fn handle(self, session: &mut Session) -> alter_configs::AlterConfigsResponse {
        let mut responses = Vec::new();
        for alter_configs::AlterConfigsResource { resource_type, resource_name, configs } in
            self.resources
        {
            let change = to_configs(
                configs.into_iter().map(|config| (config.name, config.value)),
                ErrorCode::INVALID_REQUEST,
            )
            .map(ConfigChange::Replace);
            let error =
                alter(session, resource_type, &resource_name, change, intent(self.validate_only))
                    .await
                    .err()
                    .unwrap_or_default();
            responses.push(alter_configs::AlterConfigsResourceResponse {
                error_code: error.code,
                error_message: error.message,
                resource_type,
                resource_name,
            });
        }
        alter_configs::AlterConfigsResponse { responses, ..Default::default() }
    }
}

impl Api for incremental::IncrementalAlterConfigsRequest {
    async fn handle(self, session: &mut Session) -> incremental::IncrementalAlterConfigsResponse {
        let mut responses = Vec::new();
        for incremental::AlterConfigsResource { resource_type, resource_name, configs } in
            self.resources
        {
            let change =
                configs.into_iter().map(to_edit).collect::<Result<_, _>>().map(ConfigChange::Edit);
            let error =
                alter(session, resource_type, &resource_name, change, intent(self.validate_only))
                    .await
                    .err()
                    .unwrap_or_default();
            responses.push(incremental::AlterConfigsResourceResponse {
                error_code: error.code,
                error_message: error.message,
                resource_type,
                resource_name,
            });
        }
        incremental::IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }
}

async fn alter(
    session: &Session,
    kind: i8,
    name: &str,
    change: Result<ConfigChange, ApiError>,
    intent: Intent,
) -> Result<(), ApiError> {
    let (node, caller) = (session.node(), &session.caller);
    match Resource::parse(kind, name)? {
        Resource::Topic(name) => node
            .topic_admin
            .alter(
                caller,
                name,
                TopicAlteration { configs: Some(change?), ..Default::default() },
                intent,
            )
            .await
            .map(drop),
        Resource::Loggers(id) => node.logger_admin.alter(caller, id, change?, intent).await,
        Resource::Group(name) => {
            node.config_admin.alter_group(caller, name, change?, None, intent).await
        }
        Resource::Broker(id) => {
            node.config_admin.alter_broker(caller, id, change?, None, intent).await
        }
    }
}

fn to_edit(config: incremental::AlterableConfig) -> Result<(String, ConfigEdit), ApiError> {
    let edit = match (config.config_operation, config.value) {
        (0, Some(value)) => ConfigEdit::Set(value),
        (1, _) => ConfigEdit::Delete,
        (2, Some(value)) => ConfigEdit::Append(value),
        (3, Some(value)) => ConfigEdit::Subtract(value),
        (0..=3, None) => return Err(null_value(&config.name, ErrorCode::INVALID_REQUEST)),
        (other, _) => {
            return Err(
                ErrorCode::INVALID_REQUEST.because(format!("config operation {other} is unknown"))
            );
        }
    };
    Ok((config.name, edit))
}

pub(super) fn to_configs(
    pairs: impl Iterator<Item = (String, Option<String>)>,
    if_null: ErrorCode,
) -> Result<Configs, ApiError> {
    pairs
        .map(|(name, value)| Ok((name.clone(), value.ok_or_else(|| null_value(&name, if_null))?)))
        .collect()
}

fn null_value(name: &str, code: ErrorCode) -> ApiError {
    code.because(format!("Null value not supported for config {name:?}"))
}
