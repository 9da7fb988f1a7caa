//! The names under which this broker answers a browser.
//!
//! A web site can point its own name at this broker's address (DNS rebinding), and its pages then
//! count as the broker's own. Only the `Host` header gives them away.

use std::net::IpAddr;

use axum::http::header;
use axum::http::request::Parts;
use axum::http::uri::Authority;

#[derive(Clone, Debug)]
pub struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    /// `configured` is the setting `admin.allowed.hosts`.
    pub fn new(advertised: Vec<String>, configured: &[String]) -> Result<Self, String> {
        for entry in configured {
            let name = entry.strip_prefix("*.").unwrap_or(entry);
            let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
            if name.is_empty() || !name.chars().all(is_in_name) {
                return Err(format!(
                    "admin.allowed.hosts: {entry:?} is not a host name; give one such as \
                     kafka.example.com or *.example.com, with no scheme and no port"
                ));
            }
        }
        let names = advertised.iter().chain(configured).map(String::as_str).chain(["localhost"]);
        Ok(Self(names.map(normalized).collect()))
    }

    /// Returns the host and port that the request is addressed to, or why it is refused.
    pub(crate) fn check(&self, request: &Parts) -> Result<Authority, String> {
        let named = || request.headers.get(header::HOST)?.to_str().ok()?.parse().ok();
        let authority = request.uri.authority().cloned().or_else(named);
        let authority = authority.ok_or("the request has no valid Host header")?;
        match self.allows(authority.host()) {
            true => Ok(authority),
            false => Err(format!(
                "this broker does not answer to the name {}; if the name is yours, add it to the \
                 setting admin.allowed.hosts",
                authority.host()
            )),
        }
    }

    fn allows(&self, host: &str) -> bool {
        let host = normalized(host);
        let matches = |name: &String| match name.strip_prefix('*') {
            Some(domain) => host.ends_with(domain),
            None => host == *name,
        };
        // An address cannot be pointed elsewhere.
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || self.0.iter().any(matches)
    }
}

fn normalized(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

#[test]
fn only_known_names_and_addresses_pass() {
    let hosts = AllowedHosts::new(vec!["Broker-1".into()], &["*.corp.example".into()]).unwrap();
    for host in ["localhost", "127.0.0.1", "[::1]", "broker-1.", "a.b.CORP.example"] {
        assert!(hosts.allows(host), "{host}");
    }
    for host in ["", "localhost.example", "127.0.0.1.example", "xcorp.example", "corp.example"] {
        assert!(!hosts.allows(host), "{host}");
    }
    for entry in ["*", "https://a.example", "a.example:443"] {
        assert!(AllowedHosts::new(Vec::new(), &[entry.into()]).is_err(), "{entry}");
    }
}
