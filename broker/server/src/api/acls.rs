//! DescribeAcls, CreateAcls and DeleteAcls.

use tidegate_metadata::{
    Acl, AclFilter, AclOperation, Intent, PatternType, Permission, ResourceType,
};
use tidegate_protocol::messages::create_acls::*;
use tidegate_protocol::messages::delete_acls::*;
use tidegate_protocol::messages::describe_acls::*;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Api, Session, split};

/// In a filter, `ANY` matches every value. The pattern type `MATCH` selects the ACLs that cover a
/// name.
const ANY: i8 = 1;
const MATCH: i8 = 2;

impl Api for DescribeAclsRequest {
    async fn handle(self, session: &mut Session) -> DescribeAclsResponse {
        let filter = to_filter(DeleteAclsFilter {
            resource_type_filter: self.resource_type_filter,
            resource_name_filter: self.resource_name_filter,
            pattern_type_filter: self.pattern_type_filter,
            principal_filter: self.principal_filter,
            host_filter: self.host_filter,
            operation: self.operation,
            permission_type: self.permission_type,
        });
        let (error, (acls, _)) = split(
            session
                .node()
                .acl_admin
                .check_enabled()
                .and(filter)
                .and_then(|filter| session.node().acl_admin.list(&session.caller, &filter)),
        );
        let same_resource = |one: &Acl, other: &Acl| {
            (one.resource_type, one.pattern, &one.resource)
                == (other.resource_type, other.pattern, &other.resource)
        };
        let resources = acls.chunk_by(same_resource).map(|acls| {
            let described = acls.iter().map(|acl| AclDescription {
                principal: acl.principal.clone(),
                host: acl.host.clone(),
                operation: acl.operation as i8,
                permission_type: acl.permission as i8,
            });
            let Acl { resource_type, pattern, resource, .. } = &acls[0];
            DescribeAclsResource {
                resource_type: *resource_type as i8,
                resource_name: resource.clone(),
                pattern_type: *pattern as i8,
                acls: described.collect(),
            }
        });
        DescribeAclsResponse {
            error_code: error.code,
            error_message: error.message,
            resources: resources.collect(),
            ..Default::default()
        }
    }
}

impl Api for CreateAclsRequest {
    async fn handle(self, session: &mut Session) -> CreateAclsResponse {
        let mut results = Vec::new();
        for creation in self.creations {
            let creating = async {
                session
                    .node()
                    .acl_admin
                    .create(&session.caller, vec![to_acl(creation)?], None, Intent::Apply)
                    .await
            };
            let (error, ()) = split(creating.await);
            results
                .push(AclCreationResult { error_code: error.code, error_message: error.message });
        }
        CreateAclsResponse { results, ..Default::default() }
    }
}

impl Api for DeleteAclsRequest {
    async fn handle(self, session: &mut Session) -> DeleteAclsResponse {
        let mut filter_results = Vec::new();
        for filter in self.filters {
            let deleting = async {
                session.node().acl_admin.check_enabled()?;
                session
                    .node()
                    .acl_admin
                    .delete(&session.caller, to_filter(filter)?, None, Intent::Apply)
                    .await
            };
            let (error, deleted) = split(deleting.await);
            let matching_acls = deleted.into_iter().map(|acl| DeleteAclsMatchingAcl {
                resource_type: acl.resource_type as i8,
                resource_name: acl.resource,
                pattern_type: acl.pattern as i8,
                principal: acl.principal,
                host: acl.host,
                operation: acl.operation as i8,
                permission_type: acl.permission as i8,
                ..Default::default()
            });
            filter_results.push(DeleteAclsFilterResult {
                error_code: error.code,
                error_message: error.message,
                matching_acls: matching_acls.collect(),
            });
        }
        DeleteAclsResponse { filter_results, ..Default::default() }
    }
}

fn to_acl(creation: AclCreation) -> Result<Acl, ApiError> {
    Ok(Acl {
        resource_type: known("resource type", creation.resource_type, ResourceType::from_code)?,
        pattern: known("pattern type", creation.resource_pattern_type, PatternType::from_code)?,
        resource: creation.resource_name,
        principal: creation.principal,
        host: creation.host,
        operation: known("operation", creation.operation, AclOperation::from_code)?,
        permission: known("permission", creation.permission_type, Permission::from_code)?,
    })
}

fn to_filter(filter: DeleteAclsFilter) -> Result<AclFilter, ApiError> {
    fn optional<T>(
        what: &str,
        code: i8,
        parse: fn(i8) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        (code != ANY).then(|| known(what, code, parse)).transpose()
    }
    let covering = filter.pattern_type_filter == MATCH;
    Ok(AclFilter {
        resource_type: optional(
            "resource type",
            filter.resource_type_filter,
            ResourceType::from_code,
        )?,
        pattern: if covering {
            None
        } else {
            optional("pattern type", filter.pattern_type_filter, PatternType::from_code)?
        },
        resource: filter.resource_name_filter,
        covering,
        principal: filter.principal_filter,
        host: filter.host_filter,
        operation: optional("operation", filter.operation, AclOperation::from_code)?,
        permission: optional("permission", filter.permission_type, Permission::from_code)?,
    })
}

fn known<T>(what: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<T, ApiError> {
    parse(code).ok_or_else(|| {
        ErrorCode::INVALID_REQUEST.because(format!("ACLs here have no {what} with code {code}"))
    })
}
