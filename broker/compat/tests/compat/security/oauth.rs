//! Logins by token, against a real provider.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use tidegate_client::{ClientConfig, Login, TokenSource};
use tidegate_compat::{Client, Job, KeyType, Provider, Record, Server, wait_until};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::{MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest};

use super::*;

const LONG: Duration = Duration::from_secs(600);

/// The usual Kafka port is anonymous, and the second one takes tokens.
fn start(provider: &Provider, settings: &[&str]) -> (Broker, Port) {
    let (mut broker, port) = (Broker::new(&[]), Port::reserve());
    broker.set(&format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{port}", broker.kafka));
    broker.set("sasl.enabled.mechanisms=OAUTHBEARER");
    broker.set("sasl.oauthbearer.clock.skew.seconds=1");
    broker.set("offsets.topic.num.partitions=1");
    provider.settings().iter().for_each(|setting| broker.set(setting));
    settings.iter().for_each(|setting| broker.set(setting));
    broker.restart();
    (broker, port)
}

fn client_properties(provider: &Provider, client: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url={}\n\
         sasl.jaas.config=a.Module required clientId='{client}' clientSecret='secret';",
        provider.token_url()
    )
}

fn connect(port: &Port, token: &str) -> Wire {
    let login = Some(Login::Token(TokenSource::Given(token.into()), Default::default()));
    Wire::connect_with(&port.to_string(), &ClientConfig { login, ..ClientConfig::default() })
}

