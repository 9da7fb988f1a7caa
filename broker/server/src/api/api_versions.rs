//! ApiVersions: the served APIs, and the features that clients look for.

use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::api_versions::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use tidegate_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Api, Session, served_apis};

/// Kafka 4.4's levels, for the features that Tidegate has.
const FEATURES: [(&str, i16); 5] = [
    ("metadata.version", 33),
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("share.version", 1),
    ("transaction.version", 2),
];

const MAX_SOFTWARE_NAME_BYTES: usize = 64;

impl Api for ApiVersionsRequest {
    async fn handle(self, session: &mut Session) -> ApiVersionsResponse {
        let name = &self.client_software_name;
        if !name.is_empty() {
            let name = &name[..name.floor_char_boundary(MAX_SOFTWARE_NAME_BYTES)];
            session.caller.software_name = name.into();
        }
        if session.node().discovery.is_misdirected(self.node_id, self.cluster_id.as_deref()) {
            return ApiVersionsResponse {
                error_code: ErrorCode::REBOOTSTRAP_REQUIRED,
                ..Default::default()
            };
        }
        ApiVersionsResponse {
            api_keys: api_keys(),
            supported_features: FEATURES
                .map(|(name, level)| SupportedFeatureKey {
                    name: name.into(),
                    min_version: level,
                    max_version: level,
                })
                .into(),
            finalized_features_epoch: 1,
            finalized_features: FEATURES
                .map(|(name, level)| FinalizedFeatureKey {
                    name: name.into(),
                    max_version_level: level,
                    min_version_level: level,
                })
                .into(),
            ..Default::default()
        }
    }
}

pub(super) fn unsupported_version() -> ApiVersionsResponse {
    let api_keys =
        api_keys().into_iter().filter(|api| api.api_key == ApiKey::API_VERSIONS.0).collect();
    ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys,
        ..Default::default()
    }
}

fn api_keys() -> Vec<ApiVersion> {
    let versions = served_apis().into_iter().map(|api| {
        // Like Kafka, this lists Produce from v0, or older librdkafka would turn compression off.
        let min_version = if api.key == ApiKey::PRODUCE { 0 } else { *api.versions.start() };
        ApiVersion { api_key: api.key.0, min_version, max_version: *api.versions.end() }
    });
    versions.collect()
}
