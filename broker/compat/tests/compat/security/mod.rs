//! Logins, certificates, ACLs and quotas.

mod admin_calls;
mod bare_tokens;
mod certificates;
mod kafka_apis;
mod kafka_files;
mod logins;
mod oauth;
mod ports;
mod quotas;
mod refusals;
mod scripts;
mod sessions;
mod tenants;
mod violations;

use tidegate_compat::{Broker, Finished, Port, Wire};

/// Each of these users has the password "secret". Only root has any rights.
const GUARDED: [&str; 5] = [
    "acl.enable=true",
    "super.users=User:root",
    "bootstrap.users=root:secret,nobody:secret,holder:secret",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
];

pub fn as_root(broker: &Broker, line: &str) -> Finished {
    broker.cli(&format!("{line} --user root --password secret"))
}

/// Runs `test` while the user `holder` has these rights, each as `acl create` takes it.
pub fn holding(broker: &Broker, rights: &[&str], test: impl FnOnce()) {
    let change = |verb| {
        for right in rights {
            as_root(broker, &format!("acl {verb} --principal User:holder --operation {right}"))
                .succeeds();
        }
    };
    change("create");
    test();
    change("delete");
}

/// A guarded broker, whose usual Kafka port is anonymous, and its second port, which takes logins.
pub fn with_login_port() -> (Broker, Port) {
    let (mut broker, port) = (Broker::new(&GUARDED), Port::reserve());
    broker.set(&format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{port}", broker.kafka));
    broker.restart();
    (broker, port)
}

pub fn log_in(port: &Port, user: &str) -> Wire {
    Wire::log_in(&port.to_string(), user, "secret")
}
