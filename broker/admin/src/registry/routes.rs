//! Which handler answers which path.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::call::Call;
use super::error::{HttpError, Outcome};
use super::wire::parse_version as version;

/// Returns the body of the reply.
pub(super) async fn dispatch(call: &Call, method: &str, path: &str) -> Outcome<String> {
    // A subject's name may hold an encoded slash, so the path is split first.
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let segments = segments.map(|it| percent_decode_str(it).decode_utf8());
    let segments: Vec<_> = (segments.collect::<Result<_, _>>())
        .map_err(|_| HttpError::new(400, "the path is not UTF-8"))?;
    let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
    match (method, &segments[..]) {
        // These give a schema's text by itself, which for Protobuf is not JSON.
        ("GET", ["schemas", "ids", _, "schema"] | ["subjects", _, "versions", _, "schema"]) => {
            let whole = route(call, method, &segments[..segments.len() - 1]).await?;
            Ok(whole["schema"].as_str().unwrap_or_default().into())
        }
        _ => Ok(route(call, method, &segments).await?.to_string()),
    }
}

async fn route(call: &Call, method: &str, segments: &[&str]) -> Outcome {
    match (method, segments) {
        ("GET", []) => Ok(json!({})),
        ("GET", ["contexts"]) => Ok(json!(["."])),
        // Serializers ask this first. With no association, they name the subject after the topic.
        ("GET", ["associations", "resources", ..]) => Ok(json!([])),

        ("GET", ["schemas"]) => call.list_schemas().await,
        ("GET", ["schemas", "types"]) => Ok(json!(["AVRO", "JSON", "PROTOBUF"])),
        ("GET", ["schemas", "ids", id]) => call.schema_by_id(id).await,
        ("GET", ["schemas", "ids", id, "subjects"]) => call.subjects_of(id).await,
        ("GET", ["schemas", "ids", id, "versions"]) => call.versions_of(id).await,
        ("GET", ["schemas", "guids", guid]) => call.schema_by_guid(guid).await,

        ("GET", ["subjects"]) => call.list_subjects(),
        ("POST", ["subjects", subject]) => call.find(subject).await,
        ("DELETE", ["subjects", subject]) => call.delete_subject(subject).await,
        ("GET", ["subjects", subject, "metadata"]) => call.latest_with_metadata(subject).await,
        ("GET", ["subjects", subject, "versions"]) => call.list_versions(subject).await,
        ("POST", ["subjects", subject, "versions"]) => call.register(subject).await,
        ("GET", ["subjects", subject, "versions", it]) => call.version(subject, version(it)?).await,
        ("DELETE", ["subjects", subject, "versions", it]) => {
            call.delete_version(subject, version(it)?).await
        }
        ("GET", ["subjects", subject, "versions", it, "referencedby"]) => {
            call.referrers(subject, version(it)?).await
        }
        ("POST", ["compatibility", "subjects", subject, "versions"]) => {
            call.check(subject, None).await
        }
        ("POST", ["compatibility", "subjects", subject, "versions", it]) => {
            call.check_against(subject, version(it)?).await
        }

        ("GET", ["config"] | ["config", _]) => call.config(segments.get(1).copied()),
        ("PUT", ["config"] | ["config", _]) => call.set_config(segments.get(1).copied()).await,
        ("DELETE", ["config"] | ["config", _]) => {
            call.remove_config(segments.get(1).copied()).await
        }
        ("GET", ["mode"] | ["mode", _]) => call.mode(segments.get(1).copied()),
        ("PUT", ["mode"] | ["mode", _]) => call.set_mode(segments.get(1).copied()).await,
        ("DELETE", ["mode"] | ["mode", _]) => call.remove_mode(segments.get(1).copied()).await,
        _ => Err(HttpError::new(404, "the registry has no such call")),
    }
}
