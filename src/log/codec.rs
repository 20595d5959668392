//! A page's bytes: the format's version, a checksum, and the entries.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::model::entry::{Body, Entry, Reset};
use crate::model::interned;

/// Raise it with any change to what an entry serializes to.
const VERSION: u8 = 2;

pub fn encode(entries: &[Arc<Entry>]) -> postcard::Result<Vec<u8>> {
    let body = interned::encode(entries)?;
    Ok([&[VERSION][..], &crc32fast::hash(&body).to_le_bytes(), &body].concat())
}

/// The entries of a row of `rowcast.log`.
pub fn decode_row(row: &tokio_postgres::Row) -> Vec<Arc<Entry>> {
    decode(row.get("page"), row.get("first_sequence")..=row.get("last_sequence"))
}

/// A page that cannot be read gives a reset for each of its sequences, so that no stream passes it in silence.
fn decode(page: &[u8], sequences: RangeInclusive<i64>) -> Vec<Arc<Entry>> {
    if let Some(entries) = try_decode(page)
        && entries.iter().map(|entry| entry.sequence).eq(sequences.clone())
    {
        return entries;
    }
    tracing::warn!(?sequences, version = page.first(), "a page of the log cannot be read; its streams are reset");
    let now = jiff::Timestamp::now().as_microsecond();
    let reset = || Body::Reset { reason: Reset::ObserverFailed, resources: Vec::new() };
    sequences.map(|sequence| Arc::new(Entry::new(sequence, now, reset()))).collect()
}

fn try_decode(page: &[u8]) -> Option<Vec<Arc<Entry>>> {
    let (checksum, body) = page.strip_prefix(&[VERSION])?.split_first_chunk::<4>()?;
    if u32::from_le_bytes(*checksum) != crc32fast::hash(body) {
        return None;
    }
    interned::decode(body).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page() -> Vec<u8> {
        let entry = |sequence| Arc::new(Entry::new(sequence, 0, Body::Catalog { version: 1, refetch: Vec::new() }));
        encode(&[entry(7), entry(8)]).unwrap()
    }

    fn resets(page: &[u8], sequences: RangeInclusive<i64>) -> Vec<i64> {
        let entries = decode(page, sequences);
        entries.iter().filter(|entry| matches!(entry.body, Body::Reset { .. })).map(|entry| entry.sequence).collect()
    }

    #[test]
    fn a_page_that_is_damaged_anywhere_or_of_another_version_is_a_reset() {
        assert_eq!(decode(&page(), 7..=8).len(), 2);
        assert!(resets(&page(), 7..=8).is_empty());
        for index in 0..page().len() {
            let mut damaged = page();
            damaged[index] ^= 1;
            assert_eq!(resets(&damaged, 7..=8), [7, 8]);
            assert_eq!(resets(&page()[..index], 7..=8), [7, 8]);
        }
    }

    #[test]
    fn a_page_in_another_pages_row_is_a_reset() {
        assert_eq!(resets(&page(), 1..=2), [1, 2]);
    }
}
