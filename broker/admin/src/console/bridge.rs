//! Makes a gRPC call within the process, from and to Protobuf's standard JSON. That form writes
//! 64-bit numbers as strings, so a browser cannot round them.

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use prost::Message;
use prost_reflect::{
    DescriptorError, DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions,
};
use tidegate_node::Caller;
use tidegate_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tonic::{Code, Status};
use tower::ServiceExt;

use super::failure::Failure;

const PACKAGE: &str = "tidegate.admin.v1";
/// A gRPC message follows a flag for compression and its length.
const PREFIX_BYTES: usize = 5;

pub(super) struct Bridge {
    services: Router,
    descriptors: DescriptorPool,
}

impl Bridge {
    pub fn new(services: Router) -> Result<Self, DescriptorError> {
        Ok(Self { services, descriptors: DescriptorPool::decode(DESCRIPTORS)? })
    }

    /// `name` is such as `TopicService/GetTopic`.
    pub fn method(&self, name: &str) -> Result<MethodDescriptor, Failure> {
        let find = |(service, method): (&str, &str)| {
            let service = self.descriptors.get_service_by_name(&format!("{PACKAGE}.{service}"))?;
            service.methods().find(|it| it.name() == method)
        };
        let unknown = || Failure::new(StatusCode::NOT_FOUND, "the admin API has no such call");
        name.split_once('/').and_then(find).ok_or_else(unknown)
    }

    pub fn path_of(method: &MethodDescriptor) -> String {
        format!("/{}/{}", method.parent_service().full_name(), method.name())
    }

    /// A stream must end by itself, and becomes an array.
    pub async fn call(
        &self,
        caller: Caller,
        method: &MethodDescriptor,
        json: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let mut json = serde_json::Deserializer::from_slice(json);
        let message =
            DynamicMessage::deserialize(method.input(), &mut json).map_err(Failure::malformed)?;
        let mut framed = vec![0];
        framed.extend((message.encoded_len() as u32).to_be_bytes());
        message.encode(&mut framed).map_err(Failure::internal)?;
        let request = Request::post(Self::path_of(method)).extension(caller);
        let request = request.body(Body::from(framed)).map_err(Failure::internal)?;

        let Ok(response) = self.services.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_MESSAGE_BYTES).collect().await;
        let body = body.map_err(Failure::internal)?;
        let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
        if let Some(failure) = status.filter(|it| it.code() != Code::Ok) {
            return Err(failure.into());
        }
        let replies = to_json(method, &body.to_bytes())?.join(&b',');
        Ok(if method.is_server_streaming() { [b"[", &*replies, b"]"].concat() } else { replies })
    }
}

fn to_json(method: &MethodDescriptor, mut frames: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
    let (options, mut replies) = (SerializeOptions::new().skip_default_fields(false), Vec::new());
    while let Some(([_, length @ ..], rest)) = frames.split_first_chunk::<PREFIX_BYTES>() {
        let split = rest.split_at_checked(u32::from_be_bytes(*length) as usize);
        let (bytes, rest) = split.ok_or_else(|| Failure::internal("the reply is incomplete"))?;
        let message = DynamicMessage::decode(method.output(), bytes).map_err(Failure::internal)?;
        let mut json = serde_json::Serializer::new(Vec::new());
        message.serialize_with_options(&mut json, &options).map_err(Failure::internal)?;
        replies.push(json.into_inner());
        frames = rest;
    }
    Ok(replies)
}
