//! Tiered topics and their schemas, after a restore or a start from a backup.

use std::path::Path;

use serde_json::json;
use tidegate_compat::{Run, now_ms};

use super::bad_disk::flip_bit;
use super::tiered::{TIERED, await_offloaded, objects, offsets, use_store, with_folder_store};
use super::*;
use crate::registry::Registry;

fn register(broker: &Broker, subject: &str, kind: &str) -> Value {
    let schema = json!({"schema": format!("{kind:?}")});
    Registry::of(broker).ok(&format!("POST /subjects/{subject}/versions"), &schema)["id"].take()
}

/// A running broker with the empty tiered topic `t`, whose data folder has been copied to `backup`.
fn backed_up(store: &Path, backup: &Path) -> Broker {
    let mut broker = with_folder_store(store);
    create_on(&broker, "t", &[1], &TIERED);
    broker.stop();
    copy_over(&broker.data_dir(), backup);
    broker.restart();
    broker
}

/// Whether the store has an object whose name starts like this, and that has this text.
fn stores(folder: &Path, object: &str, text: &str) -> bool {
    objects(folder, ".json").into_iter().any(|path| {
        path.file_name().unwrap().to_string_lossy().starts_with(object)
            && std::fs::read_to_string(path).is_ok_and(|it| it.contains(text))
    })
}

