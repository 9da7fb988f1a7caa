//! Authentication finds out who a caller is. Authorization decides what the caller may do.

mod authenticator;
mod authorizer;
mod oauth;
mod refusals;

pub use self::authenticator::Authenticator;
pub(crate) use self::authorizer::Authorizer;
pub use self::oauth::{CodeFlow, GrantedTokens, IdentityProvider};
pub(crate) use self::refusals::Refusals;
