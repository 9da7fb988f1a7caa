//! Keeps the provider's public keys, through their rotation and through outages.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use serde::Deserialize;
use serde_json::Value;
use tidegate_client::{HttpClient, TlsProperties, Url, parse_url};
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::millis;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

const CALL_LIMIT: Duration = Duration::from_secs(3);
/// Anyone can send a token with an unknown key, so such tokens cause only one fetch in this time.
const LEAST_FETCH_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How long keys are used past their refresh, while the provider is out of reach. After that, one
/// that it has withdrawn meanwhile is the greater risk.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

pub(super) struct KeySet {
    config: Arc<StaticConfig>,
    http: HttpClient,
    /// The keys, or the document that says where they are.
    url: Url,
    current: ArcSwapOption<Fetched>,
    /// When the last fetch ended, and whether it succeeded. It is held during a fetch.
    last_fetch: Mutex<Option<(Instant, bool)>>,
}

struct Fetched {
    keys: Vec<Jwk>,
    at: Instant,
}

#[derive(Deserialize)]
struct Discovery {
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Published {
    /// A provider may also publish kinds of key that cannot be parsed here.
    keys: Vec<Value>,
}

impl KeySet {
    pub fn new(config: &Arc<StaticConfig>) -> Result<Self, String> {
        let broker = &config.broker;
        let url = match Url::parse(&broker.oauth_keys_url) {
            Ok(url) if url.scheme() == "file" => Ok(url),
            _ if broker.oauth_keys_url.is_empty() => discovery_url(config)
                .map_err(|fault| format!("sasl.oauthbearer.expected.issuer: {fault}")),
            _ => provider_url(config, &broker.oauth_keys_url)
                .map_err(|fault| format!("sasl.oauthbearer.jwks.endpoint.url: {fault}")),
        }?;
        let tls = TlsProperties::new(&config.given.0, "sasl.oauthbearer.");
        let needs_tls = url.scheme() == "https" || !tls.is_empty();
        let http = HttpClient::new(needs_tls.then_some(&tls), CALL_LIMIT).map_err(|it| it.0)?;
        let (current, last_fetch) = Default::default();
        Ok(Self { config: config.clone(), http, url, current, last_fetch })
    }

    pub async fn keep_fresh(&self) {
        let interval = millis(self.config.broker.oauth_refresh_ms);
        loop {
            let has_succeeded = self.refresh(&mut *self.last_fetch.lock().await).await;
            sleep(if has_succeeded { interval } else { RETRY_PAUSE.min(interval) }).await;
        }
    }

    /// Like [`Self::matching`], with the keys that the provider has now.
    pub async fn matching_afresh(&self, header: &Header) -> Result<Vec<DecodingKey>, String> {
        let asked = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|(ended, _)| ended < asked) {
            // Waiting keeps a token that is signed just after a rotation from being refused.
            if let Some((ended, _)) = *last_fetch {
                tokio::time::sleep_until(ended + LEAST_FETCH_PAUSE).await;
            }
            self.refresh(&mut last_fetch).await;
        }
        match (self.matching(header), *last_fetch) {
            (found, _) if !found.is_empty() => Ok(found),
            (_, Some((_, true))) => Err("the provider has no key with the token's id".into()),
            _ => Err("the token's key is unknown, and the provider is out of reach".into()),
        }
    }

    /// The known keys that may have signed a token with this header.
    pub fn matching(&self, header: &Header) -> Vec<DecodingKey> {
        let max_age = millis(self.config.broker.oauth_refresh_ms).saturating_add(LONGEST_OUTAGE);
        let current = self.current.load_full().filter(|it| it.at.elapsed() < max_age);
        let algorithm = format!("{:?}", header.alg);
        let fits = |Jwk { common, .. }: &&Jwk| {
            (header.kid.is_none() || common.key_id == header.kid)
                && common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature)
                && common.key_algorithm.as_ref().is_none_or(|it| it.to_string() == algorithm)
        };
        let fitting = current.iter().flat_map(|it| &it.keys).filter(fits);
        let keys = fitting.filter_map(|key| DecodingKey::from_jwk(key).ok());
        keys.filter(|key| key.family() == header.alg.family()).collect()
    }

    /// Returns whether it succeeded. Only a change of that is logged.
    async fn refresh(&self, last_fetch: &mut Option<(Instant, bool)>) -> bool {
        let outcome = self.fetch().await;
        let was_fine = last_fetch.replace((Instant::now(), outcome.is_ok())).is_none_or(|it| it.1);
        match &outcome {
            Err(reason) if was_fine => {
                tracing::warn!(reason, "cannot fetch the identity provider's keys")
            }
            Ok(_) if !was_fine => tracing::info!("the identity provider answers again"),
            _ => {}
        }
        let fetched = outcome.map(|keys| Arc::new(Fetched { keys, at: Instant::now() }));
        fetched.map(|fetched| self.current.store(Some(fetched))).is_ok()
    }

    async fn fetch(&self) -> Result<Vec<Jwk>, String> {
        let mut url = self.url.clone();
        if self.config.broker.oauth_keys_url.is_empty() {
            let discovery: Discovery = self.http.get_json(url).await.map_err(|it| it.0)?;
            url = provider_url(&self.config, &discovery.jwks_uri)?;
        }
        let published: Published = match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => {
                let text = tokio::fs::read_to_string(path).await.map_err(|it| it.to_string())?;
                serde_json::from_str(text.trim_start_matches('\u{feff}'))
                    .map_err(|it| it.to_string())?
            }
            _ => self.http.get_json(url).await.map_err(|it| it.0)?,
        };
        let keys = published.keys.into_iter().filter_map(|key| serde_json::from_value(key).ok());
        Some(Vec::from_iter(keys)).filter(|keys| !keys.is_empty()).ok_or("it lists no key".into())
    }
}

pub(super) fn discovery_url(config: &StaticConfig) -> Result<Url, String> {
    let issuer = config.broker.oauth_issuer.trim_end_matches('/');
    provider_url(config, &format!("{issuer}/.well-known/openid-configuration"))
}

/// Whoever can change the provider's answers can log in as anyone, so they need TLS.
pub(super) fn provider_url(config: &StaticConfig, text: &str) -> Result<Url, String> {
    let url = parse_url(text).map_err(|fault| fault.0)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if url.scheme() == "https" || is_local || config.broker.oauth_allow_http {
        return Ok(url);
    }
    Err("anyone on the way could forge the provider's keys; use https, or set \
         sasl.oauthbearer.allow.http=true"
        .into())
}
