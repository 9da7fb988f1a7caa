//! DescribeClientQuotas and AlterClientQuotas.

use tidegate_metadata::{QuotaEntity, QuotaName};
use tidegate_node::QuotaEntry;
use tidegate_protocol::messages::{
    alter_client_quotas as alter, describe_client_quotas as describe,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Api, Session, intent, split};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;

impl Api for describe::DescribeClientQuotasRequest {
    async fn handle(self, session: &mut Session) -> describe::DescribeClientQuotasResponse {
        let (error, quotas) = split(session.node().quota_admin.list(&session.caller));
        let entries = quotas.iter().filter_map(|QuotaEntry { entity, rates, .. }| {
            let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
            let named = parts.into_iter().filter_map(|(kind, name)| match name {
                QuotaName::Any => None,
                QuotaName::Default => {
                    Some(describe::EntityData { entity_type: kind.into(), entity_name: None })
                }
                QuotaName::Named(name) => Some(describe::EntityData {
                    entity_type: kind.into(),
                    entity_name: Some(name.clone()),
                }),
            });
            let entity: Vec<_> = named.collect();
            let is_wanted = self
                .components
                .iter()
                .all(|component| entity.iter().any(|part| matches(component, part)));
            let values = rates
                .iter()
                .map(|(key, &value)| describe::ValueData { key: key.clone(), value })
                .collect();
            (is_wanted && (!self.strict || entity.len() == self.components.len()))
                .then_some(describe::EntryData { entity, values })
        });
        describe::DescribeClientQuotasResponse {
            error_code: error.code,
            error_message: error.message,
            entries: Some(entries.collect()),
            ..Default::default()
        }
    }
}

fn matches(component: &describe::ComponentData, part: &describe::EntityData) -> bool {
    component.entity_type == part.entity_type
        && match component.match_type {
            MATCH_EXACT => part.entity_name == component.match_name,
            MATCH_DEFAULT => part.entity_name.is_none(),
            _ => true,
        }
}

impl Api for alter::AlterClientQuotasRequest {
    async fn handle(self, session: &mut Session) -> alter::AlterClientQuotasResponse {
        let mut entries = Vec::new();
        for alter::EntryData { entity, ops } in self.entries {
            let values =
                ops.into_iter().map(|op| (op.key, (!op.remove).then_some(op.value))).collect();
            let altering = async {
                session
                    .node()
                    .quota_admin
                    .alter(
                        &session.caller,
                        to_entity(&entity)?,
                        values,
                        None,
                        intent(self.validate_only),
                    )
                    .await
            };
            let (error, ()) = split(altering.await);
            entries.push(alter::ResponseEntryData {
                error_code: error.code,
                error_message: error.message,
                entity,
            });
        }
        alter::AlterClientQuotasResponse { entries, ..Default::default() }
    }
}

fn to_entity(parts: &[alter::EntityData]) -> Result<QuotaEntity, ApiError> {
    let mut entity = QuotaEntity { user: QuotaName::Any, client_id: QuotaName::Any };
    for part in parts {
        let name = part.entity_name.clone().map_or(QuotaName::Default, QuotaName::Named);
        match part.entity_type.as_str() {
            USER => entity.user = name,
            CLIENT_ID => entity.client_id = name,
            other => {
                return Err(ErrorCode::INVALID_REQUEST
                    .because(format!("quotas bind a user or a client-id, not {other:?}")));
            }
        }
    }
    Ok(entity)
}
