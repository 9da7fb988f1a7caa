//! Reads the setting `controller.quorum.voters`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_metadata::Endpoint;
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::NodeId;

use crate::error::StartError;

/// The address of each founding voter.
pub(crate) fn parse_voters(
    config: &StaticConfig,
) -> Result<BTreeMap<NodeId, Arc<str>>, StartError> {
    let refuse = |fault: String| StartError::Refused(format!("controller.quorum.voters: {fault}"));
    let mut voters = BTreeMap::new();
    for entry in &config.broker.voters {
        let (id, address) = (entry.split_once('@'))
            .and_then(|(id, address)| {
                Some((NodeId(id.parse().ok()?), address.parse::<Endpoint>().ok()?))
            })
            .ok_or_else(|| refuse(format!("{entry:?} is not ID@HOST:PORT")))?;
        if voters.insert(id, address.to_string().into()).is_some() {
            return Err(refuse(format!("id {id} is there twice")));
        }
    }
    if config.cluster_listener.is_none() && !voters.is_empty() {
        return Err(refuse("a broker in a cluster needs --cluster-listen too".into()));
    }
    Ok(voters)
}
