//! The state that the readers of one view share.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidegate_budget::{Budget, Share};
use tidegate_protocol::Offset;

use crate::caller::Caller;

const MAX_SCANS: usize = 10_000;
/// The claims that differ between two tokens of one client: the standard ones, and then those of
/// Keycloak and of Microsoft Entra.
const PER_TOKEN_CLAIMS: [&str; 14] = [
    "at_hash",
    "auth_time",
    "exp",
    "iat",
    "jti",
    "nbf",
    "nonce",
    "sid",
    "clientAddress",
    "clientHost",
    "session_state",
    "aio",
    "rh",
    "uti",
];

/// All that a filter can know of who is reading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub principal: Arc<str>,
    pub client_id: Arc<str>,
    #[serde(default)]
    pub claims: Option<Arc<str>>,
}

impl From<&Caller> for Reader {
    fn from(caller: &Caller) -> Self {
        let Caller { principal, client_id, .. } = caller;
        let claims = caller.claims().cloned();
        Self { principal: principal.clone(), client_id: client_id.clone(), claims }
    }
}

impl Reader {
    /// The reader that a member of a share group is. A record that a filter drops for one member is
    /// dropped for all, so it has nothing in which members differ: its client id is the group's
    /// name, and it lacks the claims that describe one token.
    pub fn of_share_group(group: &str, member: &Caller) -> Self {
        let claims = member.claims().map(|claims| {
            let mut claims: BTreeMap<String, Value> =
                serde_json::from_str(claims).unwrap_or_default();
            claims.retain(|name, _| !PER_TOKEN_CLAIMS.contains(&name.as_str()));
            serde_json::to_string(&claims).expect("they came from JSON").into()
        });
        Self { principal: member.principal.clone(), client_id: group.into(), claims }
    }

    /// The form in which a share group stores the reader that it belongs to.
    pub fn to_identity(&self) -> String {
        serde_json::to_string(self).expect("a reader has a JSON form")
    }

    pub fn from_identity(identity: &str) -> Option<Self> {
        serde_json::from_str(identity).ok()
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ScanStart {
    pub reader: Reader,
    pub partition: i32,
    pub offset: Offset,
    /// Whether the scan passes over control batches too, which another reader may need.
    pub drops_control_batches: bool,
}

/// Remembers how far a view has been scanned from each reader's offset, so that the next scan
/// continues there. Otherwise a reader could never pass a run of dropped records that is longer
/// than one scan.
pub(crate) struct ScanProgress<T>(Mutex<HashMap<ScanStart, T>>);

impl<T> Default for ScanProgress<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ScanProgress<T> {
    pub fn take(&self, start: &ScanStart) -> Option<T> {
        self.0.lock().remove(start)
    }

    pub fn remember(&self, start: ScanStart, progress: T) {
        let mut scans = self.0.lock();
        if scans.len() >= MAX_SCANS {
            scans.retain(|_, _| fastrand::bool());
        }
        scans.insert(start, progress);
    }
}

/// How many records are kept between a committed offset and `until`.
pub(crate) struct KeptCount {
    pub records: i64,
    pub until: Offset,
}

/// Limits how many readers of a view hold a piece of the log in memory at once. More would only
/// wait for a filter instance, while their pieces took memory and fell out of the CPU's cache.
pub(crate) struct ScanPermits(Budget);

impl Default for ScanPermits {
    fn default() -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self(Budget::new(*CORES * 2))
    }
}

impl ScanPermits {
    pub async fn take(&self) -> Share {
        self.0.take(1).await
    }
}
