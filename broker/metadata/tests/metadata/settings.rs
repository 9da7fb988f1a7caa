use tidegate_metadata::config::{
    Layers, Source, StaticConfig, TOPIC_SETTINGS, check_topic_configs, reference,
};
use tidegate_metadata::{Configs, Image};
use tidegate_protocol::NodeId;

fn configs(pairs: &[(&str, &str)]) -> Configs {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn a_value_comes_from_the_nearest_layer_in_its_own_unit() {
    let (mut image, local) =
        (Image::default(), StaticConfig::new(configs(&[("log.retention.hours", "2")])).unwrap());
    let retention = |image: &Image, own: &[(&str, &str)]| {
        let config = Layers::new(image, &local)
            .describe_topic(&configs(own))
            .into_iter()
            .find(|it| it.name == "retention.ms")
            .unwrap();
        (config.value.unwrap(), config.source)
    };
    assert_eq!(retention(&image, &[]), ("7200000".into(), Source::Static));
    image.broker_configs.insert(NodeId::NONE, configs(&[("log.retention.ms", "5")]));
    assert_eq!(retention(&image, &[]), ("5".into(), Source::DynamicDefault));
    image.broker_configs.insert(NodeId(1), configs(&[("log.retention.ms", "6")]));
    assert_eq!(retention(&image, &[]), ("6".into(), Source::DynamicBroker));
    assert_eq!(retention(&image, &[("retention.ms", "-1")]), ("-1".into(), Source::Topic));
}

#[test]
fn a_refusal_names_the_key_and_the_fix() {
    for (key, value, expected) in [
        ("retension.ms", "1", "did you mean retention.ms?"),
        ("segment.bytes", "1", "segment.bytes: it must be at least 1048576"),
        ("cleanup.policy", "shred", "one of compact, delete"),
        (
            "remote.log.copy.disable",
            "true",
            "remote.log.copy.disable: Tidegate supports only the default",
        ),
    ] {
        let error = check_topic_configs(&configs(&[(key, value)])).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_topic_default_is_valid() {
    let defaults =
        TOPIC_SETTINGS.iter().map(|setting| (setting.name.into(), setting.default.into()));
    assert_eq!(check_topic_configs(&defaults.collect()), Ok(()));
}

/// `TIDEGATE_REWRITE_DOCS=1` brings the page up to date.
#[test]
fn the_configuration_page_lists_the_settings_of_the_code() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let current = page.split("## Broker settings").next().unwrap().to_owned() + &reference();
    if std::env::var_os("TIDEGATE_REWRITE_DOCS").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "run this test with TIDEGATE_REWRITE_DOCS=1"
    );
}

#[test]
fn a_synonym_is_shown_in_its_own_unit() {
    let local = StaticConfig::new(configs(&[("log.retention.hours", "2")])).unwrap();
    let described = Layers::new(&Image::default(), &local).describe_topic(&Configs::new());
    let retention = described.iter().find(|it| it.name == "retention.ms").unwrap();
    assert_eq!(retention.layers[0], ("log.retention.hours", "2".into(), Source::Static));
}
