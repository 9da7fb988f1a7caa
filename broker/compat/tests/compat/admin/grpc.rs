//! The API as grpcurl and a generated client see it.

use tidegate_compat::{Process, in_checkout, wait_until};

use super::*;

#[test]
fn reflection_and_health_answer() {
    let broker = Broker::start(&[]);
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let services = grpcurl(&broker, &["-d", r#"{"list_services": ""}"#], &[&method]).succeeds();
        assert!(services.contains("tidegate.admin.v1.ViewService"), "{version}: {services}");
    }
    for service in ["", "tidegate.admin.v1.TopicService"] {
        let request = json!({"service": service}).to_string();
        let health = grpcurl(&broker, &["-d", &request], &["grpc.health.v1.Health/Check"]).json();
        assert_eq!(health["status"], "SERVING");
    }
}

#[test]
fn each_mistake_has_its_status_and_changes_nothing() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create orders",
        "plugin attach topic-rules --cluster --param max-partitions=4",
    ]);
    let before = cluster_revision(&broker);
    let view = |filter: Value| json!({"view": {"name": "v", "topic": "orders", "filters": [filter]}, "validate_only": true});
    let attachment = json!({"plugin": "key-hash", "topic": "orders"});
    let cases = [
        ("TopicService/CreateTopic", json!({"name": "orders"}), "AlreadyExists"),
        ("TopicService/CreateTopic", json!({"name": "a b"}), "InvalidArgument"),
        ("TopicService/CreateTopic", json!({"name": "a", "partitions": 0}), "InvalidArgument"),
        (
            "TopicService/CreateTopic",
            json!({"name": "a", "partitions": u32::MAX}),
            "InvalidArgument",
        ),
        (
            "TopicService/CreateTopic",
            json!({"name": "a", "replication_factor": 2}),
            "InvalidArgument",
        ),
        (
            "TopicService/CreateTopic",
            json!({"name": "a", "configs": {"retention": "1"}}),
            "InvalidArgument",
        ),
        ("TopicService/CreateTopic", json!({"name": "a", "partitions": 5}), "FailedPrecondition"),
        ("TopicService/CreateTopic", json!({"name": "a", "validate_only": true}), "OK"),
        ("TopicService/GetTopic", json!({"name": "a"}), "NotFound"),
        ("TopicService/ListTopics", json!({"page_token": "?"}), "InvalidArgument"),
        (
            "TopicService/UpdateTopic",
            json!({"name": "orders", "partitions": 2, "expected_revision": 1}),
            "Aborted",
        ),
        (
            "TopicService/UpdateTopic",
            json!({"name": "orders", "partitions": 2, "validate_only": true}),
            "OK",
        ),
        ("TopicService/DeleteTopic", json!({"name": "orders", "expected_revision": 1}), "Aborted"),
        ("TopicService/DeleteTopic", json!({"name": "orders", "validate_only": true}), "OK"),
        ("ViewService/CreateView", json!({}), "InvalidArgument"),
        ("ViewService/CreateView", view(json!({"plugin": "nothing"})), "NotFound"),
        ("ViewService/CreateView", view(json!({"plugin": "header-filter"})), "InvalidArgument"),
        (
            "ViewService/CreateView",
            view(json!({"plugin": "header-filter", "params": {"name": "a", "equals": "b"}})),
            "OK",
        ),
        ("ViewService/UpdateView", view(json!({"plugin": "header-filter"})), "NotFound"),
        (
            "PluginService/PutAttachment",
            json!({"attachment": attachment, "validate_only": true}),
            "OK",
        ),
        (
            "PluginService/PutAttachment",
            json!({"attachment": attachment, "expected_revision": 1}),
            "Aborted",
        ),
        (
            "PluginService/PutAttachment",
            json!({"attachment": {"plugin": "key-hash", "cluster": true, "mode": 99}}),
            "InvalidArgument",
        ),
        ("PluginService/DeletePlugin", json!({"name": "topic-rules"}), "FailedPrecondition"),
        ("GroupService/GetGroup", json!({"name": "nobody"}), "NotFound"),
        ("ClusterService/DrainBroker", json!({"id": 9}), "NotFound"),
        ("AccessService/DeleteAcls", json!({}), "InvalidArgument"),
        (
            "AccessService/PutUser",
            json!({"name": "ann", "password": "p", "validate_only": true}),
            "OK",
        ),
    ];
    for (method, request, expected) in cases {
        let status = call(&broker, &[], method, &request).err().unwrap_or("OK".into());
        assert_eq!(status, expected, "{method} {request}");
    }
    // The one revision since then holds the audit event of the policy's refusal.
    let after = before.as_u64().unwrap() + 1;
    wait_until("the refusal to be audited", || cluster_revision(&broker) != before);
    let events = broker.cli(&format!("audit --after-revision {before} -o json")).json();
    assert_eq!(
        [column(&events, "action"), cluster_revision(&broker)],
        [json!(["refused"]), json!(after)]
    );
}

