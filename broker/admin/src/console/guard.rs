//! Keeps other web sites from driving or reading the console, and records from becoming code.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::hosts::AllowedHosts;

/// With Trusted Types and no policy, the browser refuses to parse any string as HTML or script.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // An address may hold a search or a login's code.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Where a call comes from, which is the console's own address.
#[derive(Clone)]
pub(super) struct OwnOrigin {
    pub url: String,
    pub port: u16,
}

pub(super) async fn intercept(
    State(hosts): State<Arc<AllowedHosts>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let is_http1 = head.version < Version::HTTP_2;
    let mut response = match check(&hosts, &mut head) {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => (StatusCode::FORBIDDEN, refusal).into_response(),
    };
    // The port cuts an HTTP/1 connection off after a minute, so it must not carry a later call.
    let closing = is_http1.then_some(("connection", "close"));
    for (name, value) in HEADERS.into_iter().chain(closing) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Only a POST carries data or changes anything, and a browser names its origin in each.
fn check(hosts: &AllowedHosts, head: &mut Parts) -> Result<(), String> {
    let host = hosts.check(head)?;
    let origin = head.headers.get(header::ORIGIN).map(|it| it.to_str().unwrap_or_default());
    let is_own = |origin: &str| {
        let named = origin.strip_prefix("https://").or_else(|| origin.strip_prefix("http://"));
        named.is_some_and(|named| named.eq_ignore_ascii_case(host.as_str()))
    };
    match origin {
        Some(origin) if is_own(origin) => {
            let own = OwnOrigin { url: origin.into(), port: host.port_u16().unwrap_or(0) };
            head.extensions.insert(own);
            Ok(())
        }
        None if head.method == Method::GET || head.method == Method::HEAD => Ok(()),
        _ => Err(format!(
            "the console takes calls only from its own pages, whose Origin is {host}; a proxy must \
             pass the Host header on unchanged"
        )),
    }
}
