//! The whole metadata at one revision. Cloning is cheap, because the maps share structure.

use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidegate_plugin_api::Params;
use tidegate_protocol::scram::ScramCredential;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicId, Uuid};

use crate::{
    Acls, Attachment, Broker, Change, Configs, Damage, Event, Feature, FeatureLevel,
    MAX_PARTITIONS_PER_TOPIC, PartitionId, PartitionState, Plugin, QuotaEntity, Quotas, Record,
    ReplicaCounts, Revision, RevisionKey, Secret, Topic, View, ViewFilter,
};

/// How many events the audit log and the change stream keep.
const MAX_EVENTS: usize = 10_000;
const MAX_REFUSALS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Image {
    pub revision: Revision,
    pub cluster_id: Uuid,
    pub feature_level: FeatureLevel,
    /// The revision at which a lost quorum was last recovered, or 0. Changes before it may be missing.
    pub recovered_at: Revision,
    /// The controller's values of the [`AGREED_SETTINGS`](crate::config::AGREED_SETTINGS).
    pub agreed_defaults: Configs,
    /// The configs that were set at run time, by broker. Those under [`NodeId::NONE`] apply to all.
    pub broker_configs: OrdMap<NodeId, Configs>,
    pub brokers: OrdMap<NodeId, Arc<Broker>>,
    pub topics: OrdMap<Arc<str>, Arc<Topic>>,
    pub views: OrdMap<Arc<str>, Arc<View>>,
    /// The names of topics and views.
    pub names: OrdMap<TopicId, Arc<str>>,
    pub plugins: OrdMap<String, Arc<Plugin>>,
    pub attachments: OrdMap<String, Arc<Attachment>>,
    /// The parameters that each attachment had before they last changed.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub earlier_params: OrdMap<String, Params>,
    /// The same for the filters of each view.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub earlier_filters: OrdMap<Arc<str>, Vec<ViewFilter>>,
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub secrets: OrdMap<String, Secret>,
    pub users: OrdMap<String, Vec<ScramCredential>>,
    /// The entries of `bootstrap.users` that have been applied, with a verifier of each password.
    pub bootstrapped: OrdMap<String, ScramCredential>,
    pub acls: Acls,
    #[serde(with = "as_pairs")]
    pub quotas: OrdMap<QuotaEntity, Quotas>,
    #[serde(with = "as_pairs")]
    pub revisions: OrdMap<RevisionKey, Revision>,
    pub registry: crate::Registry,
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub mirrors: OrdMap<String, Arc<crate::Mirror>>,
    /// The topics that the mirrors have made, including those that are promoted.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub mirrored: OrdMap<TopicId, Arc<crate::MirroredTopic>>,
    /// The topics whose objects are to be deleted from remote storage, each from a time on. Nothing
    /// else is ever deleted there, because after a lost quorum an unknown topic may be the last copy.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub discarded_remote: OrdMap<TopicId, tidegate_protocol::Timestamp>,
    pub next_producer_id: i64,
    /// How many ids were given out from 0, as Kafka does, before the cluster moved on to a range of
    /// its own.
    pub low_producer_ids: i64,
    /// For each topic that delivers to others, the number of its block of source ids.
    pub source_id_blocks: OrdMap<TopicId, i32>,
    /// For each topic or view, the blocks of the share groups that have had dead letters from it.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub queue_source_id_blocks: OrdMap<TopicId, OrdMap<String, i32>>,
    /// The configs that are set for single groups, which need not exist.
    #[serde(skip_serializing_if = "OrdMap::is_empty")]
    pub group_configs: OrdMap<String, Configs>,
    /// The newest block that was given out. A block is never given out twice.
    pub last_source_id_block: i32,
    /// Each topic that has taken dead letters, with the names of the topics that they came from.
    pub dead_letter_topics: OrdMap<TopicId, OrdSet<String>>,
    /// Oldest first.
    pub events: Vector<Arc<Event>>,
    /// The revision of the newest event that has been dropped from `events`.
    pub events_forgotten_through: Revision,
    /// Refused calls, oldest first. They are kept apart so that they cannot push out `events`.
    pub refusals: Vector<Arc<Event>>,
    /// Follows from `topics`.
    #[serde(skip)]
    pub replica_counts: ReplicaCounts,
}

