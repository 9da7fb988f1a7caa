//! Creates the mirrored topics, and follows their partitions and configs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_metadata::config::{
    Layers, Source as ConfigSource, check_topic_configs, names_brokers,
};
use tidegate_metadata::controller::enforced_filter;
use tidegate_metadata::{
    Configs, Image, Intent, Mirror, MirrorCommand, MirrorPhase, MirroredTopic, Revision, Target,
};
use tidegate_plugin_api::Operation;
use tidegate_protocol::messages::DescribeConfigsRequest;
use tidegate_protocol::messages::describe_configs::{
    DescribeConfigsResource, DescribeConfigsResult,
};
use tidegate_protocol::{ErrorCode, LeaderEpoch};
use tokio::time::Instant;

use super::SyncServices;
use crate::admin::{ConfigChange, TopicAlteration, TopicSpec};
use crate::caller::Caller;
use crate::mirrors::report::Omission;
use crate::mirrors::source::{Layout, Source, SourceTopic};

const TOPIC_RESOURCE: i8 = 2;
const TOPICS_PER_CALL: usize = 500;
/// A source's defaults for these would weaken this cluster's, so they count only if a topic sets them.
const OWN_DEFAULTS: [&str; 3] =
    ["durability", "min.insync.replicas", "unclean.leader.election.enable"];
/// Room for the elections that the source holds after it was last seen.
const EPOCH_MARGIN: i32 = 1000;
const REFUSAL_LIFETIME: Duration = Duration::from_secs(60);
const VIEW: &str = "it is a view; mirror its topic, and create the view here";

#[derive(Default)]
pub(super) struct TopicSync {
    /// Asking a policy again in each round would flood its log.
    refusals: BTreeMap<String, (String, Revision, Instant)>,
    /// Why a topic that should have a copy had none in the last round.
    pub missing: Option<String>,
}

impl TopicSync {
    /// Returns the names of the source's topics that have a copy here, or would have.
    pub async fn run(
        &mut self,
        services: &SyncServices,
        mirror: &Mirror,
        source: &mut Source,
        layout: &Layout,
        intent: Intent,
        omissions: &mut Vec<Omission>,
    ) -> Result<BTreeSet<String>, String> {
        let image = services.replicas.image();
        self.refusals.retain(|_, (_, revision, at)| {
            *revision == image.revision && at.elapsed() < REFUSAL_LIFETIME
        });
        let (mut followed, mut due) = (BTreeSet::new(), BTreeMap::new());
        let mut unlisted =
            layout.topics.iter().filter_map(|(name, it)| Some((name, it.as_ref().err()?)));
        let unlisted = unlisted.find(|(name, _)| why_not_to_copy(&image, mirror, name).is_ok());
        self.missing = unlisted.map(|(name, code)| format!("the source answers {code} for {name}"));
        for (name, topic) in
            layout.topics.iter().filter_map(|(name, it)| Some((name, it.as_ref().ok()?)))
        {
            let mirrored = image.topics.get(&**name).and_then(|it| image.mirrored.get(&it.id));
            match mirrored.filter(|it| it.mirror == mirror.name) {
                Some(mirrored)
                    if topic.is_other_than(mirrored.source_id) || mirrored.has_diverged => {}
                Some(mirrored) => {
                    // After a truncation, the source's offsets name other records.
                    followed.extend(
                        (!matches!(mirrored.phase, MirrorPhase::Stopped(_))).then(|| name.clone()),
                    );
                    due.extend(mirrored.phase.is_copied().then_some((name.clone(), topic)));
                }
                None => match why_not_to_copy(&image, mirror, name) {
                    Ok(()) => drop(due.insert(name.clone(), topic)),
                    Err(reason) => {
                        omissions.extend(reason.map(|it| Omission::new("topic", name, it)))
                    }
                },
            }
        }
        for names in Vec::from_iter(due.keys()).chunks(TOPICS_PER_CALL) {
            let asked = |name: &&String| DescribeConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: name.to_string(),
                configuration_keys: None,
            };
            let request = DescribeConfigsRequest {
                resources: names.iter().map(asked).collect(),
                ..Default::default()
            };
            for described in source.call_any(&request).await?.results {
                let name = &described.resource_name;
                let Some(topic) = due.get(name) else { continue };
                let outcome = match (
                    self.refusals.get(name),
                    configs_of(services, &image, &described, omissions),
                ) {
                    (Some((reason, ..)), _) => Err(reason.clone()),
                    (_, Ok(configs)) => follow(services, mirror, name, topic, configs, intent)
                        .await
                        .inspect_err(|reason| {
                            self.refusals.insert(
                                name.clone(),
                                (reason.clone(), image.revision, Instant::now()),
                            );
                        }),
                    (_, Err(reason)) => Err(reason),
                };
                match outcome {
                    Ok(()) => followed.extend([name.clone()]),
                    Err(reason) if followed.contains(name) => {
                        omissions.push(Omission::new("change", name, reason))
                    }
                    Err(reason) => {
                        if reason != VIEW {
                            self.missing = Some(format!(
                                "{name} has no copy, so mend that or exclude it: {reason}"
                            ));
                        }
                        omissions.push(Omission::new("topic", name, reason));
                    }
                }
            }
        }
        Ok(followed)
    }
}

