//! The APIs and the topic configs that each broker says it has, and what it says of absent ACLs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use tidegate_compat::{Broker, Kafka, Server};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use tidegate_protocol::messages::describe_configs::DescribeConfigsResource;
use tidegate_protocol::messages::{ApiKey, ApiVersionsRequest, DescribeConfigsRequest};

use super::Session;
use super::topics::TOPIC;

/// The keys of what `docs/compatibility.md` lists as missing.
const MISSING_APIS: [RangeInclusive<i16>; 9] = [
    34..=34, // AlterReplicaLogDirs
    38..=41, // Delegation tokens
    57..=57, // UpdateFeatures
    71..=72, // Client telemetry
    80..=81, // Raft voters
    83..=87, // Share groups' state, which Kafka's brokers send to each other
    88..=89, // Streams groups
    93..=93, // Streams groups' topology descriptions
    94..=94, // UnregisterController
];

fn versions(server: &impl Server) -> BTreeMap<i16, (i16, i16)> {
    let request = ApiVersionsRequest {
        client_software_name: "test".into(),
        client_software_version: "1".into(),
        ..Default::default()
    };
    let apis = server.wire().call_at(3, &request).api_keys;
    apis.iter().map(|api| (api.api_key, (api.min_version, api.max_version))).collect()
}

fn topic_configs(server: &impl Server) -> BTreeSet<String> {
    let mut session = Session::new(server, 0);
    let resources = vec![DescribeConfigsResource {
        resource_type: TOPIC,
        resource_name: session.create("plain", 1, &[]),
        configuration_keys: None,
    }];
    let request = DescribeConfigsRequest { resources, ..Default::default() };
    session.settled(4, &request).results.remove(0).configs.into_iter().map(|it| it.name).collect()
}

fn delete_every_acl(server: &impl Server) -> ErrorCode {
    let any = DeleteAclsFilter {
        resource_type_filter: 1,
        pattern_type_filter: 1,
        operation: 1,
        permission_type: 1,
        ..Default::default()
    };
    server.wire().call(&DeleteAclsRequest { filters: vec![any] }).filter_results[0].error_code
}

#[test]
fn api_versions_topic_configs_and_disabled_acls_are_those_of_apache_kafka() {
    let (kafka, tidegate) = (Kafka::start(&[]), Broker::start(&[]));
    let mut expected = versions(&kafka);
    expected.retain(|key, _| !MISSING_APIS.iter().any(|keys| keys.contains(key)));
    // Later versions are for two-phase commit.
    expected.entry(ApiKey::INIT_PRODUCER_ID.0).and_modify(|(_, newest)| *newest = 5.min(*newest));
    assert_eq!(versions(&tidegate), expected);

    let (theirs, ours) = (topic_configs(&kafka), topic_configs(&tidegate));
    assert_eq!(&theirs - &ours, BTreeSet::new());
    assert_eq!(Vec::from_iter(&ours - &theirs), ["durability"]);

    assert_eq!(
        [delete_every_acl(&kafka), delete_every_acl(&tidegate)],
        [ErrorCode::SECURITY_DISABLED; 2]
    );
}
