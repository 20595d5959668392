//! A record as a client sees it.

use base64::Engine;

use crate::access::Generation;
use crate::model::entry::{Chain, Link};

pub struct Record {
    pub path: String,
    pub json: Vec<u8>,
}

impl Record {
    pub(super) fn new(generation: &Generation, chain: &Chain) -> Self {
        let path = Link::path(chain, &generation.rules.catalog);
        let mut json = Vec::with_capacity(chain[0].row.content().len() + 192);
        chain[0].row.write_record(&chain[0].id, &path, &mut json);
        Self { path, json }
    }

    /// Of what the client sees, so that a hidden column's change does not show.
    pub fn etag(&self) -> String {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &self.json);
        format!("\"{}\"", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(&digest.as_ref()[..18]))
    }

    /// A proxy that compresses marks the tag weak, though it still names the same record.
    pub fn has_etag_in(&self, tags: &str) -> bool {
        let etag = self.etag();
        tags.split(',').map(|tag| tag.trim().trim_start_matches("W/")).any(|tag| tag == "*" || tag == etag)
    }
}
