//! Versions, deletes, settings and imports.

use tidegate_compat::Run;

use super::*;

#[test]
fn a_subject_takes_only_compatible_versions() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    let register = "POST /subjects/a%2Fb/versions";
    let (bare, needy) = (record(json!([])), record(json!([{"name": "n", "type": "int"}])));
    let lenient = record(json!([{"name": "n", "type": "int", "default": 0}]));
    registry.refuses("GET /subjects/a%2Fb/versions", &NONE, 40401);
    registry.refuses(register, &json!({"schema": "{"}), 42201);
    assert_eq!([(); 2].map(|()| registry.ok(register, &bare)["id"].clone()), [1, 1]);
    assert_eq!(registry.ok("POST /subjects/other/versions", &bare)["id"], 1);
    assert!(registry.refuses(register, &needy, 409).contains("field n: version 1 lacks it"));
    registry.refuses("POST /subjects/a%2Fb", &needy, 40403);
    assert_eq!(registry.ok(register, &lenient)["version"], 2);

    let is_compatible = |path| {
        let call = format!("POST /compatibility/subjects/a%2Fb/{path}");
        registry.ok(&call, &needy)["is_compatible"].clone()
    };
    assert_eq!(
        ["versions", "versions/latest", "versions/1"].map(is_compatible),
        [true, true, false]
    );
    registry.refuses("GET /config/a%2Fb", &NONE, 40408);
    registry.refuses("PUT /config", &json!({"compatibility": "SOME"}), 42203);
    registry.ok("PUT /config", &json!({"compatibility": "BACKWARD_TRANSITIVE"}));
    registry.refuses(register, &needy, 409);
    registry.ok("PUT /config/a%2Fb", &json!({"compatibility": "NONE", "normalize": true}));
    registry.ok(register, &json!({"schema": r#"{"type": "int"}"#}));
    assert_eq!(registry.get("/subjects/a%2Fb/versions/latest/schema"), "int");
    assert_eq!(registry.ok("DELETE /config/a%2Fb", &NONE)["compatibilityLevel"], "NONE");

    assert_eq!(registry.get("/subjects"), json!(["a/b", "other"]));
    assert_eq!(registry.get("/schemas/ids/1/subjects?offset=1"), json!(["other"]));
    assert_eq!(registry.get("/schemas?latestOnly=true")[0]["version"], 3);
    registry.refuses("GET /subjects/other/versions/2", &NONE, 40402);
    registry.refuses("GET /subjects/other/versions/0", &NONE, 42202);
    registry.refuses("GET /schemas/ids/9", &NONE, 40403);
}

#[test]
fn a_schema_that_is_still_needed_is_not_deleted() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    broker.admin(&["topic create full", "topic create empty"]);
    let used = registry.ok("POST /subjects/full-value/versions", &record(json!([])));
    assert_eq!(write(&broker, "full", &used, Naming::Prefix, b""), ErrorCode::NONE);
    registry.ok("POST /subjects/empty-value/versions", &referring_to("full-value"));
    assert_eq!(registry.get("/subjects/full-value/versions/1/referencedby"), json!([2]));
    registry.refuses("DELETE /subjects/full-value", &NONE, 42206);

    registry.refuses("DELETE /subjects/empty-value?permanent=true", &NONE, 40405);
    registry.refuses("DELETE /subjects/empty-value/versions/1?permanent=true", &NONE, 40407);
    assert_eq!(registry.ok("DELETE /subjects/empty-value/versions/latest", &NONE), 1);
    registry.refuses("DELETE /subjects/empty-value/versions/1", &NONE, 40406);
    registry.refuses("DELETE /subjects/empty-value", &NONE, 40404);
    assert_eq!(registry.get("/subjects?deletedOnly=true"), json!(["empty-value"]));
    registry.get("/schemas/ids/2");
    assert_eq!(registry.ok("DELETE /subjects/empty-value?permanent=true", &NONE), json!([1]));
    registry.refuses("GET /schemas/ids/2", &NONE, 40403);

    registry.ok("DELETE /subjects/full-value", &NONE);
    let refusal = registry.refuses("DELETE /subjects/full-value?permanent=true", &NONE, 42206);
    assert!(refusal.contains("offset 0 of full-0"), "{refusal}");
    registry.ok("DELETE /subjects/full-value?permanent=true&force=true", &NONE);
    assert_eq!(registry.get("/subjects?deleted=true"), json!([]));
    let audit = broker.cli_command("audit").run().succeeds();
    assert!(audit.contains("permanent delete of versions [1]"), "{audit}");
}

#[test]
fn an_import_keeps_ids_guids_and_rules() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    let (register, guid) = ("POST /subjects/s/versions", "f0000000-1111-2222-3333-444444444444");
    let rules = json!({"domainRules": [{"name": "check"}]});
    let imported = json!({
        "schema": "\"int\"", "id": 500, "version": 7, "guid": guid, "ruleSet": rules,
        "metadata": {"properties": {"major": "1"}},
    });
    registry.refuses(register, &imported, 42205);
    registry.ok("PUT /mode", &json!({"mode": "IMPORT"}));
    registry.ok(register, &imported);
    registry.refuses(register, &json!({"schema": "\"long\"", "id": 500}), 42205);
    let found = registry.get("/subjects/s/metadata?key=major&value=1");
    assert_eq!([&found["id"], &found["version"]], [500, 7]);
    assert_eq!(registry.get(&format!("/schemas/guids/{guid}"))["id"], 500);

    registry.ok("PUT /mode", &json!({"mode": "READONLY"}));
    registry.refuses(register, &json!({"schema": "\"long\""}), 42205);
    assert_eq!(registry.ok(register, &json!({"schema": "\"int\""}))["id"], 500);
    registry.ok("PUT /mode/s", &json!({"mode": "READWRITE"}));
    let next = registry.ok(register, &json!({"schema": "\"long\""}));
    assert_eq!([&next["id"], &next["version"], &next["ruleSet"]], [&json!(501), &json!(8), &rules]);
    registry.refuses("PUT /mode/s", &json!({"mode": "IMPORT"}), 42205);

    let wordy = json!({"schema": r#"{"type": "long"}"#});
    assert_eq!(registry.ok(&format!("{register}?normalize=true"), &wordy)["id"], 501);
    registry.ok("PUT /mode", &json!({"mode": "READONLY_OVERRIDE"}));
    registry.refuses(register, &json!({"schema": "\"double\""}), 42205);
}

#[test]
fn references_may_lead_to_two_versions_of_one_name() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    let register = |subject: &str, text: &str, references: &[(&str, u32)]| {
        let reference = |(name, version): &(&str, u32)| json!({"name": name, "subject": name, "version": version});
        let imports =
            String::from_iter(references.iter().map(|it| format!("import \"{}\";", it.0)));
        let body = json!({
            "schemaType": "PROTOBUF",
            "schema": format!("syntax = \"proto3\"; {imports} {text}"),
            "references": Vec::from_iter(references.iter().map(reference)),
        });
        registry.ok(&format!("POST /subjects/{subject}/versions"), &body)
    };
    register("money.proto", "message Money {}", &[]);
    register("user.proto", "message User { Money owed = 1; }", &[("money.proto", 1)]);
    register("money.proto", "message Money {} message Tax {}", &[]);
    let order = "message Order { User user = 1; Tax tax = 2; }";
    assert_eq!(register("order", order, &[("money.proto", 2), ("user.proto", 1)])["id"], 4);
}
