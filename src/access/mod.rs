//! Who may read or write what: the rules, a caller's rights, and the one decision.

mod changes;
mod decision;
mod generation;
mod principal;
mod resolver;
mod rules;
pub mod stored;

pub use changes::{AccessRow, AccessWrite};
pub use decision::{Decision, Inheritance, decide, inheritance};
pub use generation::{Fingerprint, Fingerprints, Generation};
pub use principal::{Credential, Identity, Principal, Revocation};
pub use resolver::{Resolution, Resolver, SequencerWait};
pub use rules::{Rule, Rules};
