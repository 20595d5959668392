//! From a tenant's entries to its streams.
//!
//! The `hub` hands entries to their `tenant`, whose `index` names the few streams that could care.
//! Each one's `viewer` decides, `frame` encodes once, and an `outlet` gives the socket all that is
//! pending. A `stream` that falls behind leaves the live path and reads the `ring` or the log.

mod frame;
mod hub;
mod index;
mod outlet;
mod ring;
mod stream;
mod tenant;
mod viewer;

pub use frame::Closure;
pub use hub::Hub;
pub use stream::{Opening, Refusal, Supervision};
