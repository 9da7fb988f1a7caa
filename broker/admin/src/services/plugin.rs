//! `PluginService`.

use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tidegate_metadata::Plugin;
use tidegate_node::{LogCursor, LogLine, Usage, Violation};
use tidegate_proto as proto;
use tidegate_proto::get_plugin_response::{self as described, AttachmentUse, ViewUse};

use super::{Call, Outcome, asked_page, attachment, intent};
use crate::enums::Numbered;
use crate::page::page;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

service!(
    plugin_service_server::PluginService {
        list_plugins(ListPluginsRequest) -> ListPluginsResponse,
        get_plugin(GetPluginRequest) -> GetPluginResponse,
        deploy_plugin(DeployPluginRequest) -> DeployPluginResponse,
        get_module(GetModuleRequest) -> GetModuleResponse,
        rollback_plugin(RollbackPluginRequest) -> RollbackPluginResponse,
        set_plugin_disabled(SetPluginDisabledRequest) -> SetPluginDisabledResponse,
        delete_plugin(DeletePluginRequest) -> DeletePluginResponse,
        list_attachments(ListAttachmentsRequest) -> ListAttachmentsResponse,
        get_attachment(GetAttachmentRequest) -> GetAttachmentResponse,
        put_attachment(PutAttachmentRequest) -> PutAttachmentResponse,
        revert_attachment(RevertAttachmentRequest) -> RevertAttachmentResponse,
        try_rule(TryRuleRequest) -> TryRuleResponse,
        list_refusals(ListRefusalsRequest) -> ListRefusalsResponse,
        list_secrets(ListSecretsRequest) -> ListSecretsResponse,
        create_secret(CreateSecretRequest) -> CreateSecretResponse,
        delete_secret(DeleteSecretRequest) -> DeleteSecretResponse,
        delete_attachment(DeleteAttachmentRequest) -> DeleteAttachmentResponse,
    }
    streams StreamPluginLogsStream: stream_plugin_logs(StreamPluginLogsRequest) -> StreamPluginLogsResponse
);

impl Call {
    async fn list_plugins(
        &self,
        request: proto::ListPluginsRequest,
    ) -> Outcome<proto::ListPluginsResponse> {
        let all = self.node.plugin_admin.list(&self.caller)?.into_iter().map(to_proto);
        let (plugins, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        Ok(proto::ListPluginsResponse { plugins, next_page_token })
    }

    async fn get_plugin(
        &self,
        request: proto::GetPluginRequest,
    ) -> Outcome<proto::GetPluginResponse> {
        let report = self.node.plugin_inspector.describe(&self.caller, &request.name).await?;
        let attachments = report.attachments.into_iter().map(|(attached, usage)| AttachmentUse {
            attachment: Some(attachment::to_proto(&attached)),
            stats: stats(usage),
        });
        let views =
            report.views.into_iter().map(|(view, usage)| ViewUse { view, stats: stats(usage) });
        let violation = |Violation { topic, attachment, reason }| described::Violation {
            topic,
            attachment,
            reason,
        };
        let parameters = report
            .parameters
            .into_iter()
            .map(|it| described::Parameter { name: it.name, meaning: it.meaning });
        Ok(proto::GetPluginResponse {
            parameters: parameters.collect(),
            plugin: Some(to_proto(report.plugin)),
            attachments: attachments.collect(),
            views: views.collect(),
            violations: report.violations.into_iter().map(violation).collect(),
            notices: attachment::notices(report.warnings),
        })
    }

    async fn list_refusals(
        &self,
        request: proto::ListRefusalsRequest,
    ) -> Outcome<proto::ListRefusalsResponse> {
        let plugin = Some(&*request.plugin).filter(|name| !name.is_empty());
        let all = self.node.plugin_inspector.refusals(&self.caller, plugin).await?;
        let name = &request.attachment;
        let all = all.into_iter().filter(|it| name.is_empty() || it.attachment == *name);
        let all = all.map(|it| proto::list_refusals_response::Count {
            attachment: it.attachment,
            principal: it.principal,
            client_id: it.client_id,
            refused: it.refused,
            shadow: it.shadow,
            last_unix_ms: it.last_at.0,
            example: it.example,
        });
        let key = |it: &proto::list_refusals_response::Count| {
            (it.attachment.clone(), it.principal.clone(), it.client_id.clone())
        };
        let (counts, next_page_token) = page(all, key, asked_page!(request))?;
        Ok(proto::ListRefusalsResponse { counts, next_page_token })
    }

    async fn deploy_plugin(
        &self,
        request: proto::DeployPluginRequest,
    ) -> Outcome<proto::DeployPluginResponse> {
        let proto::DeployPluginRequest { name, module, validate_only, expected_revision } = request;
        let deploying = self.node.plugin_admin.deploy(
            &self.caller,
            &name,
            module.into(),
            expected_revision,
            intent(validate_only),
        );
        Ok(proto::DeployPluginResponse { plugin: Some(to_proto(deploying.await?)) })
    }

    async fn get_module(
        &self,
        request: proto::GetModuleRequest,
    ) -> Outcome<proto::GetModuleResponse> {
        let module =
            self.node.plugin_admin.module(&self.caller, &request.plugin, request.version).await?;
        Ok(proto::GetModuleResponse { module: module.into() })
    }

    async fn rollback_plugin(
        &self,
        request: proto::RollbackPluginRequest,
    ) -> Outcome<proto::RollbackPluginResponse> {
        let proto::RollbackPluginRequest { name, version, validate_only, expected_revision } =
            request;
        let rolling = self.node.plugin_admin.rollback(
            &self.caller,
            &name,
            version,
            expected_revision,
            intent(validate_only),
        );
        Ok(proto::RollbackPluginResponse { plugin: Some(to_proto(rolling.await?)) })
    }

    async fn set_plugin_disabled(
        &self,
        request: proto::SetPluginDisabledRequest,
    ) -> Outcome<proto::SetPluginDisabledResponse> {
        let proto::SetPluginDisabledRequest { name, disabled, validate_only, expected_revision } =
            request;
        let setting = self.node.plugin_admin.set_disabled(
            &self.caller,
            &name,
            disabled,
            expected_revision,
            intent(validate_only),
        );
        Ok(proto::SetPluginDisabledResponse { plugin: Some(to_proto(setting.await?)) })
    }

    async fn delete_plugin(
        &self,
        request: proto::DeletePluginRequest,
    ) -> Outcome<proto::DeletePluginResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.plugin_admin.delete(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeletePluginResponse {})
    }

