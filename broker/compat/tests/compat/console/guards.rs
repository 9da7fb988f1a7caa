//! Who can reach the console, and what each person sees there.

use tidegate_compat::Run;

use super::*;

#[test]
fn only_its_own_names_and_pages_are_answered() {
    let mut broker = Broker::new(&["admin.allowed.hosts=kafka.example,*.svc.example"]);
    broker.set("advertised.listeners=PLAINTEXT://one.example:9092");
    broker.restart();
    let address = format!("console=http://{}/", broker.admin);
    tidegate_compat::wait_until("the address", || broker.process().log().contains(&address));
    for line in ["GET /console/topics", "GET /console/files/main.js", "GET /registry/subjects"] {
        for host in ["localhost:1", "[::1]:1", "one.example", "kafka.example", "a.svc.example"] {
            assert_eq!(http(&broker, line, &format!("Host: {host}\r\n"), "").0, 200, "{host}");
        }
        let (status, _, body) = http(&broker, line, "Host: other.example\r\n", "");
        assert!(status == 403 && body.contains("admin.allowed.hosts"), "{line}: {body}");
    }
    let create = |headers: &str| {
        let line = "POST /console/api/TopicService/CreateTopic";
        http(&broker, line, headers, r#"{"name": "orders"}"#).0
    };
    for origin in ["http://other.example", "http://localhost:2", "null"] {
        assert_eq!(create(&format!("Host: localhost:1\r\nOrigin: {origin}\r\n")), 403, "{origin}");
    }
    assert_eq!(create("Host: localhost:1\r\n"), 403);
    assert_eq!(create("Host: other.example\r\nOrigin: http://other.example\r\n"), 403);
    assert_eq!(create("Host: kafka.example\r\nOrigin: https://kafka.example\r\n"), 200);

    let (_, head, _) = http(&broker, "GET /console/", "Host: localhost\r\n", "");
    for part in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
        assert!(head.contains(part), "{head}");
    }
    Page::open(&broker).refuses("TopicService/GetTopic", &json!({"nam": "x"}), "nam");
    let wrong = Broker::new(&["admin.allowed.hosts=https://kafka.example"]);
    wrong.serve_command().run().fails_with("with no scheme");
}

#[test]
fn a_session_takes_its_cookie_and_its_proof_until_it_is_ended() {
    let settings =
        ["listener.security.protocol.map=ADMIN:SASL_PLAINTEXT", "bootstrap.users=ann:secret"];
    let broker = Broker::start(&settings);
    let (page, list) = (Page::log_in(&broker, "ann"), "TopicService/ListTopics");
    Page::open(&broker).refuses(list, &json!({}), "401");
    for half in ["Cookie", "X-Tidegate-Proof"] {
        let headers = page.headers.replace(half, "X-Other");
        Page { broker: &broker, headers }.refuses(list, &json!({}), "401");
    }
    page.call("TopicService/CreateTopic", &json!({"name": "orders"}));
    let events = page.call("MonitorService/ListRecentEvents", &json!({"text": "orders"}));
    assert_eq!(events["events"][0]["principal"], "User:ann");
    assert_eq!(events["events"][0]["clientId"], "tidegate-console");
    page.call("session/end", &json!({}));
    page.refuses(list, &json!({}), "the session has ended");
}

#[test]
fn the_reader_of_a_view_sees_nothing_of_its_topic() {
    let broker = start_with_rules(&[
        "acl.enable=true",
        "super.users=User:ANONYMOUS",
        "bootstrap.users=ann:secret,bob:secret",
    ]);
    broker.admin(&[
        "topic create orders",
        "view create mine --topic orders --where value.owner==principal --mask card",
        "acl create --principal User:* --operation read --topic mine",
        "acl create --principal User:bob --operation read --topic orders",
    ]);
    let orders = r#"{"owner":"User:ann","card":"4111"}
{"owner":"User:bob","card":"4222"}"#;
    broker.cli_command("produce orders").run_with_input(orders).succeeds();

    let ann = Page::log_in(&broker, "ann");
    assert_eq!(ann.values(json!({"topic": "mine"})), [r#"{"owner":"User:ann"}"#]);
    for search in [json!({"text": "4111"}), json!({"expression": "has(value.card)"})] {
        assert_eq!(ann.values(json!({"topic": "mine", "search": search})), [""; 0]);
    }
    let listed = ann.call("MonitorService/ListTopicFigures", &json!({}));
    assert!(listed["total"] == 1 && !listed.to_string().contains("orders"), "{listed}");
    assert_eq!(listed["topics"][0].get("sizeBytes"), None);
    let as_ann = json!({"view": "mine", "principal": "User:ann"});
    let rule =
        json!({"topic": "orders", "steps": [{"plugin": "where", "params": {"expr": "true"}}]});
    ann.refuses("RecordService/ReadRecords", &json!({"topic": "orders"}), "403");
    ann.refuses("RecordService/PreviewView", &as_ann, "403");
    ann.refuses("RecordService/PreviewRule", &rule, "403");
    let views = broker.cli("view list -o json --user ann --password secret").json();
    assert_eq!((&views[0]["name"], &views[0]["topic"]), (&json!("mine"), &json!("")));

    let bob = Page::log_in(&broker, "bob");
    let records = &bob.call("RecordService/PreviewView", &as_ann)["records"];
    assert_eq!([&records[0]["verdict"], &records[1]["verdict"]], ["dropped", "rewritten"]);
    let audit = broker.cli("audit").succeeds();
    let previews: Vec<_> = audit.lines().filter(|line| line.contains("previewed")).collect();
    assert!(previews.len() == 1 && previews[0].contains("User:bob"), "{audit}");
    // The right to change rules is no right to read.
    broker.admin(&["acl create --principal User:ann --operation alter --cluster"]);
    ann.refuses("RecordService/PreviewRule", &rule, "403");
}
