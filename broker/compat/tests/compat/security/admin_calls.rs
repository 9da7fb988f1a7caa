//! Who may make which gRPC call.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidegate_compat::{Authority, Run, bundled_module, in_checkout};

use super::*;
use crate::admin::{call, grpcurl};

/// What a caller without the right gets.
#[derive(Clone, Copy, PartialEq)]
enum Without {
    Denied,
    EmptyList,
}

/// Each call, a request that succeeds, and the one right that it needs.
fn calls(source: &Broker) -> Vec<(&'static str, Value, &'static str, Without)> {
    use Without::{Denied, EmptyList};
    let (describe, alter) = ("describe --cluster", "alter --cluster");
    let named = |name: &str| json!({"name": name, "validate_only": true});
    let with = |mut request: Value, field: &str, value: Value| {
        request[field] = value;
        request
    };
    let checked = |field: &str, value: Value| json!({field: value, "validate_only": true});
    let filters = json!([{"plugin": "header-filter", "params": {"name": "a", "equals": "b"}}]);
    let view =
        |name: &str| checked("view", json!({"name": name, "topic": "orders", "filters": filters}));
    let module = BASE64_STANDARD.encode(bundled_module("round-robin"));
    let acl = json!({
        "principal": "User:x", "host": "*", "permission": 3, "operation": 3, "resource_type": 2,
        "pattern": 3, "resource": "t",
    });
    let quota = json!({"user": "x", "producer_byte_rate": 1000});
    let mirror = |name: &str| {
        checked(
            "mirror",
            json!({"name": name, "source": source.kafka.to_string(), "topic_patterns": ["copied"]}),
        )
    };
    vec![
        ("AccessService/CreateAcls", checked("acls", json!([acl])), alter, Denied),
        ("AccessService/DeleteAcls", checked("filter", acl), alter, Denied),
        ("AccessService/DeleteUser", named("nobody"), alter, Denied),
        ("AccessService/ListAcls", json!({}), describe, Denied),
        ("AccessService/ListQuotas", json!({}), "describe-configs --cluster", Denied),
        ("AccessService/ListUsers", json!({}), describe, Denied),
        ("AccessService/PutQuota", checked("quota", quota), "alter-configs --cluster", Denied),
        ("AccessService/PutUser", with(named("x"), "password", json!("p")), alter, Denied),
        ("BalanceService/BalanceCluster", json!({"validate_only": true}), alter, Denied),
        ("BalanceService/CancelMoves", json!({}), alter, Denied),
        ("BalanceService/ListMoves", json!({}), describe, Denied),
        ("ClusterService/AcceptLoss", json!({"validate_only": true}), alter, Denied),
        ("ClusterService/AddBroker", json!({"id": 1}), alter, Denied),
        (
            "ClusterService/DrainBroker",
            with(checked("id", json!(1)), "cancel", json!(true)),
            alter,
            Denied,
        ),
        ("ClusterService/ElectLeaders", json!({}), alter, Denied),
        ("ClusterService/GetCluster", json!({}), describe, Denied),
        ("ClusterService/RemoveBroker", checked("id", json!(9)), alter, Denied),
        ("ConfigService/GetBrokerConfigs", json!({}), "describe-configs --cluster", Denied),
        (
            "ConfigService/GetGroupConfigs",
            json!({"name": "readers"}),
            "describe-configs --group readers",
            Denied,
        ),
        (
            "ConfigService/ListGroupConfigs",
            json!({}),
            "describe-configs --group readers",
            EmptyList,
        ),
        (
            "ConfigService/UpdateGroupConfigs",
            named("readers"),
            "alter-configs --group readers",
            Denied,
        ),
        (
            "ConfigService/UpdateBrokerConfigs",
            checked("set", json!({"log.retention.ms": "1"})),
            "alter-configs --cluster",
            Denied,
        ),
        (
            "DeadLetterService/ListDeadLetters",
            json!({"topic": "spare"}),
            "describe --topic spare",
            Denied,
        ),
        (
            "DeadLetterService/ReplayDeadLetters",
            json!({"topic": "spare"}),
            "write --topic spare",
            Denied,
        ),
        ("EventService/ListEvents", json!({}), describe, Denied),
        ("EventService/Watch", json!({}), describe, Denied),
        ("GroupService/DeleteGroup", named("readers"), "delete --group readers", Denied),
        ("GroupService/GetGroup", json!({"name": "readers"}), "describe --group readers", Denied),
        ("GroupService/ListGroups", json!({}), "describe --group readers", EmptyList),
        (
            "GroupService/ResetGroupOffsets",
            with(named("readers"), "latest", json!(true)),
            "read --group readers",
            Denied,
        ),
        ("MirrorService/CreateMirror", mirror("new"), alter, Denied),
        ("MirrorService/DeleteMirror", named("idle"), alter, Denied),
        ("MirrorService/FailOverMirror", named("old"), alter, Denied),
        ("MirrorService/GetMirror", json!({"name": "old"}), describe, Denied),
        ("MirrorService/ListMirrors", json!({}), describe, Denied),
        ("MirrorService/PromoteMirror", named("old"), alter, Denied),
        ("MirrorService/SetMirrorPaused", named("old"), alter, Denied),
        ("MirrorService/UpdateMirror", mirror("old"), alter, Denied),
        ("MirrorService/VerifyMirror", json!({"name": "old"}), alter, Denied),
        ("MonitorService/GetHealth", json!({}), describe, Denied),
        (
            "MonitorService/GetTopicFigures",
            json!({"name": "spare"}),
            "describe --topic spare",
            Denied,
        ),
        ("MonitorService/ListGroupFigures", json!({}), "describe --group readers", EmptyList),
        ("MonitorService/ListRecentEvents", json!({}), describe, Denied),
        ("MonitorService/ListTopicFigures", json!({}), "describe --topic spare", EmptyList),
        ("RecordService/PreviewRule", json!({"topic": "orders", "steps": filters}), alter, Denied),
        (
            "RecordService/PreviewView",
            json!({"view": "shown", "principal": "User:x"}),
            "describe --topic shown",
            Denied,
        ),
        ("RecordService/ProduceRecord", json!({"topic": "spare"}), "write --topic spare", Denied),
        ("RecordService/ReadRecords", json!({"topic": "spare"}), "read --topic spare", Denied),
        ("PluginService/GetAttachment", json!({"name": "attached"}), describe, Denied),
        ("PluginService/CreateSecret", named("new"), alter, Denied),
        ("PluginService/DeleteSecret", named("spare"), alter, Denied),
        ("PluginService/ListRefusals", json!({}), alter, EmptyList),
        ("PluginService/ListSecrets", json!({}), describe, Denied),
        ("PluginService/RevertAttachment", named("attached"), alter, Denied),
        (
            "PluginService/TryRule",
            json!({"topic": "orders", "steps": filters, "samples": [{}]}),
            alter,
            Denied,
        ),
        ("PluginService/DeleteAttachment", named("attached"), alter, Denied),
        ("PluginService/DeletePlugin", named("spare"), alter, Denied),
        ("PluginService/DeployPlugin", with(named("new"), "module", json!(module)), alter, Denied),
        (
            "PluginService/GetModule",
            json!({"plugin": "spare"}),
            "describe-configs --cluster",
            Denied,
        ),
        ("PluginService/GetPlugin", json!({"name": "spare"}), describe, Denied),
        ("PluginService/ListAttachments", json!({}), describe, Denied),
        ("PluginService/ListPlugins", json!({}), describe, Denied),
        (
            "PluginService/PutAttachment",
            checked("attachment", json!({"plugin": "spare", "cluster": true})),
            alter,
            Denied,
        ),
        ("PluginService/RollbackPlugin", with(named("spare"), "version", json!(1)), alter, Denied),
        (
            "PluginService/SetPluginDisabled",
            with(named("spare"), "disabled", json!(true)),
            alter,
            Denied,
        ),
        ("PluginService/StreamPluginLogs", json!({"plugin": "spare"}), alter, Denied),
        ("RemoteStorageService/ListRemoteTopics", json!({}), alter, Denied),
        ("RemoteStorageService/RestoreTopic", json!({"topic": "none"}), alter, Denied),
        (
            "SchemaService/DeleteSchema",
            checked("subject", json!("spare-key")),
            "delete --topic spare",
            Denied,
        ),
        ("SchemaService/GetSchema", json!({"id": 1}), "describe --topic spare", Denied),
        (
            "SchemaService/GetSchemaSettings",
            json!({"subject": "spare-key"}),
            "describe --topic spare",
            Denied,
        ),
        (
            "SchemaService/GetSubject",
            json!({"subject": "spare-key"}),
            "describe --topic spare",
            Denied,
        ),
        ("SchemaService/ListSubjects", json!({}), "describe --topic spare", EmptyList),
        (
            "SchemaService/RegisterSchema",
            with(
                checked("subject", json!("spare-key")),
                "schema",
                json!({"format": 1, "text": "\"long\""}),
            ),
            "write --topic spare",
            Denied,
        ),
        (
            "SchemaService/UpdateSchemaSettings",
            checked("reset_config", json!(true)),
            "alter-configs --cluster",
            Denied,
        ),
        ("TopicService/CreateTopic", named("new"), "create --topic new", Denied),
        ("TopicService/DeleteTopic", named("spare"), "delete --topic spare", Denied),
        ("TopicService/GetTopic", json!({"name": "spare"}), "describe --topic spare", Denied),
        ("TopicService/ListTopics", json!({}), "describe --topic spare", EmptyList),
        (
            "TopicService/UpdateTopic",
            with(named("spare"), "partitions", json!(2)),
            "alter --topic spare",
            Denied,
        ),
        ("ViewService/CreateView", view("new"), alter, Denied),
        ("ViewService/DeleteView", named("shown"), alter, Denied),
        ("ViewService/GetView", json!({"name": "shown"}), "describe-configs --topic shown", Denied),
        ("ViewService/ListViews", json!({}), "describe-configs --topic shown", EmptyList),
        ("ViewService/RevertView", named("shown"), alter, Denied),
        ("ViewService/UpdateView", view("shown"), alter, Denied),
    ]
}

