//! From the outbox to the log, and from the log to this gateway.
//!
//! `session` keeps the connections and decides who sequences. In each batch, `inspect` fits the
//! catalog to the tables, `survey` folds the outbox into net changes, `directory` adds the access
//! changes that the application's own tables imply, `compose` gives each change the ancestors (`history`)
//! and grants (`ledger`) of its moment, and `log` numbers and stores them.

mod bulk;
mod compose;
mod directory;
mod displace;
mod fold;
mod follower;
mod gate;
mod history;
mod inspect;
mod janitor;
mod keys;
mod ledger;
pub mod log;
mod lookup;
mod named;
mod notices;
mod order;
mod sequencer;
mod session;
mod sources;
mod survey;
mod walk;

use std::sync::Arc;

pub use inspect::fit;
pub use session::Capture;

use crate::access::Generation;
use crate::model::entry::Entry;

/// Where the log's entries go.
pub trait Sink: Send + Sync {
    /// Comes before any entry that needs this generation.
    fn enter(&self, generation: Generation);
    /// Entries of other tenants need not be decoded.
    fn wants(&self, tenant: &str) -> bool;
    /// Consecutive entries of one tenant.
    fn publish(&self, tenant: &str, entries: &[Arc<Entry>]);
    /// Entries were cleaned up before this gateway read them.
    fn lost_track(&self);
}
