use tidegate_metadata::controller::{CommandContext, decide, recover_quorum};
use tidegate_metadata::{
    Actor, Command, Deletion, FeatureLevel, Image, ImportedAs, RegistryCommand, RegistryFault,
    RegistryMode, Reply, SchemaContent, SchemaFormat, SettingsEdit,
};
use tidegate_protocol::{ErrorCode, Timestamp, Uuid};

type Outcome = Result<Result<Vec<(u32, u32)>, RegistryFault>, ErrorCode>;

fn empty() -> Image {
    Image { feature_level: FeatureLevel(3), ..Image::default() }
}

fn run(image: &mut Image, command: RegistryCommand) -> Outcome {
    let fresh_id = Uuid(image.revision.into());
    let context = CommandContext { actor: Actor::internal(), now: Timestamp(0), fresh_id };
    let (change, reply) =
        decide(image, Command::Registry(command), context).map_err(|it| it.code)?;
    let Reply::Registry(reply) = reply else { panic!("{reply:?}") };
    assert!(reply.is_ok() || change.is_empty(), "a refusal changed something");
    assert!(image.apply(change));
    Ok(reply.map_err(|refusal| refusal.fault))
}

/// `schema` stands for the content.
fn registration(image: &Image, subject: &str, schema: u128, id: Option<u32>) -> RegistryCommand {
    let content = SchemaContent {
        format: SchemaFormat::Avro,
        text: schema.to_string().into(),
        references: Vec::new(),
        fingerprint: Uuid(schema),
        contract: Default::default(),
    };
    let import = id.map(|id| ImportedAs { id, guid: None, version: None });
    RegistryCommand::Register {
        subject: subject.into(),
        content,
        import,
        checked_at: image.revision,
    }
}

fn register(image: &mut Image, subject: &str, schema: u128, id: Option<u32>) -> Outcome {
    run(image, registration(image, subject, schema, id))
}

#[test]
fn an_id_never_names_a_second_schema() {
    let mut image = empty();
    let survivor = image.clone();
    assert_eq!(register(&mut image, "a", 7, None), Ok(Ok(vec![(1, 1)])));
    for deletion in [Deletion::Soft, Deletion::Hard] {
        let delete = RegistryCommand::Delete {
            subject: "a".into(),
            version: None,
            deletion,
            checked_at: None,
        };
        assert_eq!(run(&mut image, delete), Ok(Ok(vec![(1, 1)])));
    }
    assert_eq!(image.registry.bytes, 0);
    let mut image: Image = serde_json::from_str(&serde_json::to_string(&image).unwrap()).unwrap();
    assert_eq!(register(&mut image, "a", 8, None), Ok(Ok(vec![(1, 2)])));

    let edit = SettingsEdit::SetMode { mode: RegistryMode::Import, force: true };
    run(&mut image, RegistryCommand::Configure { subject: None, edit }).unwrap().unwrap();
    for id in [1, 2] {
        assert_eq!(register(&mut image, "b", 9, Some(id)), Ok(Err(RegistryFault::NotPermitted)));
    }
    assert_eq!(register(&mut image, "b", 7, Some(1)), Ok(Ok(vec![(1, 1)])));

    let after_recovery = register(&mut recover_quorum(&survivor), "a", 9, None);
    assert!(after_recovery.unwrap().unwrap()[0].1 > 1_000_000);
}

#[test]
fn a_check_against_an_older_state_of_the_subject_is_refused() {
    let mut image = empty();
    let [first, same_subject, other] =
        [("a", 1), ("a", 2), ("b", 1)].map(|(subject, it)| registration(&image, subject, it, None));
    assert_eq!(run(&mut image, first), Ok(Ok(vec![(1, 1)])));
    assert_eq!(run(&mut image, same_subject), Err(ErrorCode::INVALID_UPDATE_VERSION));
    assert_eq!(run(&mut image, other), Ok(Ok(vec![(1, 1)])));
}

#[test]
fn the_registry_needs_its_feature_level() {
    let mut image = Image { feature_level: FeatureLevel(2), ..empty() };
    assert_eq!(register(&mut image, "a", 1, None), Err(ErrorCode::UNSUPPORTED_VERSION));
}

#[test]
fn a_hard_delete_is_void_if_the_soft_delete_came_after_its_check() {
    let mut image = empty();
    register(&mut image, "a", 7, None).unwrap().unwrap();
    let delete = |deletion, checked_at| RegistryCommand::Delete {
        subject: "a".into(),
        version: None,
        deletion,
        checked_at,
    };
    let while_live = Some(image.revision);
    run(&mut image, delete(Deletion::Soft, None)).unwrap().unwrap();
    assert!(run(&mut image, delete(Deletion::Hard, while_live)).is_err());
    let since = Some(image.revision);
    assert_eq!(run(&mut image, delete(Deletion::Hard, since)), Ok(Ok(vec![(1, 1)])));
}