    async fn stream_plugin_logs(
        self,
        request: proto::StreamPluginLogsRequest,
    ) -> Outcome<impl Stream<Item = Outcome<proto::StreamPluginLogsResponse>> + use<>> {
        let mut cursor = LogCursor::default();
        let recent =
            self.node.plugin_inspector.logs(&self.caller, &request.plugin, &mut cursor).await?;
        let later =
            stream::try_unfold((self, request, cursor), async |(call, request, mut cursor)| {
                if !request.follow {
                    return Ok(None);
                }
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                let lines = call
                    .node
                    .plugin_inspector
                    .logs(&call.caller, &request.plugin, &mut cursor)
                    .await?;
                Outcome::Ok(Some((lines, (call, request, cursor))))
            });
        let each = |lines: Vec<LogLine>| stream::iter(lines).map(|line| Ok(log_line(line)));
        Ok(each(recent).chain(later.map_ok(each).try_flatten()))
    }
}

fn to_proto(plugin: Plugin) -> proto::Plugin {
    let versions = plugin.versions.into_iter().map(|version| proto::PluginVersion {
        version: version.number,
        digest: version.digest,
        size_bytes: version.size_bytes,
        uses_position: version.uses_position,
        bundled: version.bundled,
        deployed_unix_ms: version.deployed_at.0,
    });
    proto::Plugin {
        name: plugin.name,
        kind: plugin.kind.number(),
        current_version: plugin.current,
        versions: versions.collect(),
        disabled: plugin.disabled,
        revision: plugin.revision,
    }
}

fn stats(
    Usage { calls, records, refusals, rewrites, failures, time_nanos }: Usage,
) -> Option<proto::Stats> {
    Some(proto::Stats { calls, records, refusals, rewrites, failures, time_us: time_nanos / 1000 })
}

fn log_line(line: LogLine) -> proto::StreamPluginLogsResponse {
    proto::StreamPluginLogsResponse {
        time_unix_ms: line.time.0,
        broker_id: line.broker.0,
        level: line.level.number(),
        source: line.source,
        message: line.message,
    }
}
