//! Logs in with SASL PLAIN, SCRAM or OAUTHBEARER.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use tidegate_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use tidegate_protocol::scram::{
    MAX_ITERATIONS, MIN_ITERATIONS, ScramCredential, ScramMechanism, attribute, secure_random,
};

use tokio::time::Instant;

use super::Connection;
use crate::{ClientError, Credentials, Login, SaslMechanism};

pub(super) async fn log_in(connection: &mut Connection, login: &Login) -> Result<(), ClientError> {
    let name = match login {
        Login::Password(Credentials { mechanism: SaslMechanism::Plain, .. }) => "PLAIN",
        Login::Password(Credentials { mechanism: SaslMechanism::Scram(it), .. }) => it.name(),
        Login::Token(..) => "OAUTHBEARER",
    };
    let reply = connection.call(&SaslHandshakeRequest { mechanism: name.into() }).await?;
    if !reply.error_code.is_ok() {
        let offered = reply.mechanisms;
        let cause = format!("{} for {name}; the listener offers {offered:?}", reply.error_code);
        return Err(ClientError::Authentication(cause));
    }
    match login {
        Login::Password(Credentials { mechanism: SaslMechanism::Plain, user, password }) => {
            exchange(connection, format!("\0{user}\0{password}")).await.map(drop)
        }
        Login::Password(Credentials { mechanism: SaslMechanism::Scram(scram), user, password }) => {
            log_in_with_scram(connection, *scram, user, password).await
        }
        Login::Token(source, extensions) => {
            let token = source.token().await.map_err(ClientError::Token)?;
            let more: String =
                extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
            // Kafka answers a bad token with a challenge that says so.
            match exchange(connection, format!("n,,\x01auth=Bearer {token}\x01{more}\x01")).await? {
                answer if answer.is_empty() => Ok(()),
                answer => Err(ClientError::Authentication(answer)),
            }
        }
    }
}

async fn log_in_with_scram(
    connection: &mut Connection,
    mechanism: ScramMechanism,
    user: &str,
    password: &str,
) -> Result<(), ClientError> {
    let invalid_answer = || ClientError::Authentication("its SCRAM answer is not valid".into());
    let nonce = STANDARD.encode(secure_random::<24>());
    let first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
    let challenge = exchange(connection, format!("n,,{first}")).await?;

    let nonce =
        attribute(&challenge, 'r').filter(|r| r.starts_with(&nonce)).ok_or_else(invalid_answer)?;
    let salt = attribute(&challenge, 's')
        .and_then(|s| STANDARD.decode(s).ok())
        .ok_or_else(invalid_answer)?;
    let iterations = (attribute(&challenge, 'i').and_then(|i| i.parse().ok()))
        .filter(|i| (MIN_ITERATIONS..=MAX_ITERATIONS).contains(i))
        .ok_or_else(invalid_answer)?;
    let salted = mechanism.salt_password(password, &salt, iterations);
    let last = format!("c=biws,r={nonce}");
    let auth_message = format!("{first},{challenge},{last}");
    let proof = STANDARD.encode(mechanism.client_proof(&salted, &auth_message));
    let verdict = exchange(connection, format!("{last},p={proof}")).await?;

    let credential = ScramCredential::from_salted_password(mechanism, &salted, salt, iterations);
    let expected = STANDARD.encode(credential.server_signature(&auth_message));
    if attribute(&verdict, 'v') == Some(&expected) { Ok(()) } else { Err(invalid_answer()) }
}

async fn exchange(connection: &mut Connection, token: String) -> Result<String, ClientError> {
    let reply =
        connection.call(&SaslAuthenticateRequest { auth_bytes: Bytes::from(token) }).await?;
    if !reply.error_code.is_ok() {
        let cause = reply.error_message.unwrap_or_else(|| reply.error_code.to_string());
        return Err(ClientError::Authentication(cause));
    }
    if let Ok(lifetime_ms @ 1..) = u64::try_from(reply.session_lifetime_ms) {
        let usable = Duration::from_millis(lifetime_ms / 5 * 4);
        connection.usable_until = Instant::now().checked_add(usable);
    }
    Ok(String::from_utf8_lossy(&reply.auth_bytes).into_owned())
}
