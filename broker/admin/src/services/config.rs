//! `ConfigService`.

use std::collections::BTreeMap;

use tidegate_metadata::config::{ConfigEdit, Described};
use tidegate_node::ConfigChange;
use tidegate_proto as proto;
use tidegate_protocol::NodeId;

use super::{Call, Outcome, asked_page, intent};
use crate::enums::Numbered;
use crate::page::page;

service!(config_service_server::ConfigService {
    get_broker_configs(GetBrokerConfigsRequest) -> GetBrokerConfigsResponse,
    update_broker_configs(UpdateBrokerConfigsRequest) -> UpdateBrokerConfigsResponse,
    list_group_configs(ListGroupConfigsRequest) -> ListGroupConfigsResponse,
    get_group_configs(GetGroupConfigsRequest) -> GetGroupConfigsResponse,
    update_group_configs(UpdateGroupConfigsRequest) -> UpdateGroupConfigsResponse,
});

impl Call {
    async fn get_broker_configs(
        &self,
        request: proto::GetBrokerConfigsRequest,
    ) -> Outcome<proto::GetBrokerConfigsResponse> {
        let broker = if request.cluster_defaults {
            NodeId::NONE
        } else {
            NodeId(self.node.config.broker.node_id)
        };
        let (described, revision) = self.node.config_admin.describe_broker(&self.caller, broker)?;
        Ok(proto::GetBrokerConfigsResponse { configs: configs(described), revision })
    }

    async fn update_broker_configs(
        &self,
        request: proto::UpdateBrokerConfigsRequest,
    ) -> Outcome<proto::UpdateBrokerConfigsResponse> {
        let broker = request.broker_id.map(NodeId).filter(|id| id.is_set()).unwrap_or_default();
        let (change, intent) = (edits(request.set, request.unset), intent(request.validate_only));
        self.node
            .config_admin
            .alter_broker(&self.caller, broker, change, request.expected_revision, intent)
            .await?;
        Ok(proto::UpdateBrokerConfigsResponse {})
    }

    async fn list_group_configs(
        &self,
        request: proto::ListGroupConfigsRequest,
    ) -> Outcome<proto::ListGroupConfigsResponse> {
        let all = self.node.config_admin.list_groups(&self.caller).into_iter();
        let all =
            all.map(|(name, configs, revision)| proto::GroupConfigs { name, configs, revision });
        let (groups, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        Ok(proto::ListGroupConfigsResponse { groups, next_page_token })
    }

    async fn get_group_configs(
        &self,
        request: proto::GetGroupConfigsRequest,
    ) -> Outcome<proto::GetGroupConfigsResponse> {
        let (described, revision) =
            self.node.config_admin.describe_group(&self.caller, &request.name)?;
        Ok(proto::GetGroupConfigsResponse { configs: configs(described), revision })
    }

    async fn update_group_configs(
        &self,
        request: proto::UpdateGroupConfigsRequest,
    ) -> Outcome<proto::UpdateGroupConfigsResponse> {
        let (change, intent) = (edits(request.set, request.unset), intent(request.validate_only));
        self.node
            .config_admin
            .alter_group(&self.caller, &request.name, change, request.expected_revision, intent)
            .await?;
        Ok(proto::UpdateGroupConfigsResponse {})
    }
}

pub(super) fn configs(mut described: Vec<Described>) -> Vec<proto::Config> {
    described.sort_by_key(|config| config.name);
    let config = |Described { name, value, source, read_only, .. }| proto::Config {
        name: name.into(),
        value,
        source: source.number(),
        read_only,
    };
    described.into_iter().map(config).collect()
}

pub(super) fn edits(set: BTreeMap<String, String>, unset: Vec<String>) -> ConfigChange {
    let set = set.into_iter().map(|(name, value)| (name, ConfigEdit::Set(value)));
    ConfigChange::Edit(
        set.chain(unset.into_iter().map(|name| (name, ConfigEdit::Delete))).collect(),
    )
}
