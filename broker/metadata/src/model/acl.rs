use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The one resource of type [`ResourceType::Cluster`].
pub const CLUSTER_RESOURCE: &str = "kafka-cluster";

/// Declares enums whose discriminants are Kafka's codes, and whose names are Kafka's in upper snake
/// case.
macro_rules! coded_enums {
    ($($name:ident { $($variant:ident = $code:literal $text:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| *value as i8 == code)
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    )*};
}

coded_enums! {
    ResourceType {
        Topic = 2 "TOPIC",
        Group = 3 "GROUP",
        Cluster = 4 "CLUSTER",
        TransactionalId = 5 "TRANSACTIONAL_ID",
    }
    PatternType {
        Literal = 3 "LITERAL",
        Prefixed = 4 "PREFIXED",
    }
    AclOperation {
        All = 2 "ALL",
        Read = 3 "READ",
        Write = 4 "WRITE",
        Create = 5 "CREATE",
        Delete = 6 "DELETE",
        Alter = 7 "ALTER",
        Describe = 8 "DESCRIBE",
        ClusterAction = 9 "CLUSTER_ACTION",
        DescribeConfigs = 10 "DESCRIBE_CONFIGS",
        AlterConfigs = 11 "ALTER_CONFIGS",
        IdempotentWrite = 12 "IDEMPOTENT_WRITE",
    }
    Permission {
        Deny = 2 "DENY",
        Allow = 3 "ALLOW",
    }
}

impl AclOperation {
    /// Whether an ACL that allows `self` also allows `wanted`.
    fn implies(self, wanted: Self) -> bool {
        match wanted {
            Self::Describe => matches!(self, Self::Read | Self::Write | Self::Delete | Self::Alter),
            Self::DescribeConfigs => self == Self::AlterConfigs,
            _ => false,
        }
    }
}

/// One access rule. The resource's fields come first, so that a sorted set can be searched by
/// resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern: PatternType,
    /// A literal `*` matches every resource of the type.
    pub resource: String,
    /// Such as `User:alice`, or `User:*`.
    pub principal: String,
    /// An IP address, a range such as `10.0.0.0/8`, or `*`.
    pub host: String,
    pub operation: AclOperation,
    pub permission: Permission,
}

impl Acl {
    pub fn covers_resource(&self, name: &str) -> bool {
        match self.pattern {
            PatternType::Literal => self.resource == name || self.resource == "*",
            PatternType::Prefixed => name.starts_with(&self.resource),
        }
    }

    /// Whether this ACL matches the principal, host and operation. The caller checks the resource.
    pub fn applies_to(&self, principal: &str, host: &str, operation: AclOperation) -> bool {
        let covers_operation = self.operation == AclOperation::All
            || self.operation == operation
            || self.permission == Permission::Allow && self.operation.implies(operation);
        covers_operation
            && (self.principal == principal || self.principal == "User:*")
            && self.covers_host(host)
    }

    /// `host` is in Rust's canonical form. An ACL may spell an IPv6 address differently, as Java
    /// does, so addresses are also compared by value.
    fn covers_host(&self, host: &str) -> bool {
        let is_same_address = |own: Ipv6Addr| host.parse() == Ok(own.to_canonical());
        let is_in_range = |range: IpNet| host.parse().is_ok_and(|it: IpAddr| range.contains(&it));
        self.host == host
            || self.host == "*"
            || self.host.parse().is_ok_and(is_same_address)
            || self.host.parse().is_ok_and(is_in_range)
    }

    /// A search key that sorts before every ACL of the resource.
    fn first_of(resource_type: ResourceType, pattern: PatternType, resource: &str) -> Self {
        Self {
            resource_type,
            pattern,
            resource: resource.into(),
            principal: String::new(),
            host: String::new(),
            operation: AclOperation::All,
            permission: Permission::Deny,
        }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource_type, pattern, resource, principal, host, operation, permission } =
            self;
        write!(
            f,
            "{permission} {principal} from {host} to {operation} {pattern} {resource_type} {resource}"
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Acls(pub imbl::OrdSet<Acl>);

impl Acls {
    /// Every ACL that covers the resource, found without a scan of the others.
    pub fn covering(&self, kind: ResourceType, name: &str) -> impl Iterator<Item = &Acl> {
        let prefixes = name.char_indices().map(|(at, c)| &name[..at + c.len_utf8()]);
        let any_prefixed = (self.0.range(Acl::first_of(kind, PatternType::Prefixed, "")..).next())
            .is_some_and(|acl| acl.resource_type == kind);
        [(PatternType::Literal, name), (PatternType::Literal, "*")]
            .into_iter()
            .chain(prefixes.take_while(move |_| any_prefixed).map(|p| (PatternType::Prefixed, p)))
            .flat_map(move |(pattern, resource)| {
                self.0.range(Acl::first_of(kind, pattern, resource)..).take_while(move |acl| {
                    acl.resource_type == kind && acl.pattern == pattern && acl.resource == resource
                })
            })
    }
}

/// Selects ACLs. `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern: Option<PatternType>,
    pub resource: Option<String>,
    /// Selects the ACLs that cover `resource`, rather than those that name it.
    pub covering: bool,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<AclOperation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub fn matches(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, actual: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        }
        let resource_fits = match &self.resource {
            Some(name) if self.covering => acl.covers_resource(name),
            wanted => fits(wanted, &acl.resource),
        };
        resource_fits
            && fits(&self.resource_type, &acl.resource_type)
            && fits(&self.pattern, &acl.pattern)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
    }
}
