//! Logs people in and out, and finds who is making a call.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tidegate_metadata::Origin;
use tidegate_node::{Caller, Node};

use super::failure::Failure;
use super::guard::OwnOrigin;
use super::sessions::{SessionKey, Sessions};
use crate::connection::Peer;

/// What rules, quotas and the audit log see.
const CLIENT_ID: &str = "tidegate-console";
const PROOF_HEADER: &str = "x-tidegate-proof";

#[derive(Deserialize)]
struct Password {
    user: String,
    password: String,
}

pub(super) struct Logins {
    node: Arc<Node>,
    sessions: Sessions,
}

impl Logins {
    pub fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), sessions: Sessions::default() }
    }

    /// A session comes before a client certificate. One that has ended does not fall back to it, or
    /// to no login, because its owner would go on under another name without noticing.
    pub fn caller(&self, head: &Parts) -> Result<Caller, Failure> {
        let (visitor, peer) = (visitor(head)?, extension::<Peer>(head)?);
        let refuse = |why| Failure::new(StatusCode::UNAUTHORIZED, why);
        match (session_key(head), &peer.certified_principal) {
            (Some(key), _) => {
                let caller = self.sessions.find(&key);
                let caller = caller.ok_or_else(|| refuse("the session has ended; log in again"))?;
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
            "describe" => Ok(self.describe(head)),
            "password" => {
                let (Password { user, password }, mut caller) = (parse(body)?, visitor(head)?);
                caller.log_in(self.node.authenticator.log_in(&caller, &user, &password).await?);
                self.open(head, caller)
            }
            "end" => {
                session_key(head).inspect(|key| self.sessions.close(key));
                let cookie = set_cookie(extension(head)?, "") + "; Max-Age=0";
                Ok(([(header::SET_COOKIE, cookie)], "{}").into_response())
            }
            _ => Err(Failure::new(StatusCode::NOT_FOUND, "a login has no such step")),
        }
    }

    fn needs_login(&self) -> bool {
        self.node.config.admin_listener.authenticates()
    }

    fn describe(&self, head: &Parts) -> Response {
        let caller = self.caller(head).ok();
        let session = json!({
            "principal": caller.as_ref().map(|it| &it.principal),
            "loggedIn": caller.as_ref().is_some_and(|it| it.login.is_some()),
            "offersLogin": self.needs_login() || self.node.config.broker.acl_enable,
        });
        session.to_string().into_response()
    }

    fn open(&self, head: &Parts, caller: Caller) -> Result<Response, Failure> {
        session_key(head).inspect(|earlier| self.sessions.close(earlier));
        let SessionKey { cookie, proof } = self.sessions.open(caller);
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
