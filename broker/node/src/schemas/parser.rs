//! Gathers a schema's references from the registry, and parses it away from the threads that serve
//! clients.

use std::collections::HashSet;
use std::sync::Arc;

use ring::digest::{Context, SHA256};
use tidegate_metadata::{
    Contract, Deleted, Image, Registry, RegistryFault, RegistryRefusal, SchemaContent,
    SchemaFormat, SchemaReference,
};
use tidegate_protocol::{ApiError, ErrorCode, Uuid};
use tidegate_schema::{Import, MAX_REFERENCES, Parsed};
use tokio::sync::Semaphore;

use super::error::Result;

const CONCURRENT_JOBS: usize = 2;
const MAX_CONTRACT_BYTES: usize = 64 << 10;
const MAX_REFERENCE_NAME_BYTES: usize = 1024;

/// A schema as a client gives it.
#[derive(Clone, Debug, Default)]
pub struct NewSchema {
    pub format: SchemaFormat,
    pub text: String,
    pub references: Vec<SchemaReference>,
    pub contract: Contract,
    /// Whether to store the normalized text. `None` leaves that to the subject's settings.
    pub normalize: Option<bool>,
}

impl NewSchema {
    /// In a reference, it stands for its subject's latest version. No version has this number.
    pub const LATEST_VERSION: u32 = u32::MAX;
}

pub(super) struct Parser(Arc<Semaphore>);

impl Default for Parser {
    fn default() -> Self {
        Self(Semaphore::new(CONCURRENT_JOBS).into())
    }
}

impl Parser {
    pub async fn run<T: Send + 'static>(
        &self,
        image: &Arc<Image>,
        job: impl FnOnce(&Registry) -> Parsing<T> + Send + 'static,
    ) -> Result<T> {
        let image = image.clone();
        Ok(self.offload(move || job(&image.registry)).await??)
    }

    /// The blocking task holds the permit, because it keeps running if the caller gives up.
    pub async fn offload<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> std::result::Result<T, ApiError> {
        let permit = self.0.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        running
            .await
            .map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR.because("the schema was not parsed"))
    }
}

type Parsing<T> = std::result::Result<T, RegistryRefusal>;

fn invalid(reason: impl std::fmt::Display) -> RegistryRefusal {
    RegistryFault::InvalidSchema.because(format!("Invalid schema: {reason}"))
}

pub(super) fn parse_stored(registry: &Registry, content: &SchemaContent) -> Parsing<Parsed> {
    parse(registry, content.format, &content.text, &content.references)
}

/// Also returns what would be stored under `subject`.
pub(super) fn parse_new(
    registry: &Registry,
    subject: &str,
    NewSchema { format, text, mut references, contract, normalize }: NewSchema,
) -> Parsing<(Parsed, SchemaContent)> {
    if [&contract.metadata, &contract.rule_set]
        .into_iter()
        .flatten()
        .any(|it| it.len() > MAX_CONTRACT_BYTES)
    {
        return Err(invalid(format!(
            "metadata and ruleSet may each have {MAX_CONTRACT_BYTES} bytes"
        )));
    }
    if references.iter().any(|it| it.name.len() > MAX_REFERENCE_NAME_BYTES) {
        return Err(invalid(format!(
            "a reference's name may have {MAX_REFERENCE_NAME_BYTES} bytes"
        )));
    }
    for it in references.iter_mut().filter(|it| it.version == NewSchema::LATEST_VERSION) {
        let latest = registry.version(&it.subject, None, Deleted::Hidden);
        it.version = latest.map_err(|_| invalid(format!("{} has no version", it.subject)))?.0;
    }
    let parsed = parse(registry, format, &text, &references)?;
    let normalize = normalize.unwrap_or_else(|| registry.normalizes(Some(subject)));
    let text = if normalize { parsed.normalized() } else { parsed.text() }.into();
    let fingerprint = fingerprint(format, parsed.normalized(), &references);
    Ok((parsed, SchemaContent { format, text, references, fingerprint, contract }))
}

fn parse(
    registry: &Registry,
    format: SchemaFormat,
    text: &str,
    references: &[SchemaReference],
) -> Parsing<Parsed> {
    let mut gathered = Gathered { registry, format, imports: Vec::new(), names: HashSet::new() };
    gathered.add(references)?;
    Parsed::new(format, text, &gathered.imports).map_err(invalid)
}

struct Gathered<'a> {
    registry: &'a Registry,
    format: SchemaFormat,
    imports: Vec<Import>,
    names: HashSet<&'a str>,
}

impl<'a> Gathered<'a> {
    fn add(&mut self, references: &'a [SchemaReference]) -> Parsing<()> {
        for SchemaReference { name, subject, version } in references {
            let found = self.registry.version(subject, Some(*version), Deleted::Shown);
            let missing = |_| invalid(format!("there is no version {version} of {subject}"));
            let id = found.map_err(missing)?.1.id;
            let content = &self.registry.schemas[&id].content;
            if content.format != self.format {
                return Err(invalid(format!("the reference {name} is {}", content.format)));
            }
            // Of several versions under one name, serializers take the first that they come to.
            if !self.names.insert(name) {
                continue;
            }
            if self.names.len() > MAX_REFERENCES {
                return Err(invalid(format!("it refers to more than {MAX_REFERENCES} schemas")));
            }
            self.add(&content.references)?;
            self.imports.push(Import { name: name.clone(), text: content.text.clone() });
        }
        Ok(())
    }
}

/// This is a stored format, and so is the normalized text that goes into it.
fn fingerprint(format: SchemaFormat, normalized: &str, references: &[SchemaReference]) -> Uuid {
    let mut hash = Context::new(&SHA256);
    let mut add = |part: &str| {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    };
    add(&format.to_string());
    add(normalized);
    let mut references: Vec<_> = references.iter().collect();
    references.sort();
    for SchemaReference { name, subject, version } in references {
        [name.as_str(), subject, &version.to_string()].into_iter().for_each(&mut add);
    }
    Uuid(u128::from_be_bytes(*hash.finish().as_ref().first_chunk().expect("it has 32 bytes")))
}
