//! The compatibility level and the mode. Wherever a subject is optional, `None` means the whole
//! registry, whose settings anyone may read.

use std::sync::Arc;

use tidegate_metadata::{
    AclOperation, Compatibility, Image, Intent, RegistryCommand, RegistryFault, RegistryMode,
    SettingsEdit,
};

use super::error::Result;
use super::{SchemaRegistry, check_subject};
use crate::caller::Caller;

#[derive(Clone, Copy, Debug)]
pub struct RegistryConfig {
    pub compatibility: Compatibility,
    pub normalize: bool,
}

/// What a subject with no setting of its own reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    FromRegistry,
    /// It is an error.
    Nothing,
}

impl SchemaRegistry {
    pub fn config(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        inherit: Inherit,
    ) -> Result<RegistryConfig> {
        let registry = &self.image_with_settings(caller, subject)?.registry;
        let own = registry.own_settings(subject);
        if let (Some(subject), Inherit::Nothing, None, None) =
            (subject, inherit, own.compatibility, own.normalize)
        {
            let message = format!("Subject '{subject}' has no compatibility level of its own");
            return Err(RegistryFault::NoSubjectConfig.because(message).into());
        }
        let compatibility = registry.compatibility(subject);
        Ok(RegistryConfig { compatibility, normalize: registry.normalizes(subject) })
    }

    pub fn mode(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        inherit: Inherit,
    ) -> Result<RegistryMode> {
        let registry = &self.image_with_settings(caller, subject)?.registry;
        if let (Some(subject), Inherit::Nothing, None) =
            (subject, inherit, registry.own_settings(subject).mode)
        {
            let message = format!("Subject '{subject}' has no mode of its own");
            return Err(RegistryFault::NoSubjectMode.because(message).into());
        }
        Ok(registry.mode(subject))
    }

    pub async fn configure(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        edit: SettingsEdit,
        intent: Intent,
    ) -> Result<()> {
        subject.map(check_subject).transpose()?;
        self.rights.authorize(caller, AclOperation::AlterConfigs, subject)?;
        let command = RegistryCommand::Configure { subject: subject.map(Into::into), edit };
        self.submit(caller, command, intent).await.map(drop)
    }

    fn image_with_settings(&self, caller: &Caller, subject: Option<&str>) -> Result<Arc<Image>> {
        let image = self.replicas.image();
        subject.map(|subject| self.rights.authorize_read(&image, caller, subject)).transpose()?;
        Ok(image)
    }
}
