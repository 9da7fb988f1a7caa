//! `AccessService`.

use tidegate_metadata::{
    Acl, AclFilter, CONSUMER_BYTE_RATE, CONTROLLER_MUTATION_RATE, PRODUCER_BYTE_RATE, QuotaEntity,
    QuotaName, REQUEST_PERCENTAGE, Revision,
};
use tidegate_node::{QuotaEntry, UserSummary};
use tidegate_proto as proto;
use tidegate_protocol::scram::ScramMechanism;

use super::{Call, Outcome, asked_page, intent};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::required;

service!(access_service_server::AccessService {
    list_users(ListUsersRequest) -> ListUsersResponse,
    put_user(PutUserRequest) -> PutUserResponse,
    delete_user(DeleteUserRequest) -> DeleteUserResponse,
    list_acls(ListAclsRequest) -> ListAclsResponse,
    create_acls(CreateAclsRequest) -> CreateAclsResponse,
    delete_acls(DeleteAclsRequest) -> DeleteAclsResponse,
    list_quotas(ListQuotasRequest) -> ListQuotasResponse,
    put_quota(PutQuotaRequest) -> PutQuotaResponse,
});

impl Call {
    async fn list_users(
        &self,
        request: proto::ListUsersRequest,
    ) -> Outcome<proto::ListUsersResponse> {
        let all = self.node.user_admin.list(&self.caller)?.into_iter();
        let all = all.map(|(name, UserSummary { credentials, revision })| {
            user(name, revision, credentials.into_iter().map(|(mechanism, _)| mechanism))
        });
        let (users, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        Ok(proto::ListUsersResponse { users, next_page_token })
    }

    async fn put_user(&self, request: proto::PutUserRequest) -> Outcome<proto::PutUserResponse> {
        let proto::PutUserRequest { name, password, validate_only, expected_revision } = request;
        let revision = self
            .node
            .user_admin
            .set_password(&self.caller, &name, &password, expected_revision, intent(validate_only))
            .await?;
        Ok(proto::PutUserResponse { user: Some(user(name, revision, ScramMechanism::ALL)) })
    }

    async fn delete_user(
        &self,
        request: proto::DeleteUserRequest,
    ) -> Outcome<proto::DeleteUserResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.user_admin.delete(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteUserResponse {})
    }

    async fn list_acls(
        &self,
        mut request: proto::ListAclsRequest,
    ) -> Outcome<proto::ListAclsResponse> {
        let filter = filter(request.filter.take().unwrap_or_default())?;
        let (all, revision) = self.node.acl_admin.list(&self.caller, &filter)?;
        let (acls, next_page_token) = page(all, Acl::clone, asked_page!(request))?;
        Ok(proto::ListAclsResponse {
            acls: acls.into_iter().map(acl_to_proto).collect(),
            next_page_token,
            revision,
        })
    }

    async fn create_acls(
        &self,
        request: proto::CreateAclsRequest,
    ) -> Outcome<proto::CreateAclsResponse> {
        let acls = request.acls.into_iter().map(acl_from_proto).collect::<Outcome<_>>()?;
        self.node
            .acl_admin
            .create(&self.caller, acls, request.expected_revision, intent(request.validate_only))
            .await?;
        Ok(proto::CreateAclsResponse {})
    }

    async fn delete_acls(
        &self,
        request: proto::DeleteAclsRequest,
    ) -> Outcome<proto::DeleteAclsResponse> {
        let filter = filter(required(request.filter, "filter")?)?;
        let deleted = self
            .node
            .acl_admin
            .delete(&self.caller, filter, request.expected_revision, intent(request.validate_only))
            .await?;
        Ok(proto::DeleteAclsResponse { deleted: deleted.into_iter().map(acl_to_proto).collect() })
    }

    async fn list_quotas(
        &self,
        request: proto::ListQuotasRequest,
    ) -> Outcome<proto::ListQuotasResponse> {
        let all = self.node.quota_admin.list(&self.caller)?;
        let (found, next_page_token) = page(all, |it| it.entity.clone(), asked_page!(request))?;
        let name = |name| match name {
            QuotaName::Any => None,
            QuotaName::Default => Some(String::new()),
            QuotaName::Named(name) => Some(name),
        };
        let quotas = found.into_iter().map(|QuotaEntry { entity, rates, revision }| proto::Quota {
            revision,
            user: name(entity.user),
            client_id: name(entity.client_id),
            producer_byte_rate: rates.get(PRODUCER_BYTE_RATE).copied(),
            consumer_byte_rate: rates.get(CONSUMER_BYTE_RATE).copied(),
            request_percentage: rates.get(REQUEST_PERCENTAGE).copied(),
            controller_mutation_rate: rates.get(CONTROLLER_MUTATION_RATE).copied(),
        });
        Ok(proto::ListQuotasResponse { quotas: quotas.collect(), next_page_token })
    }

    async fn put_quota(&self, request: proto::PutQuotaRequest) -> Outcome<proto::PutQuotaResponse> {
        let quota = required(request.quota, "quota")?;
        let name = |name: Option<String>| match name {
            None => QuotaName::Any,
            Some(name) if name.is_empty() => QuotaName::Default,
            Some(name) => QuotaName::Named(name),
        };
        let entity = QuotaEntity { user: name(quota.user), client_id: name(quota.client_id) };
        let rates = [
            (PRODUCER_BYTE_RATE.into(), quota.producer_byte_rate),
            (CONSUMER_BYTE_RATE.into(), quota.consumer_byte_rate),
            (REQUEST_PERCENTAGE.into(), quota.request_percentage),
            (CONTROLLER_MUTATION_RATE.into(), quota.controller_mutation_rate),
        ];
        self.node
            .quota_admin
            .alter(
                &self.caller,
                entity,
                rates.into(),
                request.expected_revision,
                intent(request.validate_only),
            )
            .await?;
        Ok(proto::PutQuotaResponse {})
    }
}

fn user(
    name: String,
    revision: Revision,
    mechanisms: impl IntoIterator<Item = ScramMechanism>,
) -> proto::User {
    proto::User {
        name,
        revision,
        mechanisms: mechanisms.into_iter().map(|it| it.name().into()).collect(),
    }
}

fn filter(acl: proto::Acl) -> Outcome<AclFilter> {
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    Ok(AclFilter {
        resource_type: Numbered::from_field(acl.resource_type, "resource_type")?,
        pattern: Numbered::from_field(acl.pattern, "pattern")?,
        resource: given(acl.resource),
        covering: false,
        principal: given(acl.principal),
        host: given(acl.host),
        operation: Numbered::from_field(acl.operation, "operation")?,
        permission: Numbered::from_field(acl.permission, "permission")?,
    })
}

fn acl_from_proto(acl: proto::Acl) -> Outcome<Acl> {
    let given = filter(acl)?;
    Ok(Acl {
        resource_type: required(given.resource_type, "resource_type")?,
        pattern: required(given.pattern, "pattern")?,
        resource: required(given.resource, "resource")?,
        principal: required(given.principal, "principal")?,
        host: required(given.host, "host")?,
        operation: required(given.operation, "operation")?,
        permission: required(given.permission, "permission")?,
    })
}

fn acl_to_proto(acl: Acl) -> proto::Acl {
    proto::Acl {
        principal: acl.principal,
        host: acl.host,
        permission: acl.permission.number(),
        operation: acl.operation.number(),
        resource_type: acl.resource_type.number(),
        pattern: acl.pattern.number(),
        resource: acl.resource,
    }
}
