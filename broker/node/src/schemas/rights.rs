//! Who may do what with a subject.
//!
//! `TOPIC-key` and `TOPIC-value` have the ACLs of their topic. Any other subject has those that a
//! topic of its name would have.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_metadata::{AclOperation, Deleted, Image, SchemaId};
use tidegate_protocol::ApiError;

use crate::auth::Authorizer;
use crate::caller::Caller;

/// How many referring schemas are searched for one that the caller may read.
const MAX_REFERRERS: usize = 10_000;

pub(super) fn topic_of(subject: &str) -> Option<&str> {
    subject.strip_suffix("-value").or_else(|| subject.strip_suffix("-key"))
}

pub(super) struct Rights(pub Arc<Authorizer>);

impl Rights {
    /// With no subject, the right is needed on the cluster.
    pub fn authorize(
        &self,
        caller: &Caller,
        operation: AclOperation,
        subject: Option<&str>,
    ) -> Result<(), ApiError> {
        match subject {
            Some(name) => self.0.authorize_topic(caller, operation, topic_of(name).unwrap_or(name)),
            None => self.0.authorize_cluster(caller, operation),
        }
    }

    /// A view's records carry the ids of its topic, so its readers need that topic's schemas.
    pub fn may_read(&self, image: &Image, caller: &Caller, subject: &str) -> bool {
        let topic = topic_of(subject).unwrap_or(subject);
        let mut views = image.views.values().filter(|view| *view.topic == *topic);
        self.0.may_describe_topic(caller, topic)
            || views.any(|view| self.0.may_describe_topic(caller, &view.name))
    }

    pub fn authorize_read(
        &self,
        image: &Image,
        caller: &Caller,
        subject: &str,
    ) -> Result<(), ApiError> {
        if self.may_read(image, caller, subject) {
            return Ok(());
        }
        self.authorize(caller, AclOperation::Describe, Some(subject))
    }

    /// A schema is of no use without those that it refers to, so its readers may read them too.
    pub fn authorize_version(
        &self,
        image: &Image,
        caller: &Caller,
        subject: &str,
        version: u32,
    ) -> Result<(), ApiError> {
        if self.may_read(image, caller, subject)
            || self.may_read_any(image, caller, image.registry.referrers(subject, version))
        {
            return Ok(());
        }
        self.authorize(caller, AclOperation::Describe, Some(subject))
    }

    /// The refusal is on the cluster, so that it does not name the schema's subjects.
    pub fn authorize_schema(
        &self,
        image: &Image,
        caller: &Caller,
        id: SchemaId,
    ) -> Result<(), ApiError> {
        if self.may_read_any(image, caller, [id].into_iter()) {
            return Ok(());
        }
        self.authorize(caller, AclOperation::Describe, None)
    }

    /// Whether the caller may read a subject with one of these schemas, or with one that refers to
    /// them.
    fn may_read_any(
        &self,
        image: &Image,
        caller: &Caller,
        ids: impl Iterator<Item = SchemaId>,
    ) -> bool {
        let (mut pending, mut seen) = (ids.collect::<Vec<_>>(), BTreeSet::new());
        while let Some(id) = pending.pop().filter(|_| seen.len() < MAX_REFERRERS) {
            if !seen.insert(id) {
                continue;
            }
            for (subject, version) in image.registry.uses(id, Deleted::Shown) {
                if self.may_read(image, caller, subject) {
                    return true;
                }
                pending.extend(image.registry.referrers(subject, version));
            }
        }
        false
    }
}
