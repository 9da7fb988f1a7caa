//! `ViewService`.

use tidegate_metadata::{AclOperation, OnError, ResourceType, Revision, View, ViewFilter};
use tidegate_proto as proto;
use tidegate_protocol::TopicId;

use super::attachment::{limits_from, limits_to, notices};
use super::{Call, Outcome, asked_page, intent, not_found};
use crate::enums::Numbered;
use crate::page::page;
use crate::status::required;

service!(view_service_server::ViewService {
    list_views(ListViewsRequest) -> ListViewsResponse,
    get_view(GetViewRequest) -> GetViewResponse,
    create_view(CreateViewRequest) -> CreateViewResponse,
    update_view(UpdateViewRequest) -> UpdateViewResponse,
    delete_view(DeleteViewRequest) -> DeleteViewResponse,
});

impl Call {
    async fn list_views(
        &self,
        request: proto::ListViewsRequest,
    ) -> Outcome<proto::ListViewsResponse> {
        let image = self.image();
        let visible = image.views.values().filter(|view| self.may_see_definition(&view.name));
        let (views, next_page_token) = page(visible, |it| it.name.clone(), asked_page!(request))?;
        let views = views.into_iter().map(|view| to_proto(view)).collect();
        Ok(proto::ListViewsResponse { views, next_page_token })
    }

    async fn get_view(&self, request: proto::GetViewRequest) -> Outcome<proto::GetViewResponse> {
        self.authorize_definition(&request.name)?;
        let view = self.image().views.get(&*request.name).map(|view| to_proto(view));
        Ok(proto::GetViewResponse {
            view: Some(view.ok_or_else(|| not_found("view", &request.name))?),
            notices: notices(self.node.view_notices(&self.caller, &request.name).await),
        })
    }

    async fn create_view(
        &self,
        request: proto::CreateViewRequest,
    ) -> Outcome<proto::CreateViewResponse> {
        let view = from_proto(required(request.view, "view")?)?;
        let view = Some(self.put_view(view, Some(0), request.validate_only).await?);
        Ok(proto::CreateViewResponse { view })
    }

    async fn update_view(
        &self,
        request: proto::UpdateViewRequest,
    ) -> Outcome<proto::UpdateViewResponse> {
        self.node.authorize_cluster(&self.caller, AclOperation::Alter)?;
        let view = from_proto(required(request.view, "view")?)?;
        let current = self.image().views.get(&view.name).map(|current| current.revision);
        let current = current.ok_or_else(|| not_found("view", &view.name))?;
        let expected = request.expected_revision.or(Some(current));
        Ok(proto::UpdateViewResponse {
            view: Some(self.put_view(view, expected, request.validate_only).await?),
        })
    }

    async fn delete_view(
        &self,
        request: proto::DeleteViewRequest,
    ) -> Outcome<proto::DeleteViewResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.delete_view(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteViewResponse {})
    }

    async fn put_view(
        &self,
        view: View,
        expected: Option<Revision>,
        validate_only: bool,
    ) -> Outcome<proto::View> {
        self.node.put_view(&self.caller, view.clone(), expected, intent(validate_only)).await?;
        let revision = self.image().views.get(&view.name).map_or(0, |stored| stored.revision);
        Ok(to_proto(&View { revision, ..view }))
    }

    /// The right to read a view does not show what its filters hide.
    fn may_see_definition(&self, name: &str) -> bool {
        self.node.allows_cluster(&self.caller, AclOperation::Describe)
            || self.node.allows(
                &self.caller,
                AclOperation::DescribeConfigs,
                ResourceType::Topic,
                name,
            )
    }

    fn authorize_definition(&self, name: &str) -> Outcome<()> {
        if self.may_see_definition(name) {
            return Ok(());
        }
        self.node.authorize_topic(&self.caller, AclOperation::DescribeConfigs, name)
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
