use tidegate_metadata::controller::{CommandContext, decide, recover_quorum};
use tidegate_metadata::{Actor, Change, Command, FeatureLevel, Image, PartitionId, Record};
use tidegate_protocol::{ErrorCode, Timestamp, Uuid};

fn replay(image: &mut Image, records: Vec<Record>) {
    assert!(image.apply(Change { based_on: image.revision, records, ..Change::default() }));
}

/// An image at this feature level, with topics 1 to 3.
fn at_level(level: u32) -> Image {
    let topic = |id| Record::Topic { id: Uuid(id), name: id.to_string(), configs: [].into() };
    let mut image = Image { feature_level: FeatureLevel(level), ..Image::default() };
    replay(&mut image, (1..=3).map(topic).collect());
    image
}

/// Allocates source ids to the topic, and returns the id of its partition 7.
fn allocate(image: &mut Image, topic: u128) -> Result<i32, ErrorCode> {
    let context = CommandContext { actor: Actor::internal(), now: Timestamp(0), fresh_id: Uuid(9) };
    let command = Command::AllocateSourceIds { topic: Uuid(topic) };
    let (change, _) = decide(image, command, context).map_err(|error| error.code)?;
    replay(image, change.records);
    Ok(image.source_id(PartitionId { topic: Uuid(topic), index: 7 }).unwrap())
}

#[test]
fn a_topic_keeps_its_source_ids_and_no_other_ever_gets_them() {
    let mut image = at_level(3);
    let ids = [1, 2, 1].map(|topic| allocate(&mut image, topic));
    assert_eq!(ids, [Ok(10_007), Ok(20_007), Ok(10_007)]);
    let survivor = image.clone();
    replay(&mut image, vec![Record::RemoveTopic(Uuid(2))]);
    assert_eq!(allocate(&mut image, 3), Ok(30_007));
    assert!(allocate(&mut recover_quorum(&survivor), 3).unwrap() > 30_007);
}

#[test]
fn source_ids_need_the_feature_level_and_a_free_block() {
    assert_eq!(allocate(&mut at_level(2), 1), Err(ErrorCode::UNSUPPORTED_VERSION));
    let mut image = Image { last_source_id_block: 214_746, ..at_level(3) };
    assert_eq!(allocate(&mut image, 1), Ok(2_147_470_007));
    assert_eq!(allocate(&mut image, 2), Err(ErrorCode::POLICY_VIOLATION));
}
