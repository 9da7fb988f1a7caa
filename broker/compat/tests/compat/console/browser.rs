//! The console's main jobs, in Chromium. The steps are in `clients/browser`.

use std::time::Duration;

use tidegate_compat::{Ack, Authority, Provider, Run, Server, ShareMember, browser, wait_until};

use super::*;

#[test]
fn a_topic_is_made_and_its_records_are_read_searched_and_saved() {
    browser(&start_with_rules(&[]), "records").run().succeeds();
}

#[test]
fn a_rule_is_previewed_shadowed_and_enforced() {
    browser(&start_with_rules(&[]), "rules").run().succeeds();
}

#[test]
fn groups_schemas_plugins_mirrors_and_access_are_managed() {
    let settings =
        ["offsets.topic.num.partitions=1", "acl.enable=true", "super.users=User:ANONYMOUS"];
    let (broker, source) = (start_with_rules(&settings), Broker::start(&[]));
    source.cli_command("produce stock").run_with_input("one\n").succeeds();
    broker.admin(&[&format!("mirror create old --from {} --topic-pattern stock", source.kafka)]);
    browser(&broker, "operations").run().succeeds();
}

#[test]
fn a_queue_on_a_view_is_watched_replayed_and_reset() {
    let broker = start_with_rules(&["offsets.topic.num.partitions=1"]);
    broker.admin(&[
        "topic create orders --partitions 101",
        "view create jobs --topic orders --where true",
        "group alter workers --config share.auto.offset.reset=earliest \
         --config errors.deadletterqueue.topic.name=dlq.jobs",
    ]);
    broker.cli_command("produce orders --partition 0").run_with_input("0\n1\n2\n3\n4\n").succeeds();
    let mut worker = ShareMember::join(broker.wire(), "workers", "jobs");
    assert_eq!(worker.await_records(9).len(), 5);
    worker.acknowledge(Ack::Accept, 1..=3);
    worker.acknowledge(Ack::Reject, 4..=4);
    worker.leave();
    wait_until("the dead letter", || {
        broker.cli("dead-letters list jobs").stdout.contains("workers")
    });
    browser(&broker, "queues").run().succeeds();
}

#[test]
fn people_log_in_by_password_and_through_the_provider() {
    log_in(None, None);
}

#[test]
fn people_log_in_over_tls_and_through_a_confidential_client() {
    log_in(Some(&Authority::generate()), Some("a secret: 100%"));
}

fn log_in(authority: Option<&Authority>, client_secret: Option<&str>) {
    let lifetime = Duration::from_secs(10);
    let mut provider = Provider::start(&[], lifetime);
    let mut broker = Broker::new(&[
        "listener.security.protocol.map=ADMIN:SASL_PLAINTEXT",
        "acl.enable=true",
        "super.users=User:root;User:ANONYMOUS",
        "bootstrap.users=root:secret,ann:secret",
        "sasl.oauthbearer.clock.skew.seconds=0",
        "console.oidc.client.id=console",
        "console.oidc.scope=openid kafka",
    ]);
    if let Some(authority) = authority {
        broker.set("listener.security.protocol.map=ADMIN:SASL_SSL");
        broker.set(&format!("ssl.keystore.location={}", authority.issue("broker").display()));
    }
    client_secret.iter().for_each(|it| broker.set(&format!("console.oidc.client.secret={it}")));
    let trust = authority.map(|it| ("TIDEGATE_TLS_CA", it.certificate()));
    let scheme = if authority.is_some() { "https" } else { "http" };
    provider.clients.push(json!({
        "client_id": "console",
        "client_secret": client_secret.unwrap_or("unused"),
        "token_endpoint_auth_method": client_secret.map_or("none", |_| "client_secret_basic"),
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "redirect_uris": [format!("{scheme}://{}/console/login", broker.admin)],
    }));
    provider.restart();
    broker.serve_command().run().fails_with("needs sasl.oauthbearer.expected.issuer");
    provider.settings().iter().for_each(|setting| broker.set(setting));
    add_compiled_rules(&broker);
    broker.restart();
    for line in [
        "topic create orders",
        "view create mine --topic orders --where value.tenant==claims.tenant",
        "acl create --principal User:* --operation read --topic mine",
    ] {
        let line = format!("{line} --user root --password secret");
        broker.cli_command(&line).envs(trust.clone()).run().succeeds();
    }
    let orders = "{\"tenant\":\"acme\"}\n{\"tenant\":\"other\"}\n";
    broker.cli_command("produce orders").run_with_input(orders).succeeds();
    browser(&broker, "logins").envs(trust).arg(lifetime.as_millis().to_string()).run().succeeds();
}
