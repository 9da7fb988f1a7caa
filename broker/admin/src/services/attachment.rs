//! The part of `PluginService` that is about attachments.

use tidegate_metadata::{Attachment, Coverage, Mode, Notice, OnError, Target};
use tidegate_node::{MissingTopic, StoredAttachment};
use tidegate_plugin_api::Limits;
use tidegate_proto as proto;
use tidegate_proto::attachment::Target as ProtoTarget;
use tidegate_protocol::ErrorCode;

use super::{Call, Outcome, asked_page, intent};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::{invalid, required};

impl Call {
    pub(super) async fn revert_attachment(
        &self,
        request: proto::RevertAttachmentRequest,
    ) -> Outcome<proto::RevertAttachmentResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        let reverted = self
            .node
            .attachment_admin
            .revert(&self.caller, &request.name, expected, intent)
            .await?;
        Ok(proto::RevertAttachmentResponse { attachment: Some(to_proto(&reverted)) })
    }

    pub(super) async fn list_attachments(
        &self,
        request: proto::ListAttachmentsRequest,
    ) -> Outcome<proto::ListAttachmentsResponse> {
        let all = self.node.attachment_admin.list(&self.caller)?;
        let wanted =
            all.iter().filter(|it| request.plugin.is_empty() || it.plugin == request.plugin);
        let (found, next_page_token) = page(wanted, |it| it.name.clone(), asked_page!(request))?;
        let attachments = found.into_iter().map(|attachment| to_proto(attachment)).collect();
        Ok(proto::ListAttachmentsResponse { attachments, next_page_token })
    }

    pub(super) async fn get_attachment(
        &self,
        proto::GetAttachmentRequest { name }: proto::GetAttachmentRequest,
    ) -> Outcome<proto::GetAttachmentResponse> {
        let all = self.node.attachment_admin.list(&self.caller)?;
        let found = all.iter().find(|it| it.name == name).ok_or_else(|| {
            ErrorCode::RESOURCE_NOT_FOUND.because(format!("there is no attachment {name:?}"))
        })?;
        Ok(proto::GetAttachmentResponse { attachment: Some(to_proto(found)) })
    }

    pub(super) async fn put_attachment(
        &self,
        request: proto::PutAttachmentRequest,
    ) -> Outcome<proto::PutAttachmentResponse> {
        let asked = required(request.attachment, "attachment")?;
        let default_mode = self.node.attachment_admin.default_mode(&self.caller, &asked.plugin)?;
        let target = match asked.target {
            Some(ProtoTarget::Topic(name)) => Target::Topic(name),
            Some(ProtoTarget::TopicPattern(glob)) => Target::Pattern(glob),
            Some(ProtoTarget::Cluster(true)) => Target::Cluster,
            _ => {
                return Err(invalid("an attachment needs a topic, a topic pattern or the cluster"));
            }
        };
        let mut attachment = Attachment {
            name: if asked.name.is_empty() {
                target.attachment_name(&asked.plugin)
            } else {
                asked.name
            },
            plugin: asked.plugin,
            version: asked.version,
            target,
            params: asked.params,
            mode: Mode::from_field(asked.mode, "mode")?.unwrap_or(default_mode),
            dead_letter_topic: Some(asked.dead_letter_topic).filter(|name| !name.is_empty()),
            on_error: OnError::from_field(asked.on_error, "on_error")?.unwrap_or_default(),
            limits: limits_from(asked.limits),
            revision: 0,
        };
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        let missing_topic =
            if request.allow_missing_topic { MissingTopic::Allow } else { MissingTopic::Refuse };
        let putting = self.node.attachment_admin.put(
            &self.caller,
            attachment.clone(),
            missing_topic,
            expected,
            intent,
        );
        let StoredAttachment { revision, replaced, coverage } = putting.await?;
        attachment.revision = revision;
        let Coverage { topics, near_misses } = coverage;
        let [topics, near_misses] =
            [topics, near_misses].map(|it| it.iter().map(ToString::to_string).collect());
        Ok(proto::PutAttachmentResponse {
            attachment: Some(to_proto(&attachment)),
            topics,
            near_misses,
            replaced: replaced.as_deref().map(to_proto),
        })
    }

    pub(super) async fn delete_attachment(
        &self,
        request: proto::DeleteAttachmentRequest,
    ) -> Outcome<proto::DeleteAttachmentResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.attachment_admin.delete(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteAttachmentResponse {})
    }
}

pub(super) fn to_proto(attachment: &Attachment) -> proto::Attachment {
    let Attachment {
        name,
        plugin,
        version,
        target,
        params,
        mode,
        dead_letter_topic,
        on_error,
        limits,
        revision,
    } = attachment.clone();
    let target = Some(match target {
        Target::Topic(name) => ProtoTarget::Topic(name),
        Target::Pattern(glob) => ProtoTarget::TopicPattern(glob),
        Target::Cluster => ProtoTarget::Cluster(true),
    });
    let dead_letter_topic = dead_letter_topic.unwrap_or_default();
    let (mode, on_error, limits) = (mode.number(), on_error.number(), limits_to(limits));
    proto::Attachment {
        name,
        plugin,
        version,
        target,
        params,
        mode,
        dead_letter_topic,
        on_error,
        limits,
        revision,
    }
}

pub(super) fn notices(found: Vec<Notice>) -> Vec<proto::Notice> {
    let notice = |Notice { source, plugin, message }| proto::Notice { source, plugin, message };
    found.into_iter().map(notice).collect()
}

pub(super) fn limits_to(Limits { timeout_ms, memory_mib }: Limits) -> Option<proto::Limits> {
    Some(proto::Limits { timeout_ms, memory_mib })
}

pub(super) fn limits_from(limits: Option<proto::Limits>) -> Limits {
    let (asked, or) =
        (limits.unwrap_or_default(), |asked, usual| if asked == 0 { usual } else { asked });
    Limits {
        timeout_ms: or(asked.timeout_ms, Limits::DEFAULT.timeout_ms),
        memory_mib: or(asked.memory_mib, Limits::DEFAULT.memory_mib),
    }
}
