//! The console's main jobs, in Chromium. The steps are in `clients/browser`.

use std::time::Duration;

use tidegate_compat::{Provider, Run, browser};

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
fn people_log_in_by_password_and_through_the_provider() {
    let lifetime = Duration::from_secs(4);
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
    provider.clients.push(json!({
        "client_id": "console",
        "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "redirect_uris": [format!("http://{}/console/login", broker.admin)],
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
        broker.admin(&[&format!("{line} --user root --password secret")]);
    }
    let orders = "{\"tenant\":\"acme\"}\n{\"tenant\":\"other\"}\n";
    broker.cli_command("produce orders").run_with_input(orders).succeeds();
    browser(&broker, "logins").arg(lifetime.as_millis().to_string()).run().succeeds();
}
