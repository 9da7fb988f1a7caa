//! Logs people in and out, and finds who is making a call.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tidegate_metadata::Origin;
use tidegate_node::{Caller, CodeFlow, GrantedTokens, Node};

use super::failure::Failure;
use super::guard::OwnOrigin;
use super::sessions::{Login, SessionKey, Sessions, SharedLogin, random_text, sha256};
use crate::connection::Peer;

/// What rules, quotas and the audit log see.
const CLIENT_ID: &str = "tidegate-console";
const PROOF_HEADER: &str = "x-tidegate-proof";

#[derive(Deserialize)]
struct Password {
    user: String,
    password: String,
}

/// What the provider has sent the browser back with, and the verifier that the browser has kept.
#[derive(Deserialize)]
struct Grant {
    code: String,
    verifier: String,
}

#[derive(Clone)]
pub(super) struct Logins {
    node: Arc<Node>,
    sessions: Arc<Sessions>,
    provider: Option<Arc<CodeFlow>>,
}

impl Logins {
    pub fn new(node: &Arc<Node>, provider: Option<Arc<CodeFlow>>) -> Self {
        Self { node: node.clone(), sessions: Arc::default(), provider }
    }

    /// A session comes before a client certificate. One that has ended does not fall back to it, or
    /// to no login, because its owner would go on under another name without noticing.
    pub async fn caller(&self, head: &Parts) -> Result<Caller, Failure> {
        let (visitor, peer) = (visitor(head)?, extension::<Peer>(head)?);
        let refuse = |why| Failure::new(StatusCode::UNAUTHORIZED, why);
        match (session_key(head), &peer.certified_principal) {
            (Some(key), _) => {
                let login = self.sessions.find(&key);
                let login = login.ok_or_else(|| refuse("the session has ended; log in again"))?;
                // A page that is left drops its calls, which must not lose a new refresh token.
                let renewing = tokio::spawn(self.clone().renewed(login));
                let caller = renewing.await.map_err(Failure::internal)??;
                self.node.authenticator.check_session(&caller)?;
                Ok(Caller { host: visitor.host, ..caller })
            }
            (None, Some(principal)) => Ok(Caller { principal: principal.clone(), ..visitor }),
            (None, None) if self.needs_login() => Err(refuse("this console needs a login")),
            (None, None) => Ok(visitor),
        }
    }

    pub async fn answer(&self, step: &str, head: &Parts, body: &[u8]) -> Result<Response, Failure> {
        match step {
            "describe" => Ok(self.describe(head).await),
            "password" => {
                let (Password { user, password }, mut caller) = (parse(body)?, visitor(head)?);
                caller.log_in(self.node.authenticator.log_in(&caller, &user, &password).await?);
                self.open(head, Login { caller, refresh_token: None })
            }
            // The browser keeps the state and the verifier, so a stranger costs no memory here.
            "authorize" => {
                let (state, verifier) = (random_text(), random_text());
                let (back, challenge) = (redirect_uri(head)?, sha256(&verifier));
                let url = self.provider()?.authorization_url(&back, &state, &challenge).await;
                let url = url.map_err(|why| Failure::new(StatusCode::BAD_GATEWAY, why))?;
                let begun = json!({"url": url, "state": state, "verifier": verifier});
                Ok(begun.to_string().into_response())
            }
            "redeem" => {
                let Grant { code, verifier } = parse(body)?;
                let tokens = self.provider()?.redeem(&redirect_uri(head)?, &code, &verifier).await;
                self.open(head, self.log_in_with(visitor(head)?, tokens).await?)
            }
            "end" => {
                session_key(head).inspect(|key| self.sessions.close(key));
                let cookie = set_cookie(extension(head)?, "") + "; Max-Age=0";
                Ok(([(header::SET_COOKIE, cookie)], "{}").into_response())
            }
            _ => Err(Failure::new(StatusCode::NOT_FOUND, "a login has no such step")),
        }
    }

