//! A Spring Kafka application.

use tidegate_compat::{Broker, Process, Server, java};

/// `settings` are the listener, the group and `auto.offset.reset`.
fn start(broker: &Broker, [listener, group, reset]: [&str; 3]) -> Process {
    let options = format!(
        "-Dbootstrap={} -Dtopic=orders -Dlistener={listener} -Dgroup={group} -Dreset={reset}",
        broker.bootstrap()
    );
    Process::spawn(java("SpringApp").env("JDK_JAVA_OPTIONS", options))
}

#[track_caller]
fn expect(app: &mut Process, lines: &[&str]) {
    lines.iter().for_each(|&line| assert_eq!(app.next_line().as_deref(), Some(line)));
}

#[test]
fn acknowledgements_auto_commit_and_offset_reset_behave() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    start(&broker, ["manual", "g", "earliest"]).finish().fails_with("missingTopicsFatal is true");
    broker.admin(&["topic create orders"]);

    let mut app = start(&broker, ["manual", "g", "earliest"]);
    expect(&mut app, &["idle"]);
    app.write("1\n2\n3\n4\n");
    expect(&mut app, &["1", "2", "3", "4"]);
    app.finish().succeeds();
    assert_eq!(broker.records("orders")[0].text(), r#"{"id":1}"#);

    for (settings, lines) in [
        (["automatic", "g", "none"], &["3", "4", "idle"][..]),
        (["automatic", "g", "none"], &["idle"]),
        (["automatic", "early", "earliest"], &["1", "2", "3", "4", "idle"]),
        (["automatic", "late", "latest"], &["idle"]),
        (["automatic", "new", "none"], &["stopped NO_OFFSET"]),
    ] {
        let mut app = start(&broker, settings);
        expect(&mut app, lines);
        app.finish().succeeds();
    }
}

#[test]
fn a_failing_record_goes_through_the_retry_topics_to_the_dead_letters() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut app = start(&broker, ["retrying", "g", "earliest"]);
    expect(&mut app, &["idle"]);
    app.write("7\n");
    expect(&mut app, &["7 orders", "7 orders-retry-100", "7 orders-retry-200", "7 orders-dlt"]);
}
