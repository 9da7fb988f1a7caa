//! The provider's side of a login in a browser: OAuth's authorization code flow with PKCE.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tidegate_client::{HttpClient, TlsProperties, Url, encoded_client, request_token};
use tidegate_metadata::config::StaticConfig;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::keys::{discovery_url, provider_url};

const CALL_LIMIT: Duration = Duration::from_secs(10);
/// Anyone can begin a login, so that must not flood the provider.
const MAX_CALLS: usize = 8;
const ENDPOINTS_KEPT: Duration = Duration::from_secs(3600);

#[derive(Clone, Deserialize)]
struct Endpoints {
    authorization_endpoint: String,
    token_endpoint: String,
}

/// The access token is not checked yet.
#[derive(Deserialize)]
pub struct GrantedTokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
}

pub struct CodeFlow {
    config: Arc<StaticConfig>,
    http: HttpClient,
    discovery: Url,
    endpoints: Mutex<Option<(Endpoints, Instant)>>,
    calls: Semaphore,
}

impl CodeFlow {
    /// `None` unless the console has a client id. It calls nobody.
    pub fn new(config: &Arc<StaticConfig>) -> Result<Option<Self>, String> {
        if config.broker.console_client_id.is_empty() {
            let stray = config.given.0.keys().find(|key| key.starts_with("console.oidc."));
            return stray
                .map_or(Ok(None), |key| Err(format!("{key} needs console.oidc.client.id")));
        }
        let discovery = discovery_url(config).map_err(|fault| {
            format!("console.oidc.client.id needs sasl.oauthbearer.expected.issuer: {fault}")
        })?;
        let tls = TlsProperties::new(&config.given.0, "sasl.oauthbearer.");
        let needs_tls = discovery.scheme() == "https" || !tls.is_empty();
        let http = HttpClient::new(needs_tls.then_some(&tls), CALL_LIMIT).map_err(|it| it.0)?;
        let (endpoints, calls) = (Mutex::default(), Semaphore::new(MAX_CALLS));
        Ok(Some(Self { config: config.clone(), http, discovery, endpoints, calls }))
    }

    /// Where to send the browser. `challenge` is the SHA-256 of the verifier.
    pub async fn authorization_url(
        &self,
        redirect_uri: &str,
        state: &str,
        challenge: &str,
    ) -> Result<String, String> {
        let _permit = self.admit()?;
        let mut url = provider_url(&self.config, &self.endpoints().await?.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.config.broker.console_client_id),
            ("scope", &self.config.broker.console_scope),
            ("redirect_uri", redirect_uri),
            ("state", state),
            ("code_challenge", challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    pub async fn redeem(
        &self,
        redirect_uri: &str,
        code: &str,
        verifier: &str,
    ) -> Result<GrantedTokens, String> {
        let _permit = self.admit()?;
        let proof = [("redirect_uri", redirect_uri), ("code", code), ("code_verifier", verifier)];
        self.request("authorization_code", &proof).await
    }

    /// Only an open session renews, so strangers who fill the limit on logins cannot end one.
    pub async fn renew(&self, refresh_token: &str) -> Result<GrantedTokens, String> {
        self.request("refresh_token", &[("refresh_token", refresh_token)]).await
    }

    async fn request(&self, grant: &str, proof: &[(&str, &str)]) -> Result<GrantedTokens, String> {
        let url = provider_url(&self.config, &self.endpoints().await?.token_endpoint)?;
        let broker = &self.config.broker;
        let (id, secret) = (&broker.console_client_id, &broker.console_client_secret.0);
        let client = (!secret.is_empty()).then(|| encoded_client(id, secret));
        let mut fields = [&[("grant_type", grant)], proof].concat();
        fields.extend(client.is_none().then_some(("client_id", &**id)));
        request_token(&self.http, url, &fields, client.as_ref()).await.map_err(|it| it.0)
    }

    fn admit(&self) -> Result<SemaphorePermit<'_>, String> {
        let busy = |_| format!("{MAX_CALLS} other logins are waiting for the provider; try again");
        self.calls.try_acquire().map_err(busy)
    }

    async fn endpoints(&self) -> Result<Endpoints, String> {
        let known = self.endpoints.lock().clone();
        if let Some((endpoints, _)) = known.filter(|(_, at)| at.elapsed() < ENDPOINTS_KEPT) {
            return Ok(endpoints);
        }
        let fetched = self.http.get_json::<Endpoints>(self.discovery.clone()).await;
        let endpoints =
            fetched.map_err(|fault| format!("the provider cannot be asked: {fault}"))?;
        *self.endpoints.lock() = Some((endpoints.clone(), Instant::now()));
        Ok(endpoints)
    }
}
