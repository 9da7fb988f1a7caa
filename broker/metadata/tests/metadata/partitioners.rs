use tidegate_metadata::controller::{CommandContext, decide};
use tidegate_metadata::{
    Actor, Attachment, Change, Command, Configs, Image, Mode, OnError, Plugin, PluginVersion,
    Record, Target, TopicEdit,
};
use tidegate_plugin_api::{Kind, Limits};
use tidegate_protocol::{ErrorCode, NodeId, Timestamp, Uuid};

fn run(image: &mut Image, command: Command) -> Result<(), ErrorCode> {
    let context = CommandContext { actor: Actor::internal(), now: Timestamp(0), fresh_id: Uuid(9) };
    let (change, _) = decide(image, command, context).map_err(|error| error.code)?;
    assert!(image.apply(change));
    Ok(())
}

fn deploy(name: &str, uses_position: bool) -> Command {
    let version = PluginVersion {
        number: 1,
        digest: String::new(),
        size_bytes: 0,
        uses_position,
        edition: 0,
        bundled: false,
        deployed_at: Timestamp(0),
        replaced: None,
    };
    let plugin = Plugin {
        name: name.into(),
        kind: Kind::Partitioner,
        versions: vec![version],
        current: 1,
        disabled: false,
        revision: 0,
    };
    Command::PutPlugin { plugin, expected: None }
}

fn attach(plugin: &str, topic: &str) -> Command {
    let attachment = Attachment {
        name: topic.into(),
        plugin: plugin.into(),
        version: None,
        target: Target::Topic(topic.into()),
        params: Default::default(),
        mode: Mode::Route,
        dead_letter_topic: None,
        on_error: OnError::Fail,
        limits: Limits::DEFAULT,
        revision: 0,
    };
    Command::PutAttachment { attachment, expected: None }
}

/// Topics `a` and `b`, with `round-robin` on `a`.
fn with_round_robin() -> Image {
    let mut image = Image::default();
    let topic = |id, name: &str| Record::Topic { id, name: name.into(), configs: Configs::new() };
    let records = vec![topic(Uuid(1), "a"), topic(Uuid(2), "b")];
    assert!(image.apply(Change { based_on: image.revision, records, ..Change::default() }));
    run(&mut image, deploy("round-robin", true)).unwrap();
    run(&mut image, attach("round-robin", "a")).unwrap();
    image
}

fn compact_by_default() -> Configs {
    [("log.cleanup.policy".into(), "compact".into())].into()
}

#[test]
fn a_default_cannot_compact_a_topic_whose_partitioner_reads_the_position() {
    let (before, after) = (Configs::new(), compact_by_default());
    let command = Command::PutBrokerConfigs { broker: NodeId::NONE, before, after, expected: None };
    assert_eq!(run(&mut with_round_robin(), command), Err(ErrorCode::POLICY_VIOLATION));
}

#[test]
fn a_partitioner_that_a_restart_left_on_a_compacted_topic_blocks_nothing_else() {
    let image = &mut with_round_robin();
    run(image, Command::ActivateController { agreed_defaults: compact_by_default() }).unwrap();
    let detach = |name: &str| Command::DeleteAttachment { name: name.into(), expected: None };
    let configs = [("retention.ms".into(), "1".into())].into();
    let (id, expected) = (image.topics["a"].id, image.topics["a"].revision);
    let edit = TopicEdit { configs, partitions: None, assignment: None };
    let alter = Command::AlterTopic { id, expected, edit };
    for command in [deploy("key-hash", false), attach("key-hash", "b"), detach("b"), alter] {
        assert_eq!(run(image, command), Ok(()));
    }
    assert_eq!(run(image, attach("round-robin", "b")), Err(ErrorCode::POLICY_VIOLATION));
    assert_eq!(run(image, detach("a")), Ok(()));
}
