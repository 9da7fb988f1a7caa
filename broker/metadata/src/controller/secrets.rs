//! Creates and deletes secrets. One never changes, because its earlier hashes would stop matching.

use std::ops::RangeInclusive;

use tidegate_plugin_api::Params;

use super::plugins::{invalid, not_found};
use super::{Draft, Outcome};
use crate::{Action, Feature, Record, Secret, SecretKey, Subject, check_name};

const KEY_BYTES: RangeInclusive<usize> = 16..=1024;
const MAX_SECRETS: usize = 1000;
/// The parameter in which a rule names its secret.
const SECRET_PARAM: &str = "secret";

impl Draft {
    pub(super) fn create_secret(&mut self, name: String, key: SecretKey) -> Outcome {
        self.image.require(Feature::SECRETS)?;
        check_name("Secret", &name)?;
        if self.image.secrets.contains_key(&name) {
            return Err(invalid(format!("secret {name} exists already")));
        }
        if !KEY_BYTES.contains(&key.0.len()) {
            let (least, most) = KEY_BYTES.into_inner();
            return Err(invalid(format!("a secret must have from {least} to {most} bytes")));
        }
        if self.image.secrets.len() >= MAX_SECRETS {
            return Err(invalid(format!("a cluster may have at most {MAX_SECRETS} secrets")));
        }
        self.emit(Record::Secret(name.clone(), Secret { key, created_at: self.context.now }));
        self.audit(Subject::Secret, Action::Created, name, String::new())
    }

    pub(super) fn delete_secret(&mut self, name: String) -> Outcome {
        self.image.secrets.get(&name).ok_or_else(|| not_found("secret", &name))?;
        let names_it = |params: &Params| params.get(SECRET_PARAM) == Some(&name);
        let attachments = self.image.attachments.values().filter(|it| names_it(&it.params));
        let views =
            self.image.views.values().filter(|it| it.filters.iter().any(|it| names_it(&it.params)));
        let users: Vec<_> =
            attachments.map(|it| &*it.name).chain(views.map(|it| &*it.name)).collect();
        if !users.is_empty() {
            return Err(invalid(format!("secret {name} is in use by {}", users.join(", "))));
        }
        self.emit(Record::RemoveSecret(name.clone()));
        self.audit(Subject::Secret, Action::Deleted, name, String::new())
    }
}
