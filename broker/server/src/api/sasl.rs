//! SaslHandshake and SaslAuthenticate.

use tidegate_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::{Api, Session, split};
use crate::sasl::Login;

impl Api for SaslHandshakeRequest {
    async fn handle(self, session: &mut Session) -> SaslHandshakeResponse {
        let mechanisms = session.listener.sasl_mechanisms.clone();
        let (login, error_code) = match session.login {
            // The client logs in again before its session ends (KIP-368).
            Login::Done
                if session.version > 0 && session.mechanism.as_ref() == Some(&self.mechanism) =>
            {
                (Login::start(&self.mechanism), ErrorCode::NONE)
            }
            Login::Done => (Login::Done, ErrorCode::ILLEGAL_SASL_STATE),
            Login::AwaitingHandshake if mechanisms.contains(&self.mechanism) => {
                (Login::start(&self.mechanism), ErrorCode::NONE)
            }
            Login::AwaitingHandshake => (Login::Failed, ErrorCode::UNSUPPORTED_SASL_MECHANISM),
            _ => (Login::Failed, ErrorCode::ILLEGAL_SASL_STATE),
        };
        if matches!(login, Login::Failed) {
            let reason = format!("the mechanism {} got {error_code}", self.mechanism);
            session.node().authenticator.refuse_login(&session.caller, "", &reason).await;
        }
        if error_code.is_ok() {
            (session.mechanism, session.sends_bare_tokens) =
                (Some(self.mechanism), session.version == 0);
        }
        session.login = login;
        SaslHandshakeResponse { error_code, mechanisms }
    }
}

impl Api for SaslAuthenticateRequest {
    async fn handle(self, session: &mut Session) -> SaslAuthenticateResponse {
        let (error, answer) = split(session.take_token(&self.auth_bytes).await);
        SaslAuthenticateResponse {
            error_code: error.code,
            error_message: error.message,
            auth_bytes: answer.into(),
            session_lifetime_ms: session.lifetime_ms(),
        }
    }
}

impl Session {
    pub fn expects_bare_token(&self) -> bool {
        self.sends_bare_tokens && !matches!(self.login, Login::Done)
    }

    pub async fn take_token(&mut self, token: &[u8]) -> Result<String, ApiError> {
        let (authenticator, was_done) =
            (&self.shared.node.authenticator, matches!(self.login, Login::Done));
        let earlier = self.caller.login.as_ref().map(|_| self.caller.principal.clone());
        let answer = self.login.step(authenticator, &mut self.caller, token).await?;
        if was_done || !matches!(self.login, Login::Done) {
            return Ok(answer);
        }
        if earlier.is_some_and(|principal| principal != self.caller.principal) {
            let reason = "a connection cannot log in again as another user";
            self.login = Login::Failed;
            authenticator.refuse_login(&self.caller, "", reason).await;
            return Err(ErrorCode::SASL_AUTHENTICATION_FAILED.because(reason));
        }
        self.login_limit = self.listener.max_login_ms.map(|ms| Timestamp::now().plus_ms(ms));
        Ok(answer)
    }

    /// When the client should have logged in again, from now. 0 means never.
    fn lifetime_ms(&self) -> i64 {
        let expiry = self.caller.login.as_ref().and_then(|login| login.stated_expiry());
        let end = expiry.into_iter().chain(self.login_limit).min();
        let end = end.filter(|_| matches!(self.login, Login::Done));
        end.map_or(0, |end| end.ms_since(Timestamp::now()).max(1))
    }
}