    fn provider(&self) -> Result<&CodeFlow, Failure> {
        let missing = || Failure::new(StatusCode::NOT_FOUND, "console.oidc.client.id is not set");
        self.provider.as_deref().ok_or_else(missing)
    }

    /// The access token is checked as a Kafka client's is, so it gives the same user and claims.
    async fn log_in_with(
        &self,
        mut caller: Caller,
        tokens: Result<GrantedTokens, String>,
    ) -> Result<Login, Failure> {
        let GrantedTokens { access_token, refresh_token } =
            tokens.map_err(|why| Failure::new(StatusCode::UNAUTHORIZED, why))?;
        caller.log_in(self.node.authenticator.log_in_with_token(&caller, &access_token).await?);
        Ok(Login { caller, refresh_token })
    }

    /// The session's caller, with a new token if the last one has expired.
    async fn renewed(self, login: SharedLogin) -> Result<Caller, Failure> {
        let mut login = login.lock().await;
        if login.caller.check_not_expired().is_err()
            && let Some(refresh_token) = login.refresh_token.take()
        {
            let tokens = self.provider()?.renew(&refresh_token).await;
            let mut next = self.log_in_with(login.caller.clone(), tokens).await?;
            next.refresh_token.get_or_insert(refresh_token);
            if next.caller.principal == login.caller.principal {
                *login = next;
            }
        }
        login.caller.check_not_expired()?;
        Ok(login.caller.clone())
    }

    fn needs_login(&self) -> bool {
        self.node.config.admin_listener.authenticates()
    }

    async fn describe(&self, head: &Parts) -> Response {
        let (caller, has_provider) = (self.caller(head).await.ok(), self.provider.is_some());
        let session = json!({
            "principal": caller.as_ref().map(|it| &it.principal),
            "loggedIn": caller.as_ref().is_some_and(|it| it.login.is_some()),
            "offersLogin": self.needs_login() || self.node.config.broker.acl_enable || has_provider,
            "hasProvider": has_provider,
        });
        session.to_string().into_response()
    }

    fn open(&self, head: &Parts, login: Login) -> Result<Response, Failure> {
        session_key(head).inspect(|earlier| self.sessions.close(earlier));
        let SessionKey { cookie, proof } = self.sessions.open(login);
        let cookie = [(header::SET_COOKIE, set_cookie(extension(head)?, &cookie))];
        Ok((cookie, json!({"proof": proof}).to_string()).into_response())
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(Failure::malformed)
}

fn extension<T: Send + Sync + 'static>(head: &Parts) -> Result<&T, Failure> {
    head.extensions.get().ok_or_else(|| Failure::internal("the request's source is unknown"))
}

fn redirect_uri(head: &Parts) -> Result<String, Failure> {
    Ok(format!("{}/console/login", extension::<OwnOrigin>(head)?.url))
}

fn visitor(head: &Parts) -> Result<Caller, Failure> {
    let anonymous = Caller::anonymous(extension::<Peer>(head)?.host.clone(), Origin::Grpc);
    Ok(Caller { client_id: CLIENT_ID.into(), call: "the console's login".into(), ..anonymous })
}

/// It has the port, so that the consoles of several brokers on one host keep their sessions.
fn cookie_name(origin: &OwnOrigin) -> String {
    format!("tidegate-session-{}", origin.port)
}

fn set_cookie(origin: &OwnOrigin, value: &str) -> String {
    let secure = if origin.url.starts_with("https:") { "; Secure" } else { "" };
    format!("{}={value}; Path=/console/api; HttpOnly; SameSite=Strict{secure}", cookie_name(origin))
}

/// `None` if the request claims no session.
fn session_key(head: &Parts) -> Option<SessionKey> {
    let proof = head.headers.get(PROOF_HEADER)?.to_str().unwrap_or_default().into();
    let name = cookie_name(head.extensions.get()?);
    let lines = head.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut pairs =
        lines.flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
    let cookie = pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value).into();
    Some(SessionKey { cookie, proof })
}
