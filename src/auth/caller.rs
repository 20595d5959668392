//! Who sent a request, once its token has been checked.

use crate::access::{Credential, Identity};
use crate::model::grant::Capability;

#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    pub credential: Credential,
    pub kind: TokenKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Session,
    /// With the most that its scopes allow.
    OAuth(Option<Capability>),
    Personal,
}

pub enum Bearer {
    Caller(Caller),
    /// A backend, which manages every tenant and reads no record.
    Service,
}

impl Caller {
    pub fn has_scope(&self, wanted: Capability) -> bool {
        match self.kind {
            TokenKind::Session | TokenKind::Personal | TokenKind::OAuth(Some(Capability::Write)) => true,
            TokenKind::OAuth(most) => most == Some(wanted),
        }
    }
}
