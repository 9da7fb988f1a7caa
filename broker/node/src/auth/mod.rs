//! Authentication finds out who a caller is. Authorization decides what the caller may do.

mod authenticator;
mod authorizer;
mod refusals;

pub use self::authenticator::Authenticator;
pub(crate) use self::authorizer::Authorizer;
pub(crate) use self::refusals::Refusals;
