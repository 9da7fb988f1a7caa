//! The calls of `PluginService` that concern secrets.

use tidegate_metadata::SecretKey;
use tidegate_proto as proto;
use tidegate_proto::list_secrets_response::Secret;

use super::{Call, Outcome, asked_page, intent};
use crate::page::page;

impl Call {
    pub(super) async fn list_secrets(
        &self,
        request: proto::ListSecretsRequest,
    ) -> Outcome<proto::ListSecretsResponse> {
        let all = self.node.secret_admin.list(&self.caller)?.into_iter();
        let all = all.map(|(name, created_at)| Secret { name, created_unix_ms: created_at.0 });
        let (secrets, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        Ok(proto::ListSecretsResponse { secrets, next_page_token })
    }

    pub(super) async fn create_secret(
        &self,
        request: proto::CreateSecretRequest,
    ) -> Outcome<proto::CreateSecretResponse> {
        let proto::CreateSecretRequest { name, key, validate_only } = request;
        self.node
            .secret_admin
            .create(&self.caller, name, key.map(SecretKey), intent(validate_only))
            .await?;
        Ok(proto::CreateSecretResponse {})
    }

    pub(super) async fn delete_secret(
        &self,
        request: proto::DeleteSecretRequest,
    ) -> Outcome<proto::DeleteSecretResponse> {
        self.node
            .secret_admin
            .delete(&self.caller, request.name, intent(request.validate_only))
            .await?;
        Ok(proto::DeleteSecretResponse {})
    }
}
