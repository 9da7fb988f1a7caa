//! Pairs each of the API's enums with the broker's own.

use tidegate_metadata as model;
use tidegate_plugin_api as plugin;
use tidegate_proto as proto;
use tidegate_protocol::ApiError;

use crate::status::invalid;

/// A broker's enum, as the number that prost keeps in a field.
pub(crate) trait Numbered: Copy + 'static {
    const ALL: &[Self];

    fn number(self) -> i32;

    /// Returns `None` for the unspecified value, and refuses an unknown one. Prost's own accessors
    /// would treat the two alike.
    fn from_field(number: i32, field: &str) -> Result<Option<Self>, ApiError> {
        match Self::ALL.iter().find(|value| value.number() == number) {
            None if number != 0 => {
                Err(invalid(format!("`{field}` has the unknown value {number}")))
            }
            found => Ok(found.copied()),
        }
    }
}

macro_rules! same_variants {
    ($($own:ty => $api:ident { $($variant:ident)* })*) => {$(
        impl Numbered for $own {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn number(self) -> i32 {
                match self { $(Self::$variant => proto::$api::$variant.into()),* }
            }
        }
    )*};
}

same_variants! {
    model::AclOperation => Operation {
        All Read Write Create Delete Alter Describe ClusterAction DescribeConfigs AlterConfigs
        IdempotentWrite
    }
    model::Action => Action { Created Updated Deleted Refused Previewed }
    model::BrokerState => BrokerState { Fenced Active ShuttingDown }
    model::Compatibility => Compatibility {
        None Backward BackwardTransitive Forward ForwardTransitive Full FullTransitive
    }
    model::Origin => Face { Kafka Grpc Internal Rest }
    model::Mode => Mode { Enforce Route Check Shadow Divert }
    model::OnError => OnError { Fail Retry Pass Drop }
    model::PatternType => PatternType { Literal Prefixed }
    model::Permission => Permission { Deny Allow }
    model::ResourceType => ResourceType { Topic Group Cluster TransactionalId }
    model::RegistryMode => RegistryMode { ReadWrite ReadOnly ReadOnlyOverride Import }
    model::SchemaFormat => SchemaFormat { Avro Protobuf Json }
    model::Subject => Subject {
        Topic View Plugin Attachment User Acl Quota Broker BrokerConfig Group Cluster TransactionalId
        Secret
        Schema SchemaConfig Mirror
    }
    tidegate_node::DifferenceKind => DifferenceKind { OnlyHere OnlyAtSource Unequal }
    tidegate_node::GroupReadiness => GroupReadiness { Active Behind SafeToMove Moved }
    tidegate_node::MirrorState => MirrorState { Copying Paused Stopped Promoting Promoted }
    model::config::Source => ConfigSource { Topic DynamicBroker DynamicDefault Static Default Group }
    plugin::Kind => PluginKind { TopicPolicy RecordPolicy Partitioner Filter }
    plugin::LogLevel => LogLevel { Debug Info Warn Error }
}