#[test]
fn one_view_serves_each_tenant_its_own_records_through_several_tokens() {
    let lifetime = Duration::from_secs(8);
    let provider = Provider::start(&["Java", "Librdkafka", "FranzGo"], lifetime);
    // A request may wait behind a slow sync. A client that never renews is still cut off in time.
    let (mut broker, port) = start(&provider, &["sasl.oauthbearer.clock.skew.seconds=5"]);
    broker.admin(&[
        "topic create orders",
        "view create mine --topic orders --where value.tenant==claims.tenant",
    ]);
    let clients = [Client::Java, Client::Librdkafka, Client::FranzGo];
    let job = |client, topic| {
        Job::new(client, &port.to_string(), topic).oauth(&provider, &format!("{client:?}"))
    };
    let mut consumers =
        clients.map(|client| job(client, "mine").group(&format!("{client:?}")).consumer());
    let mut producers = clients.map(|client| job(client, "orders").producer());
    let mut started = None;
    for round in 0.. {
        let order = |client| Record::new(format!(r#"{{"tenant":"{client:?}","round":{round}}}"#));
        for (client, producer) in clients.iter().zip(&mut producers) {
            producer.send([order(client)]);
            producer.flush().remove(0).unwrap();
        }
        for (client, consumer) in clients.iter().zip(&mut consumers) {
            assert_eq!(consumer.take(1)[0].value, order(client).value);
        }
        if started.get_or_insert_with(Instant::now).elapsed() > lifetime * 2 {
            break;
        }
        std::thread::sleep(Duration::from_millis(300));
    }
    let log = broker.process().log();
    assert!(!log.contains("has expired"), "a client was cut off:\n{log}");
    assert_eq!(broker.records("mine"), [], "a reader without claims");
}

#[test]
fn only_a_sound_token_logs_in_on_any_port() {
    let (provider, other) =
        (Provider::start(&["shop", "root"], LONG), Provider::start(&["root"], LONG));
    let settings = [
        "listener.security.protocol.map=ADMIN:SASL_PLAINTEXT",
        "acl.enable=true",
        "super.users=User:root",
    ];
    let (broker, port) = start(&provider, &settings);
    let (root, shop) = (provider.token("root"), provider.token("shop"));
    broker.cli(&format!("topic create orders --token {root}")).succeeds();
    broker.cli(&format!("topic create more --token {shop}")).fails_with("no ACL lets User:shop");

    let part = |token: &str, index| token.split('.').nth(index).unwrap().to_owned();
    let header = |json: &str| format!("{}.{}.", BASE64.encode(json), part(&root, 1));
    for (token, reason) in [
        (format!("{}.{}.{}", part(&shop, 0), part(&root, 1), part(&shop, 2)), "signature is wrong"),
        (provider.token_for("root", "urn:payroll"), "another audience"),
        (other.token("root"), "no key with the token's id"),
        (header(r#"{"alg":"none"}"#), "not a signed JWT"),
        (header(r#"{"alg":"HS256"}"#) + "AAAA", "is not accepted"),
    ] {
        broker.cli(&format!("topic list --token {token}")).fails_with(reason);
        broker
            .cli(&format!("consume orders --bootstrap {port} --token {token}"))
            .fails_with(reason);
    }
    for (token, status) in [(&*root, "200"), ("x", "401")] {
        let mut socket = std::net::TcpStream::connect(broker.admin.to_string()).unwrap();
        write!(socket, "GET /registry/subjects HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert_eq!(&reply[9..12], status);
    }

    let (mut wrong_issuer, keys) = (Broker::new(&[]), provider.issuer() + "/jwks");
    other.settings().iter().for_each(|setting| wrong_issuer.set(setting));
    wrong_issuer.set(&format!("sasl.oauthbearer.jwks.endpoint.url={keys}"));
    wrong_issuer.restart();
    wrong_issuer.cli(&format!("topic list --token {root}")).fails_with("another issuer");

    broker.write_file("client.properties", client_properties(&provider, "root"));
    broker.admin(&[&format!(
        "consume orders --until-end --bootstrap {port} --command-config client.properties"
    )]);
    assert!(
        broker.cli("topic list --command-config client.properties").succeeds().contains("orders")
    );
}

#[test]
fn keys_are_followed_through_rotation_and_kept_through_an_outage() {
    let mut provider = Provider::start(&["shop"], LONG);
    let (broker, _port) = start(&provider, &["sasl.oauthbearer.jwks.endpoint.refresh.ms=100"]);
    let list = |token: &str| broker.cli(&format!("topic list --token {token}"));
    for key in [KeyType::P256, KeyType::Ed25519] {
        let earlier = provider.token("shop");
        provider.rotate(key);
        list(&provider.token("shop")).succeeds();
        list(&earlier).fails_with("no key with the token's id");
    }
    let (mut broker, token) = (broker, provider.token("shop"));
    let failures =
        |broker: &mut Broker| broker.process().log().matches("cannot fetch the identity").count();
    let before = failures(&mut broker);
    provider.stop();
    wait_until("a refresh to fail", || failures(&mut broker) > before);
    broker.admin(&[&format!("topic list --token {token}")]);
}

#[test]
fn a_new_key_is_fetched_for_the_first_token_and_a_mirror_logs_in_by_token() {
    let mut provider = Provider::start(&["shop"], LONG);
    let (source, port) = start(&provider, &[]);
    source.admin(&[&format!("topic create shop.a --token {}", provider.token("shop"))]);
    provider.rotate(KeyType::Rsa(2048));
    source.wire().append(
        "shop.a",
        tidegate_protocol::records::Compression::None,
        &[Record::new(1)],
    );
    let broker = Broker::start(&[]);
    broker.write_file("client.properties", client_properties(&provider, "shop"));
    broker.admin(&[&format!(
        "mirror create old --from {port} --topic-pattern shop.* --source-config client.properties"
    )]);
    crate::mirror::await_copied(&broker, "shop.a");
    assert_eq!(broker.records("shop.a").len(), 1);
}

#[test]
fn a_session_ends_with_its_token_and_cannot_change_its_user() {
    let provider = Provider::start(&["shop", "root"], Duration::from_secs(5));
    let (broker, port) = start(&provider, &[]);
    let token = provider.token("shop");
    let [mut lapsing, mut renewing, mut switching] = [(); 3].map(|()| connect(&port, &token));
    broker.cli(&format!("watch --token {token}")).fails_with("has expired");
    assert!(lapsing.try_call_at(12, &MetadataRequest::default()).is_none());

    let log_in_again = |wire: &mut Wire, user| {
        assert!(
            wire.call(&SaslHandshakeRequest { mechanism: "OAUTHBEARER".into() }).error_code.is_ok()
        );
        let auth_bytes = format!("n,,\x01auth=Bearer {}\x01\x01", provider.token(user)).into();
        wire.call(&SaslAuthenticateRequest { auth_bytes })
    };
    assert!((1..=5000).contains(&log_in_again(&mut renewing, "shop").session_lifetime_ms));
    assert_eq!(renewing.call(&MetadataRequest::default()).brokers.len(), 1);
    assert_eq!(
        log_in_again(&mut switching, "root").error_code,
        ErrorCode::SASL_AUTHENTICATION_FAILED
    );
    assert!(switching.try_call_at(12, &MetadataRequest::default()).is_none());
    assert_eq!(broker.wire().call(&MetadataRequest::default()).brokers.len(), 1);
}

#[test]
fn a_password_session_ends_at_the_listeners_limit() {
    let (mut broker, port) = with_login_port();
    broker.set("connections.max.reauth.ms=300");
    broker.restart();
    let mut wire = log_in(&port, "root");
    wait_until("the session to end", || {
        wire.try_call_at(12, &MetadataRequest::default()).is_none()
    });
}

#[test]
fn two_tokens_of_one_client_are_one_identity_to_a_share_group() {
    let provider = Provider::start(&["shop", "bank"], LONG);
    let (broker, port) = start(&provider, &[]);
    broker.admin(&[
        "topic create jobs",
        "view create mine --topic jobs --where value.tenant==claims.tenant",
        "group alter workers --config share.auto.offset.reset=earliest",
    ]);
    let jobs = ["bank", "shop", "shop"].map(|it| Record::new(format!(r#"{{"tenant":"{it}"}}"#)));
    broker.wire().append("jobs", tidegate_protocol::records::Compression::None, &jobs);
    let mut members = ["shop", "shop", "bank"].map(|client| {
        tidegate_compat::ShareMember::new(
            connect(&port, &provider.token(client)),
            "workers",
            "mine",
        )
    });
    assert_eq!(
        members.each_mut().map(|member| member.heartbeat(0).error_code),
        [ErrorCode::NONE, ErrorCode::NONE, ErrorCode::GROUP_AUTHORIZATION_FAILED]
    );
    assert_eq!([0, 1].map(|it| members[it].await_records(1)), [[(1, 1)], [(2, 1)]]);
}
