//! Requests that pass the registry's limits.

use std::net::TcpListener;

use super::*;

#[test]
fn a_request_past_a_limit_is_refused_with_its_cause() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    let int = |field: &str, value: Value| json!({"schema": "\"int\"", field: value});
    let of_type = |format: &str, text: String| json!({"schemaType": format, "schema": text});
    let nested = |open: &str, close: &str, depth| open.repeat(depth) + &close.repeat(depth);
    let reference = |name: String| json!({"name": name, "subject": "base", "version": 1});
    let large = json!({"properties": {"a": "x".repeat(64 << 10)}});
    // Nothing may call it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a", listener.local_addr().unwrap());
    registry.ok("POST /subjects/base/versions", &record(json!([])));
    for (request, cause) in [
        (of_type("AVRO", " ".repeat((1 << 20) + 1)), "larger than 1048576 bytes"),
        (of_type("AVRO", nested("[", "]", 101)), "levels deep"),
        (of_type("JSON", nested("[", "]", 100_000)), "levels deep"),
        (of_type("PROTOBUF", nested("message M {", "}", 33)), "levels deep"),
        (int("references", (0..101).map(|it| reference(it.to_string())).collect()), "100 schemas"),
        (int("references", json!([reference("x".repeat(1025))])), "1024 bytes"),
        (int("metadata", large.clone()), "65536 bytes"),
        (int("ruleSet", large), "65536 bytes"),
        (of_type("JSON", json!({"$ref": url}).to_string()), &url),
        (of_type("PROTOBUF", format!("import \"{url}\";")), "invalid import path"),
    ] {
        let refusal = registry.refuses("POST /subjects/s/versions", &request, 42201);
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let named = |bytes| format!("POST /subjects/{}/versions", "s".repeat(bytes));
    registry.refuses(&named(513), &record(json!([])), 42208);
    registry.ok(&named(512), &record(json!([])));
    // With its quotes, the body is one byte too large.
    registry.refuses(&named(1), &json!("x".repeat((4 << 20) - 1)), 413);
    assert_eq!(registry.get("/subjects").as_array().unwrap().len(), 2);
}
