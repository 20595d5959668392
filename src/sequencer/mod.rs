//! The sequencer: it turns the outbox into the log. One gateway at a time runs it.
//!
//! ```text
//! leader -> step: outbox -> batch -> directory -> pipeline: bulk -> grants -> enrich -> resets -> log
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `leader`, `wakeup` | Who sequences, and when. |
//! | `step`, `error_policy` | One batch's transaction, and what to do if it fails. |
//! | `inspection` | What triggers cannot report: restores, `migrate`, altered tables. |
//! | `outbox`, `backlog` | Reading what has committed, a bounded part at a time. |
//! | `batch` | Each transaction's net changes, and its evidence of which record held which key. |
//! | `pipeline` | The stages below, in order. Start reading there. |
//! | `bulk`, `resets` | What is too large or too uncertain to send. |
//! | `ancestors`, `grants` | Parents and grants as they stood at each moment; which grants go or move. |
//! | `enrich` | The log's entries. |
//! | `context`, `resources`, `lookups`, `tables` | What the stages share, and their queries. |

mod ancestors;
mod backlog;
mod batch;
mod bulk;
mod context;
mod enrich;
mod error_policy;
mod grants;
mod inspection;
mod leader;
mod lookups;
mod outbox;
mod pipeline;
mod resets;
mod resources;
mod step;
mod tables;
mod wakeup;

pub use leader::Capture;
