//! A token becomes a caller. Whether that caller still exists is `access`'s question.

mod authenticator;
mod caller;
mod claims;
mod error;
mod forward;
mod jwks;
mod jwt;
mod secrets;
mod web_url;

pub use authenticator::{Authenticator, Presented};
pub use caller::{Bearer, Caller, TokenKind};
pub use error::AuthError;
pub use secrets::token_identity;
