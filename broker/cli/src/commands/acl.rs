//! `tidegate acl`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tidegate_metadata::CLUSTER_RESOURCE;
use tidegate_proto::{
    Acl, CreateAclsRequest, DeleteAclsRequest, ListAclsRequest, Operation, PatternType, Permission,
    ResourceType,
};

use super::{Guard, guarded, print_revision};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::input;
use crate::output::counted;

const COLUMNS: &str = "principal host permission operation resource_type pattern resource";

#[derive(clap::Args)]
pub struct Acls {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Allow or deny operations on a resource
    Create {
        #[command(flatten)]
        rule: Rule,
        #[command(flatten)]
        guard: Guard,
    },
    /// List ACLs
    List {
        /// Only those of this principal
        #[arg(long)]
        principal: Option<String>,
        /// Only those that name this resource
        #[arg(long)]
        resource: Option<String>,
        /// Print only the revision that all ACLs share
        #[arg(long, conflicts_with_all = ["principal", "resource"])]
        revision: bool,
    },
    /// Delete the ACLs that `create` makes with the same flags
    Delete {
        #[command(flatten)]
        rule: Rule,
        #[command(flatten)]
        guard: Guard,
    },
}

/// ACLs that differ only in their operation, from flags or from a file for `apply`.
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Rule {
    /// Such as User:alice, or User:* for everyone
    #[arg(long)]
    principal: String,
    /// all, read, write, create, delete, alter, describe, describe-configs, alter-configs, ...
    #[arg(long = "operation", value_name = "OP", required = true, value_delimiter = ',')]
    #[arg(value_parser = input::named::<Operation>)]
    #[serde(deserialize_with = "input::named_list")]
    operations: Vec<Operation>,
    /// A topic or a view, or * for all
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    /// A consumer group, or * for all
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    transactional_id: Option<String>,
    /// The cluster
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cluster: bool,
    /// Cover every name that starts with the one given
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    prefixed: bool,
    /// Deny rather than allow
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deny: bool,
    /// Only for clients at this IP address, or in a range such as 10.0.0.0/8
    #[arg(long, value_name = "IP")]
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
}

impl Rule {
    pub fn to_acls(&self) -> Result<Vec<Acl>> {
        let resources = [
            (ResourceType::Topic, self.topic.as_deref()),
            (ResourceType::Group, self.group.as_deref()),
            (ResourceType::TransactionalId, self.transactional_id.as_deref()),
            (ResourceType::Cluster, self.cluster.then_some(CLUSTER_RESOURCE)),
        ];
        let named: Vec<_> =
            resources.into_iter().filter_map(|(kind, it)| Some((kind, it?))).collect();
        let [(resource_type, resource)] = named[..] else {
            anyhow::bail!("an ACL takes exactly one of topic, group, transactional-id and cluster");
        };
        // In a delete, an empty field would match every ACL.
        let host = self.host.as_deref().unwrap_or("*");
        ensure!(![resource, host, &self.principal].contains(&""), "an ACL has no empty names");
        ensure!(!self.operations.is_empty(), "an ACL needs at least one operation");
        let acl = |operation: &Operation| Acl {
            principal: self.principal.clone(),
            host: host.into(),
            permission: if self.deny { Permission::Deny } else { Permission::Allow }.into(),
            operation: (*operation).into(),
            resource_type: resource_type.into(),
            pattern: if self.prefixed { PatternType::Prefixed } else { PatternType::Literal }
                .into(),
            resource: resource.into(),
        };
        Ok(self.operations.iter().map(acl).collect())
    }
}

impl From<&Acl> for Rule {
    fn from(acl: &Acl) -> Self {
        let name_if = |kind| (acl.resource_type() == kind).then(|| acl.resource.clone());
        Self {
            principal: acl.principal.clone(),
            operations: vec![acl.operation()],
            topic: name_if(ResourceType::Topic),
            group: name_if(ResourceType::Group),
            transactional_id: name_if(ResourceType::TransactionalId),
            cluster: acl.resource_type() == ResourceType::Cluster,
            prefixed: acl.pattern() == PatternType::Prefixed,
            deny: acl.permission() == Permission::Deny,
            host: Some(acl.host.clone()).filter(|host| host != "*"),
        }
    }
}

impl AdminCommand for Acls {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut access = admin.access().await?;
        match self.verb {
            Verb::Create { rule, guard } => {
                let acls = rule.to_acls()?;
                access
                    .create_acls(guarded!(guard, CreateAclsRequest { acls: acls.clone() }))
                    .await?;
                guard.dry_run.report(
                    admin,
                    &acls,
                    &format!("Created {}", counted(acls.len(), "ACL")),
                );
            }
            Verb::List { revision: true, .. } => {
                let request = ListAclsRequest { page_size: 1, ..Default::default() };
                print_revision(admin, access.list_acls(request).await?.get_ref().revision);
            }
            Verb::List { principal, resource, .. } => {
                let (principal, resource) =
                    (principal.unwrap_or_default(), resource.unwrap_or_default());
                let filter = Some(Acl { principal, resource, ..Default::default() });
                let request = ListAclsRequest { filter, ..Default::default() };
                admin.output().list(&all_pages!(access, list_acls, request, acls), COLUMNS);
            }
            Verb::Delete { rule, guard } => {
                // Each operation is deleted by its own call, and the first call would change the
                // revision.
                ensure!(
                    guard.expected_revision.is_none() || rule.operations.len() == 1,
                    "with --expected-revision, delete one --operation at a time"
                );
                let mut deleted = Vec::new();
                for acl in rule.to_acls()? {
                    let request = guarded!(guard, DeleteAclsRequest { filter: Some(acl) });
                    deleted.extend(access.delete_acls(request).await?.into_inner().deleted);
                }
                ensure!(!deleted.is_empty(), "there is no such ACL; see `tidegate acl list`");
                guard.dry_run.report(
                    admin,
                    &deleted,
                    &format!("Deleted {}", counted(deleted.len(), "ACL")),
                );
            }
        }
        Ok(())
    }
}
