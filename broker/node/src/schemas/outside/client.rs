//! The HTTP client for another schema registry.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tidegate_client::{HttpClient, Properties, TlsProperties, Url, parse_url};
use tidegate_plugin_api::Unreachable;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::api::RegistryTransport;

/// For one call to one URL, and also for the wait until it may start.
const CALL_LIMIT: Duration = Duration::from_secs(3);
const CONCURRENT_CALLS: usize = 16;
const ACCEPTED: &str = "application/vnd.schemaregistry.v1+json, application/json";
const URLS: &str = "schema.registry.url";
const LOGIN: &str = "schema.registry.basic.auth.user.info";

pub struct RegistryClient {
    http: HttpClient,
    urls: Vec<Url>,
    login: Option<(String, String)>,
    /// The index of the URL to try first.
    preferred: AtomicUsize,
    calls: Semaphore,
    /// Only a change of this is logged.
    is_out_of_reach: AtomicBool,
}

impl RegistryClient {
    /// Reads the settings `schema.registry.*`. `None` if they name no registry.
    pub fn from_properties(properties: &Properties) -> Result<Option<Self>, String> {
        let get = |key| properties.get(key).map_or("", |value: &String| value.trim());
        let urls = get(URLS).split(',').filter(|url| !url.trim().is_empty()).map(registry_url);
        let urls =
            urls.collect::<Result<Vec<_>, _>>().map_err(|fault| format!("{URLS}: {fault}"))?;
        let tls = TlsProperties::new(properties, "schema.registry.");
        let uses_tls = urls.iter().any(|url| url.scheme() == "https");
        if !uses_tls && !tls.is_empty() {
            return Err(format!(
                "the settings schema.registry.ssl.* need a {URLS} that starts with https"
            ));
        }
        let login = match get(LOGIN).split_once(':') {
            None if get(LOGIN).is_empty() => None,
            _ if urls.is_empty() => return Err(format!("{LOGIN} needs {URLS}")),
            Some((user, password)) => Some((user.into(), password.into())),
            None => return Err(format!("{LOGIN} must be USER:PASSWORD")),
        };
        if urls.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            http: HttpClient::new(uses_tls.then_some(&tls), CALL_LIMIT).map_err(|fault| fault.0)?,
            urls,
            login,
            preferred: AtomicUsize::new(0),
            calls: Semaphore::new(CONCURRENT_CALLS),
            is_out_of_reach: AtomicBool::new(false),
        }))
    }

    async fn get_from_any(
        &self,
        path: &[&str],
        query: Option<&str>,
    ) -> Result<(u16, Bytes), String> {
        let _permit = timeout(CALL_LIMIT, self.calls.acquire())
            .await
            .map_err(|_| format!("{CONCURRENT_CALLS} calls to it are under way"))?;
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.urls.len());
        let mut failure = String::new();
        for index in (first..first + count).map(|index| index % count) {
            let mut url = self.urls[index].clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            url.set_query(query);
            failure = match self.http.get(url, ACCEPTED, self.login.as_ref()).await {
                Ok(reply @ (200 | 404, _)) => return Ok(reply),
                Ok((status, _)) => format!("it answers {status}"),
                Err(error) => error.0,
            };
            // This caller may give up before it gets to the next one.
            self.preferred.store((index + 1) % count, Ordering::Relaxed);
        }
        Err(failure)
    }
}

#[async_trait]
impl RegistryTransport for RegistryClient {
    async fn get(&self, path: &[&str], query: Option<&str>) -> Result<(u16, Bytes), Unreachable> {
        let outcome = self.get_from_any(path, query).await;
        match (self.is_out_of_reach.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            (false, Err(reason)) => tracing::warn!(reason, "the schema registry is out of reach"),
            (true, Ok(_)) => tracing::info!("the schema registry answers again"),
            _ => {}
        }
        outcome.map_err(Unreachable)
    }
}

fn registry_url(text: &str) -> Result<Url, String> {
    match parse_url(text) {
        Ok(url) if url.query().or(url.fragment()).is_some() => {
            Err("a URL must end with its path".into())
        }
        Err(fault) if text.contains('@') => Err(format!("{fault}; put the login in {LOGIN}")),
        parsed => parsed.map_err(|fault| fault.0),
    }
}
