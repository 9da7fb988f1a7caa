//! `ViewService`.

use tidegate_metadata::{OnError, View, ViewFilter};
use tidegate_proto as proto;
use tidegate_protocol::TopicId;

use super::attachment::{limits_from, limits_to, notices};
use super::{Call, Outcome, asked_page, intent};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::required;

service!(view_service_server::ViewService {
    list_views(ListViewsRequest) -> ListViewsResponse,
    get_view(GetViewRequest) -> GetViewResponse,
    create_view(CreateViewRequest) -> CreateViewResponse,
    update_view(UpdateViewRequest) -> UpdateViewResponse,
    revert_view(RevertViewRequest) -> RevertViewResponse,
    delete_view(DeleteViewRequest) -> DeleteViewResponse,
});

impl Call {
    async fn list_views(
        &self,
        request: proto::ListViewsRequest,
    ) -> Outcome<proto::ListViewsResponse> {
        let visible = self.node.view_admin.list(&self.caller);
        let (views, next_page_token) = page(visible, |it| it.name.clone(), asked_page!(request))?;
        let views = views.iter().map(|view| to_proto(view)).collect();
        Ok(proto::ListViewsResponse { views, next_page_token })
    }

    async fn get_view(&self, request: proto::GetViewRequest) -> Outcome<proto::GetViewResponse> {
        let (view, warnings) = self.node.view_admin.describe(&self.caller, &request.name).await?;
        Ok(proto::GetViewResponse { view: Some(to_proto(&view)), notices: notices(warnings) })
    }

    async fn create_view(
        &self,
        request: proto::CreateViewRequest,
    ) -> Outcome<proto::CreateViewResponse> {
        let view = from_proto(required(request.view, "view")?)?;
        let view =
            self.node.view_admin.create(&self.caller, view, intent(request.validate_only)).await?;
        Ok(proto::CreateViewResponse { view: Some(to_proto(&view)) })
    }

    async fn update_view(
        &self,
        request: proto::UpdateViewRequest,
    ) -> Outcome<proto::UpdateViewResponse> {
        self.node.view_admin.authorize_change(&self.caller)?;
        let view = from_proto(required(request.view, "view")?)?;
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        let view = self.node.view_admin.update(&self.caller, view, expected, intent).await?;
        Ok(proto::UpdateViewResponse { view: Some(to_proto(&view)) })
    }

    async fn revert_view(
        &self,
        request: proto::RevertViewRequest,
    ) -> Outcome<proto::RevertViewResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        let view =
            self.node.view_admin.revert(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::RevertViewResponse { view: Some(to_proto(&view)) })
    }

    async fn delete_view(
        &self,
        request: proto::DeleteViewRequest,
    ) -> Outcome<proto::DeleteViewResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.view_admin.delete(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteViewResponse {})
    }
}

fn to_proto(view: &View) -> proto::View {
    let filter =
        |ViewFilter { plugin, version, params }| proto::ViewFilter { plugin, version, params };
    proto::View {
        name: view.name.to_string(),
        topic: view.topic.to_string(),
        filters: view.filters.iter().cloned().map(filter).collect(),
        on_error: view.on_error.number(),
        limits: limits_to(view.limits),
        no_skip_markers: !view.skip_markers,
        revision: view.revision,
    }
}

fn from_proto(view: proto::View) -> Outcome<View> {
    let filter =
        |proto::ViewFilter { plugin, version, params }| ViewFilter { plugin, version, params };
    Ok(View {
        id: TopicId::ZERO,
        name: view.name.into(),
        topic: view.topic.into(),
        filters: view.filters.into_iter().map(filter).collect(),
        on_error: OnError::from_field(view.on_error, "on_error")?.unwrap_or_default(),
        limits: limits_from(view.limits),
        skip_markers: !view.no_skip_markers,
        revision: 0,
    })
}
