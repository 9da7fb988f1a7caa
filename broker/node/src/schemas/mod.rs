//! The schema registry. [`SchemaRegistry`] serves clients, and [`SchemaLookup`] serves plugins,
//! unless [`OutsideRegistry`] does.

mod cache;
mod catch_up;
mod delete;
mod error;
mod for_records;
mod lookup;
mod masks;
mod mirrored;
mod outside;
mod parser;
mod read;
mod register;
mod restored;
mod retained;
mod rights;
mod settings;
mod stored_ids;

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{Command, Intent, RegistryCommand, RegistryFault, Reply, SchemaId};
use tidegate_protocol::ErrorCode;

pub(crate) use self::catch_up::CatchUp;
pub use self::delete::SchemaDeletion;
pub use self::error::RegistryError;
use self::error::Result;
pub(crate) use self::lookup::SchemaLookup;
pub(crate) use self::masks::Masks;
pub(crate) use self::mirrored::{CopiedVersions, check_source_registry};
pub(crate) use self::outside::OutsideRegistry;
pub use self::outside::{RegistryClient, RegistryTransport, SchemaName};
pub use self::parser::NewSchema;
use self::parser::Parser;
pub use self::read::RegisteredSchema;
pub use self::register::Registration;
pub(crate) use self::retained::RetainedRecords;
use self::rights::Rights;
pub use self::settings::{Inherit, RegistryConfig};
pub(crate) use self::stored_ids::StoredIds;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;

/// Room for a topic's name, a dash and a record's name.
const MAX_SUBJECT_BYTES: usize = 512;

pub struct SchemaRegistry {
    rights: Rights,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    catch_up: Arc<CatchUp>,
    guards: Guards,
    outside: Option<Arc<OutsideRegistry>>,
    parser: Parser,
}

/// What a change to the registry is checked against, outside the registry.
pub(crate) struct Guards {
    pub retained: Arc<RetainedRecords>,
    pub masks: Arc<Masks>,
    pub stored_ids: StoredIds,
}

impl SchemaRegistry {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        catch_up: &Arc<CatchUp>,
        guards: Guards,
        outside: Option<Arc<OutsideRegistry>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rights: Rights(authorizer.clone()),
            replicas: replicas.clone(),
            changes: changes.clone(),
            catch_up: catch_up.clone(),
            guards,
            outside,
            parser: Parser::default(),
        })
    }

    async fn submit(
        &self,
        caller: &Caller,
        command: RegistryCommand,
        intent: Intent,
    ) -> Result<Vec<(u32, SchemaId)>> {
        // An older controller could not even parse the command.
        self.replicas.image().require(tidegate_metadata::Feature::SCHEMA_REGISTRY)?;
        match self.changes.submit(caller, Command::Registry(command), intent).await? {
            Reply::Registry(outcome) => Ok(outcome?),
            _ => Err(ErrorCode::UNKNOWN_SERVER_ERROR.because("an unexpected reply").into()),
        }
    }
}

fn check_subject(subject: &str) -> Result<()> {
    let fault = if !(1..=MAX_SUBJECT_BYTES).contains(&subject.len()) {
        format!("a subject's name has from 1 to {MAX_SUBJECT_BYTES} bytes")
    } else if subject.contains(char::is_control) || subject == "*" {
        "a subject's name cannot be * or have control characters".into()
    } else if subject.starts_with(":.") {
        "a name that starts with :. is in a context, and this registry has none".into()
    } else {
        return Ok(());
    };
    Err(RegistryFault::InvalidSubject.because(fault).into())
}
