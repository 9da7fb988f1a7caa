//! Checks the tokens of an OpenID Connect provider.

mod code_flow;
mod keys;
mod signatures;

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, Validation, decode, decode_header};
use serde_json::{Map, Value};
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::Timestamp;

pub use self::code_flow::{CodeFlow, GrantedTokens};
use self::keys::KeySet;
use crate::sessions::{Authenticated, Token};

const MAX_TOKEN_BYTES: usize = 32 << 10;
const MAX_USER_BYTES: usize = 1024;

pub struct IdentityProvider {
    config: Arc<StaticConfig>,
    keys: KeySet,
}

impl IdentityProvider {
    /// `None` if OAuth is off. It calls nobody, so a broker starts while its provider is down.
    pub fn new(config: &Arc<StaticConfig>) -> Result<Option<Arc<Self>>, String> {
        let broker = &config.broker;
        if broker.oauth_issuer.is_empty() {
            let stray = config.given.0.keys().find(|key| key.starts_with("sasl.oauthbearer."));
            return stray.map_or(Ok(None), |key| {
                Err(format!("{key} needs sasl.oauthbearer.expected.issuer"))
            });
        }
        if broker.oauth_audiences.is_empty() {
            return Err(
                "sasl.oauthbearer.expected.issuer needs sasl.oauthbearer.expected.audience, \
                        or a token that was meant for any other service would do"
                    .into(),
            );
        }
        signatures::install();
        Ok(Some(Arc::new(Self { config: config.clone(), keys: KeySet::new(config)? })))
    }

    pub(crate) async fn follow_keys(self: Arc<Self>) {
        self.keys.keep_fresh().await;
    }

    /// The error is the reason, which never quotes the token.
    pub(crate) async fn check(&self, token: &str) -> Result<Authenticated, String> {
        let config = &self.config.broker;
        let claims = self.claims_of(token, &config.oauth_audiences).await?;
        let user = claims.get(&config.oauth_user_claim).and_then(Value::as_str).map(str::trim);
        let user = user
            .filter(|user| !["", "*", "ANONYMOUS"].contains(user) && user.len() <= MAX_USER_BYTES)
            .ok_or(format!("the token's claim {} names no user", config.oauth_user_claim))?;
        let seconds = claims.get("exp").and_then(Value::as_f64).unwrap_or_default();
        let expiry = Timestamp((seconds * 1000.0) as i64);
        let valid_until = expiry.plus_ms(i64::from(config.oauth_clock_skew_seconds) * 1000);
        if valid_until <= Timestamp::now() {
            return Err("the token has expired".into());
        }
        let (user, claims) = (user.to_owned(), Value::Object(claims).to_string().into());
        Ok(Authenticated::by_token(user, Token { claims, expiry, valid_until }))
    }

    async fn claims_of(
        &self,
        token: &str,
        audiences: &[String],
    ) -> Result<Map<String, Value>, String> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(format!("the token has over {MAX_TOKEN_BYTES} bytes"));
        }
        let header = decode_header(token).map_err(|_| "the token is not a signed JWT")?;
        if !signatures::ALGORITHMS.contains(&header.alg) {
            return Err(format!("the token's algorithm, {:?}, is not accepted", header.alg));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.config.broker.oauth_issuer]);
        validation.set_audience(audiences);
        validation.leeway = self.config.broker.oauth_clock_skew_seconds as u64;
        validation.validate_nbf = true;
        let try_keys = |keys: Vec<DecodingKey>| {
            let outcomes = keys.iter().map(|key| decode(token, key, &validation));
            let mut outcomes = outcomes.map(|it| it.map_err(|error| error.into_kind()));
            outcomes.find(|it| !matches!(it, Err(ErrorKind::InvalidSignature)))
        };
        // A new key may have no id, or that of the key before it.
        let outcome = match try_keys(self.keys.matching(&header)) {
            Some(outcome) => outcome,
            None => try_keys(self.keys.matching_afresh(&header).await?)
                .unwrap_or(Err(ErrorKind::InvalidSignature)),
        };
        outcome.map(|decoded| decoded.claims).map_err(|kind| match kind {
            ErrorKind::InvalidSignature => "the token's signature is wrong".into(),
            ErrorKind::ExpiredSignature => "the token has expired".into(),
            ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
            ErrorKind::InvalidIssuer => "the token is from another issuer".into(),
            ErrorKind::InvalidAudience => "the token is for another audience".into(),
            ErrorKind::MissingRequiredClaim(name) => format!("the token has no claim {name}"),
            _ => "the token is malformed".into(),
        })
    }
}