#[test]
fn a_restore_stops_for_a_reference_that_clashes_and_for_a_description_that_it_cannot_get() {
    let folder = tempfile::tempdir().unwrap();
    let (broker, other) = (with_folder_store(folder.path()), with_folder_store(folder.path()));
    let common = |field: &str| {
        let fields = json!([{"name": field, "type": "int"}]);
        json!({"schema": json!({"type": "record", "name": "Common", "fields": fields}).to_string()})
    };
    Registry::of(&broker).ok("POST /subjects/common/versions", &common("cents"));
    Registry::of(&other).ok("POST /subjects/common/versions", &common("euros"));
    let references = json!([{"name": "Common", "subject": "common", "version": 1}]);
    let referrer = json!({"schema": r#"["null", "Common"]"#, "references": references});
    Registry::of(&broker).ok("POST /subjects/t-value/versions", &referrer);
    create_on(&broker, "t", &[1], &TIERED);
    let description = eventually("the description", || objects(folder.path(), "topic.json").pop());
    other.cli("remote restore t").fails_with("it refers to version 1 of common");

    // A deleted version stays deleted, even if another deleted one refers to it.
    let empty = with_folder_store(folder.path());
    broker.admin(&["schema delete t-value", "schema delete common"]);
    Registry::of(&broker).ok("POST /subjects/marker/versions", &common("later"));
    wait_until("the store to have that", || stores(folder.path(), "schemas.json", "marker"));
    empty.admin(&["remote restore t"]);
    assert_eq!(Registry::of(&empty).ok("GET /subjects", &json!(null)), json!(["marker"]));

    // A link to itself cannot be read.
    std::fs::remove_file(&description).unwrap();
    std::os::unix::fs::symlink(&description, &description).unwrap();
    other.cli("remote list").fails_with("remote storage");
}

#[test]
fn a_quorum_that_is_recovered_from_old_metadata_keeps_the_later_uploads() {
    let folder = tempfile::tempdir().unwrap();
    let mut broker = with_folder_store(folder.path());
    create_on(&broker, "t", &[1], &TIERED);
    let log = broker.data_dir().join("metadata/log");
    let known_bytes = log.metadata().unwrap().len();
    write_large(&broker, "t", 0..25, now_ms() - 100_000);
    await_offloaded(&broker, "t", 20);
    broker.kill();
    flip_bit(&log, known_bytes * 8 + 100);
    broker.recover_quorum_command().run().succeeds();
    broker.restart();
    write_large(&broker, "t", 25..45, now_ms() - 100_000);
    await_offloaded(&broker, "t", 40);
    assert_eq!(offsets(&broker.records("t")), Vec::from_iter(0..45));
}

#[test]
fn a_cluster_from_a_backup_leaves_later_uploads_alone_and_can_restore_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut broker = with_folder_store(folder.path());
    create_on(&broker, "t", &[1], &TIERED);
    register(&broker, "early", "string");
    register(&broker, "reused", "int");
    // One backup is from before the first upload, and one names a manifest that is replaced.
    let backups = [0..25, 25..45].map(|numbers| {
        let backup = tempfile::tempdir().unwrap();
        broker.stop();
        copy_over(&broker.data_dir(), backup.path());
        broker.restart();
        for half in [numbers.start..numbers.end - 10, numbers.end - 10..numbers.end] {
            write_large(&broker, "t", half.clone(), now_ms() - 100_000);
            await_offloaded(&broker, "t", half.end - 5);
        }
        backup
    });
    // Later, one subject starts afresh, one takes a known schema, and one is deleted.
    broker.admin(&["schema delete reused", "schema delete reused --permanent"]);
    let later = [("reused", "long"), ("gone", "bytes"), ("t-value", "string")];
    let ids = later.map(|(subject, kind)| register(&broker, subject, kind));
    broker.admin(&["schema delete gone"]);
    broker.admin(&["topic alter t --partitions 2"]);
    let listed_partitions =
        |it: &Broker| it.cli("remote list -o json").json()[0]["partitions"].take();
    wait_until("the store to have the partition", || listed_partitions(&broker) == 2);
    for backup in backups {
        broker.kill();
        copy_over(backup.path(), &broker.data_dir());
        let stored = objects(folder.path(), ".batches");
        broker.restart();
        wait_until("the advice", || broker.process().log().contains("restore from a backup"));
        assert_eq!(objects(folder.path(), ".batches"), stored);
        wait_until("the later schema", || broker.cli("schema list").stdout.contains("t-value"));
    }
    // A round of descriptions ends before the next one begins.
    for (topic, count) in [("u", 2), ("v", 3)] {
        create_on(&broker, topic, &[1], &TIERED);
        wait_until("its description", || objects(folder.path(), "topic.json").len() == count);
    }
    assert_eq!(listed_partitions(&broker), 2);
    let get = |path: &str| Registry::of(&broker).ok(&format!("GET /subjects{path}"), &Value::Null);
    assert_eq!(get(""), json!(["early", "reused", "t-value"]));
    let versions = ["/reused/versions/2", "/gone/versions/1?deleted=true", "/t-value/versions/1"];
    assert_eq!(versions.map(|path| get(path)["id"].take()), ids);
    broker.admin(&["remote restore t --as rescued"]);
    assert_eq!(offsets(&broker.records("rescued"))[..40], Vec::from_iter(0..40));
}

#[test]
fn the_first_schema_after_a_start_from_a_backup_takes_no_stored_id() {
    let (folder, backup) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut broker = backed_up(folder.path(), backup.path());
    // They take the controller a while, even if it begins before the next registration.
    for size in 1..200 {
        let schema = json!({"type": "fixed", "name": "F", "size": size}).to_string();
        let register = format!("POST /subjects/s{size}/versions");
        Registry::of(&broker).ok(&register, &json!({"schema": schema}));
    }
    let id = register(&broker, "t-value", "string");
    wait_until("the store to have the schema", || stores(folder.path(), "schemas.json", "t-value"));
    broker.stop();
    copy_over(backup.path(), &broker.data_dir());
    broker.restart();
    assert!(register(&broker, "newcomer", "long").as_u64() > id.as_u64());
}

#[test]
fn stored_schemas_whose_ids_a_backup_has_given_again_are_set_aside() {
    let (folder, backup) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let broker = backed_up(folder.path(), backup.path());
    let id = register(&broker, "t-value", "string");
    let has = |object, text| stores(folder.path(), object, text);
    wait_until("the store to have the schema", || has("schemas.json", "t-value"));
    wait_until("the store to have the topic", || has("topic.json", "partitions"));
    drop(broker);

    let mut revived = Broker::new(&[]);
    copy_over(backup.path(), &revived.data_dir());
    revived.restart();
    assert_eq!(register(&revived, "newcomer", "long"), id);
    use_store(&mut revived, &[format!("remote.storage.url=file://{}", folder.path().display())]);
    revived.restart();
    wait_until("the store to have the other schema", || has("schemas.json", "newcomer"));
    assert!(has("schemas-", "t-value"));
    let restored = with_folder_store(folder.path()).cli("remote restore t");
    assert!(restored.stderr.contains("went back to a backup"), "{restored:?}");
    restored.succeeds();
}