/// The error has no reason if nobody would expect the topic here.
pub(super) fn why_not_to_copy(
    image: &Image,
    mirror: &Mirror,
    name: &str,
) -> Result<(), Option<String>> {
    let settings = &mirror.settings;
    if mirror.released.contains(name) {
        return Err(None);
    }
    if !settings.covers(name) {
        let patterns = settings.topic_patterns.iter().map(|glob| Target::Pattern(glob.clone()));
        let is_near = patterns.clone().any(|it| it.nearly_covers(name))
            && !patterns.clone().any(|it| it.covers(name));
        return Err(is_near.then(|| {
            "the patterns are globs, in which a dot is a dot and letter case matters".into()
        }));
    }
    Err(Some(if image.id_of(name).is_some() {
        "its name is taken here; delete that topic or view to have it copied".into()
    } else if mirror.is_closed {
        "it appeared after the mirror was promoted".into()
    } else if let Some(filter) = enforced_filter(image, name) {
        format!("a copy would get past the filter {}; attach that after the promotion", filter.name)
    } else {
        return Ok(());
    }))
}

/// The configs that make the topic behave here as it does at the source.
fn configs_of(
    services: &SyncServices,
    image: &Image,
    described: &DescribeConfigsResult,
    omissions: &mut Vec<Omission>,
) -> Result<Configs, String> {
    let topic = &described.resource_name;
    match described.error_code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
            let reason = "the mirror lacks DESCRIBE_CONFIGS, so the copy keeps its records until you set a retention";
            omissions.push(Omission::new("config", topic, reason));
            let unlimited =
                ["retention.bytes", "retention.ms"].map(|key| (key.into(), "-1".into()));
            return Ok(image
                .mirror_of(topic)
                .map_or(unlimited.into(), |it| it.source_configs.clone()));
        }
        ErrorCode::NONE if described.configs.iter().all(|it| it.read_only) => {
            return Err(VIEW.into());
        }
        ErrorCode::NONE => {}
        code => return Err(format!("the source answers {code} for its configs")),
    }
    let defaults = Layers::new(image, &services.config).describe_topic(&Configs::new());
    let mut configs = Configs::new();
    for config in &described.configs {
        let (key, Some(value)) = (&config.name, &config.value) else { continue };
        let is_own = config.config_source == ConfigSource::Topic as i8;
        let is_default_here =
            defaults.iter().any(|it| it.name == key && it.value.as_ref() == Some(value));
        if !is_own && (is_default_here || OWN_DEFAULTS.contains(&&**key)) {
            continue;
        }
        let alone = [(key.clone(), value.clone())].into();
        let checked = match names_brokers(key) && !value.is_empty() {
            true => Err(ErrorCode::INVALID_CONFIG.because("it names the source's brokers")),
            false => check_topic_configs(&alone).and(services.topics.check_has_store(&alone)),
        };
        match checked {
            Ok(()) => drop(configs.insert(key.clone(), value.clone())),
            Err(error) if is_own => {
                omissions.push(Omission::new("config", format!("{topic}: {key}={value}"), error))
            }
            Err(_) => {}
        }
    }
    Ok(configs)
}

