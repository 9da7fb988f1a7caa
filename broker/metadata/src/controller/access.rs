//! Users, ACLs and quotas.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use tidegate_protocol::scram::{MAX_ITERATIONS, MIN_ITERATIONS};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Draft, Outcome};
use crate::{
    Acl, AclFilter, Action, CLUSTER_RESOURCE, CONSUMER_BYTE_RATE, CONTROLLER_MUTATION_RATE, Event,
    Feature, PRODUCER_BYTE_RATE, QuotaEntity, QuotaName, REQUEST_PERCENTAGE, Record, Reply,
    ResourceType, Subject, UserEdit,
};

impl Draft {
    pub(super) fn alter_user(&mut self, name: String, edits: Vec<UserEdit>) -> Outcome {
        let unacceptable = |fault: String| Err(ErrorCode::UNACCEPTABLE_CREDENTIAL.because(fault));
        if name.is_empty() || name == "ANONYMOUS" || name == "*" {
            return unacceptable(format!("{name:?} cannot be a user's name"));
        }
        let before = self.image.users.get(&name).cloned().unwrap_or_default();
        let (mut credentials, mut details) = (before.clone(), Vec::new());
        let mut changes_password = false;
        for edit in edits {
            match edit {
                UserEdit::Set(new)
                    if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&new.iterations) =>
                {
                    return unacceptable(format!(
                        "iterations must be from {MIN_ITERATIONS} to {MAX_ITERATIONS}"
                    ));
                }
                UserEdit::Set(new) => {
                    details.push(format!("set {}", new.mechanism.name()));
                    changes_password |=
                        before.iter().any(|old| old.mechanism == new.mechanism && *old != new);
                    // Put the newest credential last, because plain passwords are checked against
                    // the last.
                    credentials.retain(|old| old.mechanism != new.mechanism);
                    credentials.push(new);
                }
                UserEdit::Remove(mechanism) => {
                    let index = credentials.iter().position(|old| old.mechanism == mechanism);
                    credentials.remove(index.ok_or_else(|| {
                        ErrorCode::RESOURCE_NOT_FOUND
                            .because(format!("user {name:?} has no {} password", mechanism.name()))
                    })?);
                    details.push(format!("removed {}", mechanism.name()));
                }
            }
        }
        // When a password changes, remove the other mechanism's credential, so that the old
        // password stops working. Adding a mechanism removes nothing, so a script can still set
        // both, one after the other.
        for old in credentials.extract_if(.., |kept| changes_password && before.contains(kept)) {
            details.push(format!("removed {}", old.mechanism.name()));
        }
        let action = action(before.first(), credentials.first());
        self.emit(Record::User(name.clone(), credentials));
        self.audit(Subject::User, action, name, details.join(", "))
    }

    pub(super) fn bootstrap_user(&mut self, name: String, edits: Vec<UserEdit>) -> Outcome {
        if let Some(UserEdit::Set(verifier)) = edits.first() {
            self.emit(Record::Bootstrapped(name.clone(), verifier.clone()));
        }
        if self.image.users.contains_key(&name) {
            Ok(Reply::Done)
        } else {
            self.alter_user(name, edits)
        }
    }

    pub(super) fn audit_refusals(&mut self, mut refusals: Vec<Event>) -> Outcome {
        if self.image.feature_level < crate::Feature::SCHEMA_REGISTRY.level {
            // An older broker could not parse these.
            refusals.retain(|event| event.actor.origin != crate::Origin::Rest);
        }
        let revision = self.image.revision;
        self.change.refusals.extend(refusals.into_iter().map(|event| Event { revision, ..event }));
        Ok(Reply::Done)
    }

    pub(super) fn create_acls(&mut self, acls: Vec<Acl>) -> Outcome {
        for acl in acls {
            check_acl(&acl)?;
            if acl.host.contains('/') {
                self.image.require(crate::Feature::ADDRESS_RANGES)?;
            }
            if !self.image.acls.0.contains(&acl) {
                self.audit(Subject::Acl, Action::Created, &acl.principal, acl.to_string())?;
                self.emit(Record::Acl(acl));
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn delete_acls(&mut self, filter: &AclFilter) -> Outcome {
        let deleted: Vec<_> =
            self.image.acls.0.iter().filter(|acl| filter.matches(acl)).cloned().collect();
        for acl in &deleted {
            self.delete_acl(acl)?;
        }
        Ok(Reply::DeletedAcls(deleted))
    }

    pub(super) fn delete_acl(&mut self, acl: &Acl) -> Outcome {
        self.emit(Record::RemoveAcl(acl.clone()));
        self.audit(Subject::Acl, Action::Deleted, &acl.principal, acl.to_string())
    }

    pub(super) fn alter_quotas(
        &mut self,
        entity: QuotaEntity,
        values: BTreeMap<String, Option<f64>>,
    ) -> Outcome {
        let invalid = |fault: String| Err(ErrorCode::INVALID_REQUEST.because(fault));
        if entity.user == QuotaName::Any && entity.client_id == QuotaName::Any {
            return invalid("a quota needs a user, a client id or both".into());
        }
        let before = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut after = before.clone();
        for (key, value) in values {
            let Some(rate) = value else {
                after.remove(&key);
                continue;
            };
            let least = match &*key {
                PRODUCER_BYTE_RATE | CONSUMER_BYTE_RATE => 1.0,
                REQUEST_PERCENTAGE | CONTROLLER_MUTATION_RATE => {
                    self.image.require(Feature::REQUEST_QUOTAS)?;
                    0.001
                }
                _ => {
                    return invalid(format!(
                        "quota {key:?} is not supported; there are {PRODUCER_BYTE_RATE}, \
                         {CONSUMER_BYTE_RATE}, {REQUEST_PERCENTAGE} and {CONTROLLER_MUTATION_RATE}"
                    ));
                }
            };
            if !rate.is_finite() || rate < least {
                return invalid(format!("{key} must be at least {least}, not {rate}"));
            }
            after.insert(key, rate);
        }
        if before == after {
            return Ok(Reply::Done);
        }
        let detail: Vec<_> = after.iter().map(|(key, rate)| format!("{key}={rate}")).collect();
        let action = action(before.keys().next(), after.keys().next());
        self.audit(Subject::Quota, action, &entity, detail.join(" "))?;
        self.emit(Record::Quotas(entity, after));
        Ok(Reply::Done)
    }
}

fn action<A, B>(before: Option<A>, after: Option<B>) -> Action {
    if after.is_some() { super::put_action(before) } else { Action::Deleted }
}

pub fn check_acl(acl: &Acl) -> Result<(), ApiError> {
    let fault = if acl.resource.is_empty() {
        "an ACL's resource name cannot be empty".into()
    } else if acl.resource_type == ResourceType::Cluster && acl.resource != CLUSTER_RESOURCE {
        format!("the cluster resource is named {CLUSTER_RESOURCE}")
    } else if acl.principal.strip_prefix("User:").is_none_or(str::is_empty) {
        format!("principal {:?} does not have the form User:NAME", acl.principal)
    } else if let Ok(IpNet::V6(range)) = acl.host.parse()
        && range.addr().to_ipv4_mapped().is_some()
    {
        format!("host {:?} would match no client; write the range in IPv4", acl.host)
    } else if acl.host != "*"
        && acl.host.parse::<IpAddr>().is_err()
        && acl.host.parse::<IpNet>().is_err()
    {
        format!("host {:?} is not *, an IP address, or a range such as 10.0.0.0/8", acl.host)
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_REQUEST.because(fault))
}
