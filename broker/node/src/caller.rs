//! Who is making a call.

use std::borrow::Cow;
use std::sync::Arc;

use tidegate_metadata::{Actor, Origin};
use tidegate_protocol::{ApiError, Timestamp};

use crate::sessions::{Authenticated, Token};

const ANONYMOUS: &str = "User:ANONYMOUS";

#[derive(Clone, Debug)]
pub struct Caller {
    /// As ACLs write it, such as `User:alice`.
    pub principal: Arc<str>,
    /// The client's IP address.
    pub host: Arc<str>,
    pub client_id: Arc<str>,
    pub origin: Origin,
    /// The name of the Kafka listener that the client connected to.
    pub listener: Arc<str>,
    /// The library that the client named in ApiVersions (KIP-511), or else empty.
    pub software_name: Arc<str>,
    /// The Kafka API or gRPC method that is being called, for the log.
    pub call: Cow<'static, str>,
    /// Set if the principal comes from a password or a token.
    pub login: Option<Arc<Authenticated>>,
}

impl Caller {
    pub fn anonymous(host: Arc<str>, origin: Origin) -> Self {
        let (principal, call) = (ANONYMOUS.into(), "a call".into());
        let (client_id, listener, software_name, login) = Default::default();
        Self { principal, host, client_id, origin, listener, software_name, call, login }
    }

    /// For the changes that the broker makes later on someone's behalf.
    pub(crate) fn acting_as(actor: &Actor) -> Self {
        let anonymous = Self::anonymous(actor.host.as_str().into(), Origin::Internal);
        Self {
            principal: actor.principal.as_str().into(),
            client_id: actor.client_id.as_str().into(),
            ..anonymous
        }
    }

    pub fn log_in(&mut self, login: Authenticated) {
        (self.principal, self.login) =
            (format!("User:{}", login.user()).into(), Some(login.into()));
    }

    /// Completes only when the password that the caller logged in with is no longer valid.
    pub async fn until_revoked(&self) -> ApiError {
        match &self.login {
            Some(login) => login.until_revoked().await,
            None => std::future::pending().await,
        }
    }

    /// Like [`Self::until_revoked`], and also completes when the caller's token expires.
    pub async fn until_ended(&self) -> ApiError {
        match &self.login {
            Some(login) => login.until_ended().await,
            None => std::future::pending().await,
        }
    }

    pub fn check_not_expired(&self) -> Result<(), ApiError> {
        self.login.as_ref().map_or(Ok(()), |login| login.check_not_expired())
    }

    /// Those of the caller's token, as a JSON object.
    pub(crate) fn claims(&self) -> Option<&Arc<str>> {
        Some(&self.login.as_ref()?.token()?.claims)
    }

    /// Gives a stand-in for another caller the claims that rules see. No token is checked.
    pub(crate) fn with_claims(self, claims: Option<Arc<str>>) -> Self {
        let (expiry, valid_until) = (Timestamp(i64::MAX), Timestamp(i64::MAX));
        let token = claims.map(|claims| Token { claims, expiry, valid_until });
        let login = token.map(|token| Authenticated::by_token(self.user().into(), token).into());
        Self { login, ..self }
    }

    pub(crate) fn user(&self) -> &str {
        self.principal.strip_prefix("User:").unwrap_or(&self.principal)
    }

    pub(crate) fn actor(&self) -> Actor {
        let [principal, host, client_id] =
            [&self.principal, &self.host, &self.client_id].map(|text| shortened(text).to_owned());
        Actor { principal, host, client_id, origin: self.origin }
    }
}

/// Truncates text that a client chose, for the log and the audit log.
pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}
