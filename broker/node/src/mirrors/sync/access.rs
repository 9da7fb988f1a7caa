//! Copies the source's ACLs, and names the users and quotas that stay behind.

use std::collections::BTreeSet;

use tidegate_metadata::controller::check_acl;
use tidegate_metadata::{
    Acl, AclOperation, Image, Intent, Mirror, MirrorCommand, PatternType, Permission, ResourceType,
};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::describe_acls::{AclDescription, DescribeAclsResource};
use tidegate_protocol::messages::{
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};

use super::SyncServices;
use crate::mirrors::report::Omission;
use crate::mirrors::source::{Layout, Source};

/// In each field of a filter for ACLs.
const ANY: i8 = 1;

/// Fails if the source's ACLs are wanted and cannot be read.
pub(super) async fn carry_acls(
    services: &SyncServices,
    mirror: &Mirror,
    source: &mut Source,
    layout: &Layout,
    intent: Intent,
) -> Result<Vec<Omission>, String> {
    let image = services.replicas.image();
    if !mirror.settings.copies_acls || !image.is_mirroring(mirror) {
        return Ok(Vec::new());
    }
    let copies: Vec<_> =
        image.topics_of_mirror(&mirror.name).map(|(topic, _)| &*topic.name).collect();
    let coming = layout
        .topics
        .keys()
        .filter(|name| super::topics::why_not_to_copy(&image, mirror, name).is_ok());
    let topics: Vec<_> = coming.map(|name| &**name).chain(copies.iter().copied()).collect();
    let (mut acls, mut omissions) = (BTreeSet::new(), Vec::new());
    for resource in read_acls(source).await? {
        for described in &resource.acls {
            let Some(acl) = acl_of(&resource, described) else {
                let name = format!("{} on {}", described.principal, resource.resource_name);
                omissions.push(Omission::new(
                    "acl",
                    name,
                    "Tidegate has no such resource or operation",
                ));
                continue;
            };
            match (check_acl(&acl), acl.resource_type) {
                (_, ResourceType::Topic)
                    if !topics.iter().any(|name| acl.covers_resource(name)) => {}
                (Err(error), _) => omissions.push(Omission::new("acl", acl, error)),
                (_, ResourceType::Cluster) if acl.operation != AclOperation::IdempotentWrite => {
                    omissions.push(Omission::new(
                        "acl",
                        acl,
                        "rights on the cluster are yours to give, with `tidegate acl create`",
                    ));
                }
                _ => acls.extend([acl]),
            }
        }
    }
    // The source's ACLs for a topic that has moved or is gone are soon cleaned up, and are still needed here.
    let gone = copies.iter().copied().filter(|name| layout.topic(name).is_err());
    let left: Vec<_> = mirror.released.iter().map(|name| &**name).chain(gone).collect();
    let is_kept = |acl: &&Acl| {
        acl.resource_type == ResourceType::Topic
            && left.iter().any(|name| acl.covers_resource(name))
    };
    acls.extend(mirror.carried_acls.iter().filter(is_kept).cloned());
    let is_settled = mirror.carried_acls.is_subset(&acls)
        && acls.difference(&mirror.carried_acls).all(|it| image.acls.0.contains(it));
    if intent == Intent::Apply && !is_settled {
        let carrying = services.submit(mirror, MirrorCommand::CarryAcls(acls));
        carrying.await.map_err(|error| format!("the ACLs cannot be stored: {error}"))?;
    }
    Ok(omissions)
}

async fn read_acls(source: &mut Source) -> Result<Vec<DescribeAclsResource>, String> {
    let request = DescribeAclsRequest {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        operation: ANY,
        permission_type: ANY,
        ..Default::default()
    };
    let reply = source.call_any(&request).await?;
    match reply.error_code {
        ErrorCode::NONE | ErrorCode::SECURITY_DISABLED => Ok(reply.resources),
        code => Err(format!(
            "the source answers {code} for its ACLs, which need DESCRIBE on its cluster"
        )),
    }
}

fn acl_of(resource: &DescribeAclsResource, acl: &AclDescription) -> Option<Acl> {
    Some(Acl {
        resource_type: ResourceType::from_code(resource.resource_type)?,
        pattern: PatternType::from_code(resource.pattern_type)?,
        resource: resource.resource_name.clone(),
        principal: acl.principal.clone(),
        host: acl.host.clone(),
        operation: AclOperation::from_code(acl.operation)?,
        permission: Permission::from_code(acl.permission_type)?,
    })
}

pub(super) async fn never_carried(
    image: &Image,
    mirror: &Mirror,
    source: &mut Source,
) -> Vec<Omission> {
    let unlisted = |kind, why: String| {
        Omission::new(kind, "*", format!("they are not copied, and cannot be listed: {why}"))
    };
    let answered = |code: ErrorCode| {
        if code.is_ok() { Ok(()) } else { Err(format!("the source answers {code}")) }
    };
    let mut omissions = Vec::new();

    let users = source.call_any(&DescribeUserScramCredentialsRequest { users: None }).await;
    match users.and_then(|reply| answered(reply.error_code).map(|()| reply.results)) {
        Ok(users) => {
            let missing = users.into_iter().filter(|it| !image.users.contains_key(&it.user));
            let reason = "its password cannot be read; set it with `tidegate user import`";
            omissions.extend(missing.map(|it| Omission::new("user", it.user, reason)));
        }
        Err(why) => omissions.push(unlisted("user", why)),
    }
    let quotas = source.call_any(&DescribeClientQuotasRequest::default()).await;
    match quotas
        .and_then(|reply| answered(reply.error_code).map(|()| reply.entries.unwrap_or_default()))
    {
        Ok(entries) => omissions.extend(entries.into_iter().map(|entry| {
            let parts = entry.entity.iter().map(|it| {
                format!("{}={}", it.entity_type, it.entity_name.as_deref().unwrap_or("(default)"))
            });
            let values = entry.values.iter().map(|it| format!("{}={}", it.key, it.value));
            let reason = format!(
                "quotas are for each broker; set {} with `tidegate quota set`",
                Vec::from_iter(values).join(" ")
            );
            Omission::new("quota", Vec::from_iter(parts).join(" "), reason)
        })),
        Err(why) => omissions.push(unlisted("quota", why)),
    }
    if !mirror.settings.copies_acls && !read_acls(source).await.is_ok_and(|acls| acls.is_empty()) {
        omissions.push(Omission::new("acl", "*", "ACLs are copied only with --acls"));
    }
    omissions
}
