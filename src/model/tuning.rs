//! The sequencer's own limits. They are no part of the manual: `[tuning]` exists so that a test can reach each one.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// A backlog is cut into batches of about this many bytes of outbox rows.
    pub batch_bytes: i64,
    /// A batch holds this many bytes of images. The rest are read again, as much at a time.
    pub held_bytes: usize,
    /// Parents' images and access changes cannot be read again. A transaction with more of them is oversized.
    pub transaction_bytes: usize,
    /// So is one with more old and new versions of rows than this.
    pub transaction_versions: usize,
    /// An oversized transaction under more parents than this resets every tenant, since finding which would take
    /// too much memory.
    pub transaction_parents: usize,
    /// Earlier states of the directory are rebuilt from at most this many bytes of images, for at most this long.
    pub rewind_bytes: usize,
    pub rewind_milliseconds: u64,
    /// A directory query that takes longer has failed.
    pub directory_milliseconds: u64,
    /// A page of the log ends at this many entries or bytes.
    pub page_entries: usize,
    pub page_bytes: usize,
    /// The most keys in one lookup, and the most rows in one round of cleaning up.
    pub rows_at_once: usize,
    /// After failing this many times, a batch is sequenced for its evidence alone.
    pub batch_attempts: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_bytes: 4 << 20,
            held_bytes: 16 << 20,
            transaction_bytes: 96 << 20,
            transaction_versions: 2_500_000,
            transaction_parents: 1_000_000,
            rewind_bytes: 1 << 20,
            rewind_milliseconds: 2_000,
            directory_milliseconds: 30_000,
            page_entries: 256,
            page_bytes: 1 << 20,
            rows_at_once: 20_000,
            batch_attempts: 3,
        }
    }
}

impl Tuning {
    pub fn rewind_time(&self) -> Duration {
        Duration::from_millis(self.rewind_milliseconds)
    }
}
