//! SaslHandshake and SaslAuthenticate.

use tidegate_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Api, Session, split};
use crate::sasl::Login;

impl Api for SaslHandshakeRequest {
    async fn handle(self, session: &mut Session) -> SaslHandshakeResponse {
        let mechanisms = session.listener.sasl_mechanisms.clone();
        let (login, error_code) = match session.login {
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
        (session.login, session.sends_bare_tokens) = (login, session.version == 0);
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
            session_lifetime_ms: 0,
        }
    }
}

impl Session {
    pub fn expects_bare_token(&self) -> bool {
        self.sends_bare_tokens && !matches!(self.login, Login::Done)
    }

    pub async fn take_token(&mut self, token: &[u8]) -> Result<String, ApiError> {
        self.login.step(&self.shared.node.authenticator, &mut self.caller, token).await
    }
}
