//! Hashes for plugins with the secrets in the metadata.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_plugin_api::{Secrets, keyed_hash};

pub(super) struct StoredSecrets(pub Arc<ReplicaManager>);

impl Secrets for StoredSecrets {
    fn keyed_hash(&self, secret: &str, data: &[u8]) -> Option<[u8; 32]> {
        self.0.image().secrets.get(secret).map(|secret| keyed_hash(&secret.key.0, data))
    }
}