/// Creates or alters the copy, as far as it differs.
async fn follow(
    services: &SyncServices,
    mirror: &Mirror,
    name: &str,
    topic: &SourceTopic,
    source_configs: Configs,
    intent: Intent,
) -> Result<(), String> {
    let (image, caller) = (services.replicas.image(), Caller::acting_as(&mirror.owner));
    let (before, partitions) = (image.mirror_of(name), topic.leaders.len() as i32);
    let source_epoch =
        topic.leaders.iter().map(|(_, epoch)| epoch.0).max().unwrap_or(0).clamp(0, i32::MAX / 2);
    let promoted_epoch =
        before.map(|it| it.promoted_epoch).filter(|it| it.0 > source_epoch + EPOCH_MARGIN / 2);
    let after = MirroredTopic {
        mirror: mirror.name.clone(),
        source_id: before.map_or(topic.id, |it| it.source_id),
        source_configs,
        has_diverged: false,
        caught_up_at: before.map(|it| it.caught_up_at).unwrap_or_default(),
        promoted_epoch: promoted_epoch.unwrap_or(LeaderEpoch(source_epoch + EPOCH_MARGIN)),
        phase: before.map_or(MirrorPhase::Copying, |it| it.phase.clone()),
    };
    // A policy's refusal in a dry run stays out of the audit log.
    let intents = if intent == Intent::Apply {
        &[Intent::ValidateOnly, Intent::Apply][..]
    } else {
        &[intent]
    };
    let Some((before, copy)) = before.zip(image.topics.get(name)) else {
        let brokers = image.brokers.values().filter(|it| !it.draining).count() as i32;
        let usual = topic
            .replication_factor
            .max(services.config.broker.default_replication_factor)
            .min(brokers);
        let replication_factor = mirror.settings.replication_factor.or(Some(usual));
        let spec = TopicSpec {
            name: name.into(),
            partitions: Some(partitions),
            replication_factor,
            configs: after.source_configs.clone(),
            ..Default::default()
        };
        for &intent in intents {
            let mirrored = (intent == Intent::Apply).then_some(&after);
            let command = |topic| {
                crate::admin::for_mirror(
                    name,
                    mirrored,
                    tidegate_metadata::Command::CreateTopic(topic),
                )
            };
            let creating = services.topics.create_authorized(
                &caller,
                spec.clone(),
                Operation::Create,
                intent,
                &command,
            );
            if creating.await.map_err(|error| error.to_string())?.topic.partitions != partitions {
                return Err("a topic policy would give it another number of partitions".into());
            }
        }
        return Ok(());
    };
    let mut configs = copy.configs.clone();
    configs.retain(|key, _| {
        after.source_configs.contains_key(key) || !before.source_configs.contains_key(key)
    });
    configs.extend(
        after
            .source_configs
            .clone()
            .into_iter()
            .filter(|(key, value)| before.source_configs.get(key) != Some(value)),
    );
    let alteration = TopicAlteration {
        configs: (configs != copy.configs).then_some(ConfigChange::Replace(configs)),
        partitions: Some(partitions).filter(|&count| count > copy.partition_count()),
        expected: Some(copy.revision),
        ..Default::default()
    };
    if alteration.configs.is_none() && alteration.partitions.is_none() {
        if intent == Intent::Apply && after != **before {
            services
                .submit(mirror, MirrorCommand::Follow(name.into(), after))
                .await
                .map_err(|error| error.to_string())?;
        }
        return Ok(());
    }
    for &intent in intents {
        services
            .topics
            .try_alter(&caller, name, &alteration, intent, Some(&after))
            .await
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}
