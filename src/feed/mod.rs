//! From a tenant's log entries to its streams.
//!
//! The `hub` hands entries to their `tenant`, whose `index` finds the few subscribers that they could concern.
//! Each `subscriber` asks its `authorizer` what to send, `frame` encodes that once for all of them, and a send
//! `queue` gives the socket all that is pending. `open` starts a `stream`, whose task sends keepalives and, if
//! the client falls behind, feeds it from the `ring` or the log.

mod authorizer;
mod frame;
mod hub;
mod index;
mod open;
mod queue;
mod ring;
mod stream;
mod subscriber;
mod subscription;
mod tenant;

pub use frame::CloseReason;
pub use hub::Hub;
pub use open::{OpenError, StreamRequest};
pub use stream::{Reauthenticate, StreamOptions};
