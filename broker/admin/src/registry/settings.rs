//! `/config` and `/mode`, of a subject or of the whole registry.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidegate_metadata::{Intent, SettingsEdit};
use tidegate_node::{Inherit, RegistryConfig};

use super::call::Call;
use super::error::{HttpError, INVALID_COMPATIBILITY, INVALID_MODE, Outcome};

#[derive(Deserialize)]
struct ConfigRequest {
    compatibility: Option<String>,
    /// The name that replies use, which some clients send back.
    #[serde(rename = "compatibilityLevel")]
    level: Option<String>,
    normalize: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct ModeRequest {
    mode: String,
}

impl Call {
    pub(super) fn config(&self, subject: Option<&str>) -> Outcome {
        Ok(config_json(self.registry.config(&self.caller, subject, self.inherit())?))
    }

    pub(super) async fn set_config(&self, subject: Option<&str>) -> Outcome {
        let ConfigRequest { compatibility, level, normalize, others } = self.body()?;
        // A setting that was accepted and ignored would mislead.
        if let Some((key, _)) = others.iter().find(|(_, value)| !value.is_null()) {
            return Err(HttpError::new(422, format!("this registry has no setting {key:?}")));
        }
        let compatibility = compatibility.or(level).map(|it| it.parse()).transpose();
        let compatibility =
            compatibility.map_err(|fault: String| HttpError::new(INVALID_COMPATIBILITY, fault))?;
        let edit = SettingsEdit::SetConfig { compatibility, normalize };
        self.registry.configure(&self.caller, subject, edit, Intent::Apply).await?;
        let given = [("compatibility", json!(compatibility)), ("normalize", json!(normalize))];
        Ok(given.into_iter().filter(|(_, value)| !value.is_null()).collect())
    }

    /// Returns what was removed.
    pub(super) async fn remove_config(&self, subject: Option<&str>) -> Outcome {
        let before = self.registry.config(&self.caller, subject, Inherit::Nothing)?;
        self.registry
            .configure(&self.caller, subject, SettingsEdit::RemoveConfig, Intent::Apply)
            .await?;
        Ok(config_json(before))
    }

    pub(super) fn mode(&self, subject: Option<&str>) -> Outcome {
        Ok(json!({"mode": self.registry.mode(&self.caller, subject, self.inherit())?}))
    }

    pub(super) async fn set_mode(&self, subject: Option<&str>) -> Outcome {
        let mode = self.body::<ModeRequest>()?.mode.parse();
        let mode = mode.map_err(|fault: String| HttpError::new(INVALID_MODE, fault))?;
        let edit = SettingsEdit::SetMode { mode, force: self.flag("force") };
        self.registry.configure(&self.caller, subject, edit, Intent::Apply).await?;
        Ok(json!({"mode": mode}))
    }

    /// Returns what was removed.
    pub(super) async fn remove_mode(&self, subject: Option<&str>) -> Outcome {
        let before = self.registry.mode(&self.caller, subject, Inherit::Nothing)?;
        self.registry
            .configure(&self.caller, subject, SettingsEdit::RemoveMode, Intent::Apply)
            .await?;
        Ok(json!({"mode": before}))
    }

    fn inherit(&self) -> Inherit {
        if self.flag("defaultToGlobal") { Inherit::FromRegistry } else { Inherit::Nothing }
    }
}

fn config_json(RegistryConfig { compatibility, normalize }: RegistryConfig) -> Value {
    let mut json = json!({"compatibilityLevel": compatibility});
    if normalize {
        json["normalize"] = true.into();
    }
    json
}