#[test]
fn every_call_needs_its_right() {
    let mut broker = Broker::new(&GUARDED);
    broker.set(&format!("remote.storage.url=file://{}/remote", broker.folder().display()));
    broker.restart();
    let source = Broker::start(&[]);
    source.admin(&["topic create copied"]);
    let mut served = BTreeSet::new();
    for service in
        grpcurl(&broker, &[], &["list"]).succeeds().lines().filter(|it| it.starts_with("tidegate."))
    {
        let methods = grpcurl(&broker, &[], &["list", service]).succeeds();
        served.extend(
            methods.lines().map(|it| it.replace("tidegate.admin.v1.", "").replace('.', "/")),
        );
    }
    assert_eq!(
        served,
        calls(&source).iter().map(|row| row.0.to_owned()).collect(),
        "each call needs a row"
    );

    let module = in_checkout("plugins/host/modules/round-robin.wasm");
    broker.write_file("module", std::fs::read(module).unwrap());
    broker.write_file("key.avsc", "\"int\"");
    for line in [
        "schema register spare-key key.avsc",
        "topic create orders",
        "topic create spare",
        "plugin deploy module --name spare",
        "plugin attach key-hash --topic orders --name attached",
        "plugin attach key-hash --topic orders --name attached --param algorithm=crc32",
        "view create shown --topic orders --plugin header-filter --param name=a --param equals=c",
        "view alter shown --plugin header-filter --param name=a --param equals=b",
        "secret create spare",
        &format!("mirror create old --from {} --topic-pattern copied", source.kafka),
        &format!("mirror create idle --from {} --topic-pattern none", source.kafka),
        "group alter readers --config consumer.session.timeout.ms=50000",
        "plugin attach topic-rules --topic-pattern wide --param max-partitions=1",
        "group reset-offsets readers --create --topic orders --to-earliest",
        "acl create --principal User:holder --operation read --topic orders",
    ] {
        as_root(&broker, line).succeeds();
    }
    // This gives `ListRefusals` something to hide.
    as_root(&broker, "topic create wide --partitions 2").fails_with("topic-rules");
    let login = |user: &str| {
        format!("authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:secret")))
    };
    let (nobody, holder) = (login("nobody"), login("holder"));
    for (method, request, right, without) in calls(&source) {
        let refusal =
            if without == Without::Denied { Err("PermissionDenied".into()) } else { Ok(json!({})) };
        assert_eq!(call(&broker, &[], method, &request), refusal, "{method} as anonymous");
        assert_eq!(
            call(&broker, &["-H", &nobody], method, &request),
            refusal,
            "{method} without rights"
        );

        holding(&broker, &[right], || {
            // This stream never ends, and grpcurl cannot stop after one message.
            if method == "EventService/Watch" {
                broker
                    .admin(&["watch --after-revision 0 --count 1 --user holder --password secret"]);
                return;
            }
            let outcome = call(&broker, &["-H", &holder], method, &request);
            match method {
                "ClusterService/RemoveBroker" | "RemoteStorageService/RestoreTopic" => {
                    assert_eq!(outcome, Err("NotFound".into()))
                }
                _ => assert!(
                    outcome.is_ok() && outcome != refusal,
                    "{method} with its right: {outcome:?}"
                ),
            }
        });
    }
}

