//! A connection's login, by SASL PLAIN, SCRAM or OAUTHBEARER.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidegate_node::{Authenticator, Caller};
use tidegate_protocol::scram::{ScramCredential, ScramMechanism, attribute, secure_random};
use tidegate_protocol::{ApiError, ErrorCode};

#[derive(Default)]
pub(crate) enum Login {
    /// The login has succeeded, or the listener needs none.
    Done,
    AwaitingHandshake,
    Plain,
    Bearer,
    ScramFirst(ScramMechanism),
    ScramFinal(Box<Challenge>),
    /// The connection closes once the reply is out.
    #[default]
    Failed,
}

pub(crate) struct Challenge {
    user: String,
    credential: ScramCredential,
    /// What the client must repeat: its own header in base64, and the joint nonce.
    binding: String,
    nonce: String,
    transcript: String,
}

impl Login {
    pub fn start(mechanism: &str) -> Self {
        match mechanism {
            "OAUTHBEARER" => Self::Bearer,
            _ => mechanism.parse().map_or(Self::Plain, Self::ScramFirst),
        }
    }

    /// Takes the client's next token and gives the answer. The last step logs `caller` in.
    pub async fn step(
        &mut self,
        authenticator: &Authenticator,
        caller: &mut Caller,
        token: &[u8],
    ) -> Result<String, ApiError> {
        let token = str::from_utf8(token).unwrap_or_default();
        let (next, answer) = match std::mem::take(self) {
            Self::Plain => match token.split('\0').collect::<Vec<_>>()[..] {
                [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
                    caller.log_in(authenticator.log_in(caller, user, password).await?);
                    (Self::Done, String::new())
                }
                _ => {
                    let reason = "the PLAIN token is malformed, or asks to act as another user";
                    authenticator.refuse_login(caller, "", reason).await;
                    return Err(failed(reason));
                }
            },
            Self::Bearer => {
                let Some((acting_as, token)) = bearer_token(token) else {
                    let reason = "the OAUTHBEARER message is malformed";
                    authenticator.refuse_login(caller, "", reason).await;
                    return Err(failed(reason));
                };
                let login = authenticator.log_in_with_token(caller, token).await?;
                if acting_as.is_some_and(|user| user != login.user()) {
                    let reason = "the OAUTHBEARER message asks to act as another user";
                    authenticator.refuse_login(caller, login.user(), reason).await;
                    return Err(failed(reason));
                }
                caller.log_in(login);
                (Self::Done, String::new())
            }
            Self::ScramFirst(mechanism) => {
                let Some((challenge, answer)) = challenge(authenticator, mechanism, token) else {
                    let reason = "the first SCRAM message is malformed";
                    authenticator.refuse_login(caller, "", reason).await;
                    return Err(failed(reason));
                };
                (Self::ScramFinal(Box::new(challenge)), answer)
            }
            Self::ScramFinal(challenge) => {
                let mechanism = challenge.credential.mechanism;
                let Some(answer) = challenge.verify(token) else {
                    authenticator.refuse_password(caller, &challenge.user, mechanism).await;
                    let name = mechanism.name();
                    return Err(failed(&format!("invalid credentials with SASL mechanism {name}")));
                };
                caller.log_in(authenticator.open_session(&challenge.user, challenge.credential)?);
                (Self::Done, answer)
            }
            Self::Done => {
                *self = Self::Done;
                return Err(ErrorCode::ILLEGAL_SASL_STATE.because("the connection needs no login"));
            }
            Self::AwaitingHandshake | Self::Failed => {
                let reason = "SaslHandshake comes first";
                authenticator.refuse_login(caller, "", reason).await;
                return Err(ErrorCode::ILLEGAL_SASL_STATE.because(reason));
            }
        };
        *self = next;
        Ok(answer)
    }
}

/// The user that the client wants to act as, if it names one, and its token (RFC 7628).
fn bearer_token(message: &str) -> Option<(Option<String>, &str)> {
    let (header, pairs) = message.split_once('\x01')?;
    let (scheme, token) =
        pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    let acting_as = attribute(header, 'a').filter(|name| !name.is_empty()).map(unescaped);
    scheme.eq_ignore_ascii_case("bearer").then_some((acting_as, token.trim()))
}

fn unescaped(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn challenge(
    authenticator: &Authenticator,
    mechanism: ScramMechanism,
    first: &str,
) -> Option<(Challenge, String)> {
    let [binding, acting_as, bare] = first.splitn(3, ',').collect::<Vec<_>>()[..] else {
        return None;
    };
    let name = attribute(bare, 'n')?;
    if !["n", "y"].contains(&binding)
        || !acting_as.is_empty() && attribute(acting_as, 'a') != Some(name)
    {
        return None;
    }
    let user = unescaped(name);
    let credential = authenticator.scram_credential(&user, Some(mechanism));
    let nonce = format!("{}{}", attribute(bare, 'r')?, STANDARD.encode(secure_random::<18>()));
    let answer =
        format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
    let (binding, transcript) =
        (STANDARD.encode(format!("{binding},{acting_as},")), format!("{bare},{answer}"));
    Some((Challenge { user, credential, binding, nonce, transcript }, answer))
}

impl Challenge {
    fn verify(&self, last: &str) -> Option<String> {
        let (unproven, proof) = last.rsplit_once(",p=")?;
        let transcript = format!("{},{unproven}", self.transcript);
        // librdkafka before 2.6.1 puts its own nonce in front of the joint one, and Kafka lets it.
        let is_valid = attribute(unproven, 'r')?.ends_with(&self.nonce)
            && attribute(unproven, 'c')? == self.binding
            && self.credential.matches_proof(&STANDARD.decode(proof).ok()?, &transcript);
        is_valid.then(|| {
            format!("v={}", STANDARD.encode(self.credential.server_signature(&transcript)))
        })
    }
}

fn failed(reason: &str) -> ApiError {
    ErrorCode::SASL_AUTHENTICATION_FAILED.because(format!("Authentication failed: {reason}"))
}
