//! The requests that `apply` makes.

use anyhow::Result;
use tidegate_proto as proto;

use crate::admin::Admin;
use crate::commands::attachment::warn_of_near_misses;

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Validate,
    Change,
}

macro_rules! calls {
    ($($variant:ident($request:ident) => $service:ident.$method:ident $(then $after:ident)?,)*) => {
        pub enum Call {
            $($variant(proto::$request),)*
        }

        $(impl From<proto::$request> for Call {
            fn from(request: proto::$request) -> Self {
                Self::$variant(request)
            }
        })*

        impl Call {
            pub async fn make(&self, admin: &Admin, effect: Effect) -> Result<()> {
                let validate_only = effect == Effect::Validate;
                match self {$(
                    Self::$variant(request) => {
                        let request = proto::$request { validate_only, ..request.clone() };
                        let _reply = admin.$service().await?.$method(request).await?;
                        $($after(_reply.get_ref(), effect);)?
                    }
                )*}
                Ok(())
            }
        }
    };
}

calls! {
    CreateAcls(CreateAclsRequest) => access.create_acls,
    CreateMirror(CreateMirrorRequest) => mirrors.create_mirror then report_omissions,
    CreateTopic(CreateTopicRequest) => topics.create_topic,
    CreateView(CreateViewRequest) => views.create_view,
    DeleteAcls(DeleteAclsRequest) => access.delete_acls,
    DeleteAttachment(DeleteAttachmentRequest) => plugins.delete_attachment,
    DeleteMirror(DeleteMirrorRequest) => mirrors.delete_mirror,
    DeletePlugin(DeletePluginRequest) => plugins.delete_plugin,
    DeleteTopic(DeleteTopicRequest) => topics.delete_topic,
    DeleteView(DeleteViewRequest) => views.delete_view,
    DeployPlugin(DeployPluginRequest) => plugins.deploy_plugin,
    PutAttachment(PutAttachmentRequest) => plugins.put_attachment then report_coverage,
    PutQuota(PutQuotaRequest) => access.put_quota,
    RegisterSchema(RegisterSchemaRequest) => schemas.register_schema,
    RollbackPlugin(RollbackPluginRequest) => plugins.rollback_plugin,
    SetPluginDisabled(SetPluginDisabledRequest) => plugins.set_plugin_disabled,
    UpdateGroupConfigs(UpdateGroupConfigsRequest) => configs.update_group_configs,
    UpdateMirror(UpdateMirrorRequest) => mirrors.update_mirror,
    UpdateSchemaSettings(UpdateSchemaSettingsRequest) => schemas.update_schema_settings,
    UpdateTopic(UpdateTopicRequest) => topics.update_topic,
    UpdateView(UpdateViewRequest) => views.update_view,
}

fn report_coverage(reply: &proto::PutAttachmentResponse, effect: Effect) {
    if let Some(attachment) = reply.attachment.as_ref().filter(|_| effect == Effect::Change) {
        warn_of_near_misses(&attachment.name, &reply.near_misses);
    }
}

fn report_omissions(reply: &proto::CreateMirrorResponse, effect: Effect) {
    for it in reply
        .status
        .iter()
        .flat_map(|status| &status.omissions)
        .filter(|_| effect == Effect::Change)
    {
        crate::output::warn(&format!("{} {} is not carried over: {}", it.kind, it.name, it.reason));
    }
}
