//! Lets a person read, search and write records through any broker, and preview rules on them.
//!
//! Records come from the leader's own fetch path, as the caller. So ACLs, quotas and views apply,
//! and a search sees only what a consumer would.

mod decode;
mod leaders;
mod pace;
mod preview;
mod read;
mod record;
mod scan;
mod search;
mod write;

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;

pub(crate) use self::leaders::RecordLeaders;
use self::pace::Pace;
pub use self::preview::{Previewed, Previews};
pub use self::read::{ReadRequest, ReadStart, ReadStep};
pub use self::record::{Content, Encoding, ShownRecord};
pub use self::scan::OffsetRange;
pub use self::search::Search;
pub use self::write::NewRecord;
use crate::auth::Authorizer;
use crate::compression::CompressionPool;
use crate::offsets::OffsetFinder;
use crate::plugins::{ModuleStore, Plugins};
use crate::schemas::SchemaRegistry;

pub struct RecordBrowser {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    leaders: Arc<RecordLeaders>,
    finder: Arc<OffsetFinder>,
    compression: Arc<CompressionPool>,
    registry: Arc<SchemaRegistry>,
    plugins: Arc<Plugins>,
    modules: Arc<ModuleStore>,
    pace: Pace,
}

/// The services that make sense of a batch.
pub(crate) struct Decoding<'a> {
    pub compression: &'a Arc<CompressionPool>,
    pub registry: &'a Arc<SchemaRegistry>,
    pub plugins: &'a Arc<Plugins>,
    pub modules: &'a Arc<ModuleStore>,
}

impl RecordBrowser {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        leaders: &Arc<RecordLeaders>,
        finder: &Arc<OffsetFinder>,
        Decoding { compression, registry, plugins, modules }: Decoding<'_>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            leaders: leaders.clone(),
            finder: finder.clone(),
            compression: compression.clone(),
            registry: registry.clone(),
            plugins: plugins.clone(),
            modules: modules.clone(),
            pace: Pace::default(),
        })
    }
}
