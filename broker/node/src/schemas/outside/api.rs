//! The calls of Confluent's REST API that the broker makes to an outside registry.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tidegate_metadata::{Deleted, SchemaFormat, SchemaId, SchemaReference};
use tidegate_plugin_api::Unreachable;
use tidegate_protocol::Uuid;

/// Carries calls to an outside registry, and limits their time, size and number.
#[async_trait]
pub trait RegistryTransport: Send + Sync + 'static {
    /// Returns the status, which is 200 or 404, and the body. The path's parts are not yet escaped.
    async fn get(&self, path: &[&str], query: Option<&str>) -> Result<(u16, Bytes), Unreachable>;
}

/// A schema as a registry gives it.
#[derive(Deserialize)]
pub(in crate::schemas) struct Fetched {
    /// Only some calls give it, so [`Api`] fills it in.
    #[serde(default)]
    pub id: SchemaId,
    guid: Option<String>,
    #[serde(rename = "schemaType")]
    format: Option<SchemaFormat>,
    #[serde(rename = "schema")]
    pub text: Arc<str>,
    references: Option<Vec<SchemaReference>>,
    metadata: Option<serde_json::Value>,
    #[serde(rename = "ruleSet")]
    rule_set: Option<serde_json::Value>,
}

impl Fetched {
    pub fn guid(&self) -> Option<Uuid> {
        u128::from_str_radix(&self.guid.as_ref()?.replace('-', ""), 16).ok().map(Uuid)
    }

    pub fn format(&self) -> SchemaFormat {
        self.format.unwrap_or_default()
    }

    pub fn contract(&self) -> tidegate_metadata::Contract {
        let [metadata, rule_set] =
            [&self.metadata, &self.rule_set].map(|it| Some(it.as_ref()?.to_string()));
        tidegate_metadata::Contract { metadata, rule_set }
    }

    pub fn references(&self) -> &[SchemaReference] {
        self.references.as_deref().unwrap_or_default()
    }
}

enum Answer<T> {
    Found(T),
    Missing,
    /// The server does not know the call. It may be no registry at all.
    Unserved,
}

pub(in crate::schemas) struct Api(pub Arc<dyn RegistryTransport>);

impl Api {
    pub async fn by_id(&self, id: SchemaId) -> Result<Option<Fetched>, Unreachable> {
        // A key that is a number in binary often starts as such an id would.
        if !(1..=i32::MAX.unsigned_abs()).contains(&id) {
            return Ok(None);
        }
        let found = self.get(&["schemas", "ids", &id.to_string()], Deleted::Hidden).await?;
        Ok(found.map(|found| Fetched { id, ..found }))
    }

    pub async fn by_guid(&self, guid: Uuid) -> Result<Option<Fetched>, Unreachable> {
        #[derive(Deserialize)]
        struct InContext {
            id: SchemaId,
        }
        let digits = format!("{:032x}", guid.0);
        let guid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-");
        let found: Fetched = match self.call(&["schemas", "guids", &guid], Deleted::Hidden).await? {
            Answer::Found(found) => found,
            Answer::Missing => return Ok(None),
            // A registry from before GUIDs has none, if it is a registry.
            Answer::Unserved => {
                let types = self.get::<IgnoredAny>(&["schemas", "types"], Deleted::Hidden).await;
                return types.map(|_| None);
            }
        };
        if found.id != 0 {
            return Ok(Some(found));
        }
        let path = ["schemas", "guids", &guid, "ids"];
        let ids: Option<Vec<InContext>> = self.get(&path, Deleted::Hidden).await?;
        Ok(ids.into_iter().flatten().next().map(|InContext { id }| Fetched { id, ..found }))
    }

    /// With `None`, the latest version that is not deleted.
    pub async fn version(
        &self,
        subject: &str,
        number: Option<u32>,
    ) -> Result<Option<Fetched>, Unreachable> {
        let (version, deleted) = match number {
            Some(number) => (number.to_string(), Deleted::Shown),
            None => ("latest".into(), Deleted::Hidden),
        };
        self.get(&["subjects", subject, "versions", &version], deleted).await
    }

    pub async fn numbers(
        &self,
        subject: &str,
        deleted: Deleted,
    ) -> Result<BTreeSet<u32>, Unreachable> {
        self.get(&["subjects", subject, "versions"], deleted).await.map(Option::unwrap_or_default)
    }

    pub async fn by_name(
        &self,
        name: super::SchemaName<'_>,
    ) -> Result<Option<Fetched>, Unreachable> {
        match name {
            super::SchemaName::Id(id) => self.by_id(id).await,
            super::SchemaName::Guid(guid) => self.by_guid(guid).await,
            super::SchemaName::Version(subject, number) => self.version(subject, number).await,
        }
    }

    /// With the soft-deleted ones.
    pub async fn subjects(&self) -> Result<Vec<String>, Unreachable> {
        self.get(&["subjects"], Deleted::Shown).await.map(Option::unwrap_or_default)
    }

    /// The subject's level, or else the registry's.
    pub async fn compatibility(
        &self,
        subject: &str,
    ) -> Result<Option<tidegate_metadata::Compatibility>, Unreachable> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "compatibilityLevel")]
            level: Option<tidegate_metadata::Compatibility>,
        }
        for path in [&["config", subject][..], &["config"]] {
            if let Answer::Found(Config { level: Some(level) }) =
                self.call(path, Deleted::Hidden).await?
            {
                return Ok(Some(level));
            }
        }
        Ok(None)
    }

    pub async fn subjects_with(&self, id: SchemaId) -> Result<Vec<String>, Unreachable> {
        let path = ["schemas", "ids", &id.to_string(), "subjects"];
        self.get(&path, Deleted::Shown).await.map(Option::unwrap_or_default)
    }

    /// `None` only if the registry itself says that there is no such thing. Otherwise a wrong URL
    /// would have every view drop its records.
    async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        deleted: Deleted,
    ) -> Result<Option<T>, Unreachable> {
        match self.call(path, deleted).await? {
            Answer::Found(found) => Ok(Some(found)),
            Answer::Missing => Ok(None),
            Answer::Unserved => Err(Unreachable(format!(
                "it does not serve /{}; check schema.registry.url",
                path[..path.len().min(2)].join("/")
            ))),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        deleted: Deleted,
    ) -> Result<Answer<T>, Unreachable> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let query = (deleted == Deleted::Shown).then_some("deleted=true");
        let (status, body) = self.0.get(path, query).await?;
        if status == 404 {
            return Ok(match serde_json::from_slice(&body) {
                Ok(Refusal { error_code: 40401..=40499 }) => Answer::Missing,
                _ => Answer::Unserved,
            });
        }
        serde_json::from_slice(&body)
            .map(Answer::Found)
            .map_err(|fault| Unreachable(format!("its reply is not a registry's: {fault}")))
    }
}
