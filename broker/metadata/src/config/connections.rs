//! The limits on Kafka connections, which can change while a broker runs.

use super::setting::{Value, list_items};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub total: usize,
    pub per_address: usize,
    pub overrides: HostLimits,
    pub per_second: u32,
}

/// Addresses or names, each with its limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLimits(pub Vec<(String, usize)>);

impl Value for HostLimits {
    fn parse(text: &str) -> Result<Self, String> {
        let entry = |item: &str| {
            let (host, count) = item.rsplit_once(':')?;
            Some((host.trim().trim_matches(['[', ']']).into(), count.trim().parse().ok()?))
        };
        let entries = list_items(text).map(entry).collect::<Option<_>>();
        entries.map(Self).ok_or("each item must be HOST:COUNT".into())
    }
}