#[test]
fn the_python_example_runs_against_a_generated_client() {
    let broker = Broker::start(&[]);
    let python = || {
        let mut command = Command::new(installed("python"));
        command.current_dir(broker.folder()).env("PYTHONPATH", ".");
        command
    };
    let protos =
        in_checkout("proto/tidegate/admin/v1").read_dir().unwrap().map(|it| it.unwrap().path());
    let generate = ["-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=.", "-I"];
    python().args(generate).arg(in_checkout("proto")).args(protos).run().succeeds();
    let printed =
        python().arg(in_checkout("proto/examples/automate.py")).arg(broker.admin.to_string()).run();
    let expected =
        "topics: audit billing clicks\nstale update: ABORTED\nnext change: ACTION_UPDATED clicks\n";
    assert_eq!(printed.succeeds(), expected);
}

#[test]
fn the_audit_log_has_both_faces_and_a_watch_resumes_across_a_restart() {
    let mut broker = Broker::start(&[]);
    let start = cluster_revision(&broker);
    let mut watch =
        Process::spawn(&mut broker.cli_command(&format!("watch --after-revision {start} -o json")));
    broker.tool("kafka-topics --create --topic first").succeeds();
    broker.admin(&["topic alter first --config retention.ms=5000"]);
    let watched: Value = [(); 2]
        .map(|()| serde_json::from_str::<Value>(&watch.next_line().unwrap()).unwrap())
        .into();
    assert_eq!(column(&watched, "face"), json!(["kafka", "grpc"]));
    assert_eq!(column(&watched, "action"), json!(["created", "updated"]));
    assert_eq!(column(&watched, "principal"), json!(["User:ANONYMOUS", "User:ANONYMOUS"]));
    assert!(watched[1]["detail"].as_str().unwrap().contains("retention.ms=5000"));
    assert_eq!(broker.cli(&format!("audit --after-revision {start} -o json")).json(), watched);

    assert!(broker.stop().success());
    watch.finish().fails_with("the broker is stopping");
    broker.restart();
    broker.admin(&["topic delete first"]);
    let last = &watched[1]["revision"];
    let missed = broker.cli(&format!("audit --after-revision {last} -o json")).json();
    let missed = missed.as_array().unwrap();
    let resumed =
        broker.cli(&format!("watch --after-revision {last} --count {} -o json", missed.len()));
    let resumed: Vec<Value> =
        resumed.succeeds().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(&resumed, missed);
    assert_eq!(resumed.last().unwrap()["action"], "deleted");
}

#[test]
fn a_message_over_the_limit_and_a_passed_deadline_have_the_codes_of_grpc() {
    let broker = Broker::start(&[]);
    let mut large = Command::new(installed("grpcurl"));
    large.args(["-plaintext", "-d", "@", &broker.admin.to_string()]);
    large.arg("tidegate.admin.v1.TopicService/GetTopic");
    let request = json!({"name": "x".repeat(5 << 20)}).to_string();
    large.run_with_input(&request).fails_with("Code: ResourceExhausted");

    // A real client gives up by itself at its deadline, so this one states a deadline and waits on.
    // The call is slow because a wrong password is delayed.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let status = runtime.block_on(async {
        let socket = tokio::net::TcpStream::connect(broker.admin.to_string()).await.unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request =
            http::Request::post("http://localhost/tidegate.admin.v1.TopicService/ListTopics")
                .header("content-type", "application/grpc")
                .header("authorization", "Basic YTpi")
                .header("grpc-timeout", "20m");
        let (response, _body) = client.send_request(request.body(()).unwrap(), false).unwrap();
        response.await.unwrap().headers()["grpc-status"].clone()
    });
    assert_eq!(status, "4", "DEADLINE_EXCEEDED");
}
