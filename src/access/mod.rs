//! Who may read or write what: the rules, a caller's rights, and the one decision.

mod decision;
mod principal;
mod resolver;
mod rules;
pub mod stored;

pub use decision::{Decision, Inheritance, decide, inheritance};
pub use principal::{Credential, Identity, Principal, Revocation};
pub use resolver::{Generation, Resolution, Resolver, SequencerWait};
pub use rules::{Rule, Rules};