impl Serialize for Image {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (image, mut replica_counts) =
            (Self::deserialize(deserializer)?, ReplicaCounts::default());
        image.partitions().for_each(|(_, _, state)| replica_counts.replace(&[], &state.replicas));
        Ok(Self { replica_counts, ..image })
    }
}

impl Image {
    /// The topics that were created, changed or deleted since `before`. An id may repeat. If this
    /// image descends from that one, the cost follows the changes and not the number of topics.
    pub fn topics_changed_since(&self, before: &Self) -> impl Iterator<Item = TopicId> {
        before.topics.diff(&self.topics).flat_map(|change| match change {
            DiffItem::Add(_, topic) | DiffItem::Remove(_, topic) => [topic.id; 2],
            DiffItem::Update { old, new } => [old.1.id, new.1.id],
        })
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&id)?)
    }

    /// The topic with this name. For a view's name, the topic that the view reads.
    pub fn topic_behind(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name).or_else(|| self.topics.get(&self.views.get(name)?.topic))
    }

    /// The id of the topic or view.
    pub fn id_of(&self, name: &str) -> Option<TopicId> {
        (self.topics.get(name).map(|topic| topic.id)).or_else(|| Some(self.views.get(name)?.id))
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<PartitionState>> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Topic, PartitionId, &PartitionState)> {
        self.topics.values().flat_map(|topic| {
            topic.indexed_partitions().map(move |(id, state)| (&**topic, id, &**state))
        })
    }

    /// The id under which the partition's outbox delivers to other topics. `None` if its topic has
    /// no source ids yet. Within its own topic a partition uses its index, so block 0 is reserved.
    pub fn source_id(&self, id: PartitionId) -> Option<i32> {
        Some(self.source_id_blocks.get(&id.topic)? * MAX_PARTITIONS_PER_TOPIC + id.index)
    }

    /// The id under which a share group sends its dead letters from a partition of a topic or view.
    pub fn queue_source_id(&self, group: &str, source: TopicId, index: i32) -> Option<i32> {
        Some(
            self.queue_source_id_blocks.get(&source)?.get(group)? * MAX_PARTITIONS_PER_TOPIC
                + index,
        )
    }

    /// Whether a delivery from this source came from another topic.
    pub fn is_other_topics_source(source_id: i32) -> bool {
        source_id >= MAX_PARTITIONS_PER_TOPIC
    }

    pub fn takes_dead_letters_of(&self, topic: &str, source: &str) -> bool {
        let sources = self.topics.get(topic).and_then(|it| self.dead_letter_topics.get(&it.id));
        sources.is_some_and(|sources| sources.contains(source))
    }

    /// Sorted by name.
    pub fn dead_letter_topics_of(&self, source: &str) -> Vec<&Arc<Topic>> {
        let taking = self.dead_letter_topics.iter().filter(|(_, sources)| sources.contains(source));
        let mut topics: Vec<_> = taking.filter_map(|(&id, _)| self.topic_by_id(id)).collect();
        topics.sort_by_key(|topic| &topic.name);
        topics
    }

    /// The topic's entry in `mirrored`, unless it has been promoted.
    pub fn mirror_of(&self, topic: &str) -> Option<&Arc<crate::MirroredTopic>> {
        self.mirrored.get(&self.topics.get(topic)?.id).filter(|it| !it.phase.is_promoted())
    }

    /// The topics that a mirror has made.
    pub fn topics_of_mirror<'a>(
        &'a self,
        mirror: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<Topic>, &'a Arc<crate::MirroredTopic>)> {
        let own = self.mirrored.iter().filter(move |(_, it)| it.mirror == mirror);
        own.filter_map(|(&id, mirrored)| Some((self.topic_by_id(id)?, mirrored)))
    }

    /// Whether the mirror has topics that are not promoted, or may get some.
    pub fn is_mirroring(&self, mirror: &crate::Mirror) -> bool {
        !mirror.is_closed
            || self.topics_of_mirror(&mirror.name).any(|(_, it)| !it.phase.is_promoted())
    }

    /// The mirrors that still copy schemas.
    pub fn mirrors_of_schemas(&self) -> impl Iterator<Item = &Arc<crate::Mirror>> {
        let with_registry =
            self.mirrors.values().filter(|it| !it.settings.schema_registry.is_empty());
        with_registry.filter(|mirror| self.is_mirroring(mirror))
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Arc<Broker>> {
        self.brokers.values().filter(|broker| broker.is_live())
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.is_active())
    }

    /// Whether `broker` is in the ISR, and another replica could take over at once without it.
    pub fn can_replace(&self, broker: NodeId, state: &PartitionState) -> bool {
        let is_ready = |id: &NodeId| self.is_active(*id) && state.damage_of(*id).is_none();
        let others = state.isr.iter().chain(&state.eligible).filter(|&&id| id != broker);
        let ready: Vec<_> = others.clone().filter(|id| is_ready(id)).collect();
        state.isr.contains(&broker)
            && (ready.iter().any(|id| !state.unverified.contains(id))
                || ready.len() >= PartitionState::logs_to_compare(others.count()))
    }

    /// Whether the partition is stuck until an operator acts. That is so if a replica is running,
    /// but the partition has no leader or has damage that cannot be repaired automatically.
    pub fn awaits_operator(&self, state: &PartitionState) -> bool {
        let is_stuck = |damage: &Damage| damage.broker == state.leader || damage.needs_operator;
        (!state.leader.is_set() || state.damage.iter().any(is_stuck))
            && state.replicas.iter().any(|&id| self.is_active(id))
    }

    /// Fails unless the cluster has reached the feature's level. The error names the brokers to
    /// upgrade.
    pub fn require(&self, Feature { name, level }: Feature) -> Result<(), ApiError> {
        if self.feature_level >= level {
            return Ok(());
        }
        let old = self.brokers.values().filter(|broker| broker.registration.feature_level < level);
        let old: Vec<_> = old.map(|broker| format!("broker {}", broker.id())).collect();
        Err(ErrorCode::UNSUPPORTED_VERSION.because(format!(
            "{name} needs feature level {level}, and the cluster is at {}; upgrade or remove {}",
            self.feature_level,
            old.join(", ")
        )))
    }

    /// The revision of the resource's last change, or 0 if the resource does not exist.
    pub fn revision_of(&self, resource: &RevisionKey) -> Revision {
        self.revisions.get(resource).copied().unwrap_or(0)
    }

    /// Replays a change and returns true, unless the change was decided on another revision.
    pub fn apply(&mut self, change: Change) -> bool {
        if change.based_on != self.revision {
            return false;
        }
        self.revision += 1;
        for record in change.records {
            self.replay(record);
        }
        self.events.extend(change.events.into_iter().map(Arc::new));
        while self.events.len() > MAX_EVENTS {
            self.events_forgotten_through = self.events.pop_front().map_or(0, |old| old.revision);
        }
        self.refusals.extend(change.refusals.into_iter().map(Arc::new));
        while self.refusals.len() > MAX_REFUSALS {
            self.refusals.pop_front();
        }
        true
    }

    fn note_revision(&mut self, record: &Record) {
        let (resource, exists) = match record {
            Record::User(name, credentials) => {
                (RevisionKey::User(name.clone()), !credentials.is_empty())
            }
            Record::Acl(_) | Record::RemoveAcl(_) => (RevisionKey::Acls, true),
            Record::Quotas(entity, quotas) => {
                (RevisionKey::Quota(entity.clone()), !quotas.is_empty())
            }
            Record::GroupConfigs(group, configs) => {
                (RevisionKey::GroupConfigs(group.clone()), !configs.is_empty())
            }
            Record::Broker(broker) => (RevisionKey::Broker(broker.id()), true),
            Record::BrokerConfigs(id, _) => (RevisionKey::BrokerConfigs(*id), true),
            Record::RemoveBroker(id) => {
                self.revisions.remove(&RevisionKey::BrokerConfigs(*id));
                (RevisionKey::Broker(*id), false)
            }
            _ => return,
        };
        if exists {
            self.revisions.insert(resource, self.revision);
        } else {
            self.revisions.remove(&resource);
        }
    }

    fn note_earlier_params(&mut self, record: &Record) {
        match record {
            _ if self.feature_level < Feature::EARLIER_PARAMS.level => {}
            Record::Attachment(new) => match self.attachments.get(&new.name) {
                Some(old) if old.plugin != new.plugin => {
                    drop(self.earlier_params.remove(&new.name))
                }
                Some(old) if old.params != new.params => {
                    self.earlier_params.insert(new.name.clone(), old.params.clone());
                }
                _ => {}
            },
            Record::View(new) => {
                if let Some(old) =
                    self.views.get(&new.name).filter(|old| old.filters != new.filters)
                {
                    self.earlier_filters.insert(new.name.clone(), old.filters.clone());
                }
            }
            Record::RemoveAttachment(name) => drop(self.earlier_params.remove(name)),
            Record::RemoveView(name) => drop(self.earlier_filters.remove(&**name)),
            _ => {}
        }
    }

    pub(crate) fn replay(&mut self, record: Record) {
        self.note_revision(&record);
        self.note_earlier_params(&record);
        match record {
            Record::ClusterId(id) => self.cluster_id = id,
            Record::FeatureLevel(level) => self.feature_level = level,
            Record::AgreedDefaults(configs) => self.agreed_defaults = configs,
            Record::BrokerConfigs(id, configs) => drop(self.broker_configs.insert(id, configs)),
            Record::Broker(broker) => drop(self.brokers.insert(broker.id(), broker.into())),
            Record::RemoveBroker(id) => {
                self.brokers.remove(&id);
                self.broker_configs.remove(&id);
            }
            Record::Topic { id, name, configs } => {
                let name = Arc::<str>::from(name);
                let old = self.topics.get(&name);
                let (synced_since, partitions) =
                    old.map(|old| (old.synced_since, old.partitions.clone())).unwrap_or_default();
                let revision = self.revision;
                let topic =
                    Topic { id, name: name.clone(), revision, configs, synced_since, partitions };
                self.names.insert(id, name.clone());
                self.topics.insert(name, topic.into());
            }
            Record::SyncedSince(id, revision) => {
                let topic = self.names.get(&id).and_then(|name| self.topics.get_mut(name));
                Arc::make_mut(topic.expect("the topic exists")).synced_since = revision;
            }
            Record::Partition(id, state) => {
                let topic = self.names.get(&id.topic).and_then(|name| self.topics.get_mut(name));
                let topic = Arc::make_mut(topic.expect("a partition's topic exists"));
                let old = topic.partition(id.index).map_or(&[][..], |old| &old.replicas);
                self.replica_counts.replace(old, &state.replicas);
                if id.index == topic.partition_count() {
                    topic.partitions.push_back(state.into());
                    topic.revision = self.revision;
                } else {
                    topic.partitions.set(id.index as usize, state.into());
                }
            }
            Record::RemoveTopic(id) => {
                let topic = self.names.remove(&id).and_then(|name| self.topics.remove(&name));
                for state in topic.iter().flat_map(|topic| &topic.partitions) {
                    self.replica_counts.replace(&state.replicas, &[]);
                }
                self.source_id_blocks.remove(&id);
                self.queue_source_id_blocks.remove(&id);
                self.dead_letter_topics.remove(&id);
                self.mirrored.remove(&id);
            }
            Record::View(view) => {
                self.names.insert(view.id, view.name.clone());
                self.views.insert(view.name.clone(), view.into());
            }
            Record::RemoveView(name) => {
                if let Some(view) = self.views.remove(&*name) {
                    self.names.remove(&view.id);
                    self.queue_source_id_blocks.remove(&view.id);
                }
            }
            Record::Plugin(plugin) => drop(self.plugins.insert(plugin.name.clone(), plugin.into())),
            Record::RemovePlugin(name) => drop(self.plugins.remove(&name)),
            Record::Attachment(attachment) => {
                self.attachments.insert(attachment.name.clone(), attachment.into());
            }
            Record::RemoveAttachment(name) => drop(self.attachments.remove(&name)),
            Record::Secret(name, secret) => drop(self.secrets.insert(name, secret)),
            Record::RemoveSecret(name) => drop(self.secrets.remove(&name)),
            Record::User(name, credentials) if credentials.is_empty() => {
                self.users.remove(&name);
            }
            Record::User(name, credentials) => drop(self.users.insert(name, credentials)),
            Record::Bootstrapped(name, verifier) => drop(self.bootstrapped.insert(name, verifier)),
            Record::Acl(acl) => drop(self.acls.0.insert(acl)),
            Record::RemoveAcl(acl) => drop(self.acls.0.remove(&acl)),
            Record::Quotas(entity, quotas) if quotas.is_empty() => {
                drop(self.quotas.remove(&entity))
            }
            Record::Quotas(entity, quotas) => drop(self.quotas.insert(entity, quotas)),
            Record::Registry(record) => self.registry.replay(record, self.revision),
            Record::Mirror(mirror) => drop(self.mirrors.insert(mirror.name.clone(), mirror.into())),
            Record::RemoveMirror(name) => {
                self.mirrors.remove(&name);
                let others = self.mirrored.clone().into_iter().filter(|(_, it)| it.mirror != name);
                self.mirrored = others.collect();
            }
            Record::MirroredTopic(id, mirrored) => drop(self.mirrored.insert(id, mirrored.into())),
            Record::DiscardedRemote(id, Some(time)) => drop(self.discarded_remote.insert(id, time)),
            Record::DiscardedRemote(id, None) => drop(self.discarded_remote.remove(&id)),
            Record::NextProducerId(id) => self.next_producer_id = id.0,
            Record::LowProducerIds(count) => self.low_producer_ids = count,
            Record::DeadLetterSource(topic, source) => {
                self.dead_letter_topics.entry(topic).or_default().insert(source);
            }
            Record::GroupConfigs(group, configs) if configs.is_empty() => {
                drop(self.group_configs.remove(&group))
            }
            Record::GroupConfigs(group, configs) => drop(self.group_configs.insert(group, configs)),
            Record::QueueSourceIdBlock(source, group, block) => {
                self.queue_source_id_blocks.entry(source).or_default().insert(group, block);
                self.last_source_id_block = block;
            }
            Record::SourceIdBlock(topic, block) => {
                self.source_id_blocks.insert(topic, block);
                self.last_source_id_block = block;
            }
        }
    }
}

/// Serializes a map as a list of pairs, because JSON has no maps with structured keys.
mod as_pairs {
    use imbl::OrdMap;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<K: Ord + Serialize, V: Serialize, S: Serializer>(
        map: &OrdMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, K, V, D>(deserializer: D) -> Result<OrdMap<K, V>, D::Error>
    where
        K: Ord + Clone + Deserialize<'de>,
        V: Clone + Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Vec::<(K, V)>::deserialize(deserializer).map(OrdMap::from_iter)
    }
}

#[test]
fn a_flood_of_refusals_pushes_no_change_out_of_the_audit_log() {
    use crate::{Action, Actor, Subject};
    let event = |action| Event {
        revision: 1,
        time: tidegate_protocol::Timestamp(0),
        actor: Actor::internal(),
        subject: Subject::Topic,
        action,
        name: "orders".into(),
        detail: String::new(),
    };
    let refusals = vec![event(Action::Refused); MAX_EVENTS + 1];
    let mut image = Image::default();
    image.apply(Change { events: vec![event(Action::Deleted)], refusals, ..Change::default() });
    assert_eq!([image.events.len(), image.refusals.len()], [1, MAX_REFUSALS]);
}