#[test]
fn a_guarded_port_takes_a_password_or_a_certificate() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let mut broker = Broker::new(&GUARDED);
    broker.set("listener.security.protocol.map=ADMIN:SASL_SSL");
    broker.set(&format!("ssl.keystore.location={}", authority.issue("broker").display()));
    broker.set(&format!("ssl.truststore.location={}", authority.certificate().display()));
    broker.set("listener.name.admin.ssl.client.auth=requested");
    broker.restart();
    let trusting =
        |authority: &Authority| format!("--tls-ca {}", authority.certificate().display());
    let showing = |authority: &Authority| {
        format!("--tls-cert {0} --tls-key {0}", authority.issue("ops").display())
    };
    let (tls, identity) = (trusting(&authority), showing(&authority));

    broker.cli("user list").fails_with("--tls-ca");
    broker.cli(&format!("user list {}", trusting(&stranger))).fails_with("certificate");
    broker.cli(&format!("user list {tls} {}", showing(&stranger))).fails_with("--tls-cert");
    broker.cli(&format!("user list {tls}")).fails_with("needs a login");
    broker
        .cli(&format!("user list {tls} --user root --password wrong"))
        .fails_with("Invalid username or password");
    broker.cli(&format!("user list {tls} {identity}")).fails_with("User:CN=ops");
    as_root(
        &broker,
        &format!("acl create {tls} --principal User:CN=ops --operation alter --cluster"),
    )
    .succeeds();

    broker
        .cli_command(&format!("user set ann {tls} {identity}"))
        .run_with_input("open:sesame\n")
        .succeeds();
    broker.cli(&format!("topic list {tls} --user ann --password open:sesame")).succeeds();
    broker.admin(&[&format!("user delete ann {tls} {identity}")]);
    broker
        .cli(&format!("topic list {tls} --user ann --password open:sesame"))
        .fails_with("Invalid username");
    let audit = as_root(&broker, &format!("audit {tls}")).succeeds();
    assert!(audit.contains("User:CN=ops") && !(audit + &broker.process().log()).contains("sesame"));
}

#[test]
fn an_export_fails_rather_than_leave_out_configs_that_its_caller_may_not_see() {
    let broker = Broker::start(&GUARDED);
    as_root(&broker, "topic create orders --config retention.ms=-1").succeeds();
    let export = || broker.cli("export --user holder --password secret");
    holding(&broker, &["describe,describe-configs --cluster", "describe --topic orders"], || {
        export().fails_with("topic orders needs DESCRIBE_CONFIGS");
        holding(&broker, &["describe-configs --topic orders"], || {
            assert!(export().succeeds().contains("retention.ms"));
        });
    });
}
