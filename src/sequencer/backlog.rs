//! A backlog, cut into batches.
//!
//! An event needs its ancestors as they were at its time, but the tables show them as the whole backlog left them.
//! So before a backlog is drained it is read through once, and `rowcast.lookahead` is told how each parent stood
//! before each cut that changed it. A batch then finds a parent in the first later cut that has it, or else in its
//! table. The directory's watched tables are wound back likewise, from memory.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::batch::fold::{Fold, Side};
use super::outbox::{COLUMNS, Layouts, Operation, OutboxRow, Source};
use super::resources::{Key, Resources};
use crate::db::{DbError, literal};
use crate::directory::{LaterChanges, WatchedChanges};
use crate::model::Map;
use crate::model::row::Row;
use crate::model::tuning::Tuning;

/// Reading ahead through more cuts than this is committed by itself.
const CUTS_WORTH_KEEPING: usize = 8;

#[derive(Clone, Default)]
pub struct Backlog {
    /// Those that have not been sequenced.
    cuts: VecDeque<Cut>,
    pub directory: LaterChanges,
}

#[derive(Clone)]
pub struct Cut {
    pub number: u32,
    /// The snapshot that ends it.
    pub until: String,
    weight: i64,
}

pub enum NextBatch {
    /// So much has been read ahead that it should be committed first, or a batch that met a lock would lose it.
    NotYet,
    UpTo(Cut),
    AllThatIsLeft,
}

/// What reading ahead works with.
pub struct Scanner<'a> {
    pub client: &'a Client,
    pub resources: &'a Resources,
    pub layouts: &'a Layouts,
    pub tuning: &'a Tuning,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.cuts.is_empty()
    }

    /// `position` is the snapshot that ended the last batch, and `present` is this transaction's.
    pub async fn next_batch(
        &mut self,
        scanner: &Scanner<'_>,
        position: &str,
        present: &str,
    ) -> Result<NextBatch, DbError> {
        if self.extend(scanner, position, present).await? > CUTS_WORTH_KEEPING {
            return Ok(NextBatch::NotYet);
        }
        match self.take_cuts(scanner.tuning.batch_bytes) {
            Some(last) if !self.is_empty() => Ok(NextBatch::UpTo(last)),
            _ => {
                clear_lookahead(scanner.client).await?;
                Ok(NextBatch::AllThatIsLeft)
            }
        }
    }

    /// Cuts up and reads through all that has committed since the last cut, or else since `position`. Returns how
    /// many cuts that made.
    async fn extend(&mut self, scanner: &Scanner<'_>, position: &str, present: &str) -> Result<usize, DbError> {
        let known = self.cuts.len();
        if self.is_empty() {
            clear_lookahead(scanner.client).await?;
        }
        loop {
            let (since, number) = self.cuts.back().map_or((position, 1), |last| (&last.until, last.number + 1));
            if since == present {
                return Ok(self.cuts.len() - known);
            }
            let sql = "select cut, weight from rowcast.next_cut($1::pg_snapshot, $2)";
            let found = scanner
                .client
                .query_typed_one(sql, &[(&since, Type::TEXT), (&scanner.tuning.batch_bytes, Type::INT8)])
                .await?;
            let cut = Cut { number, until: found.get("cut"), weight: found.get("weight") };
            // No batch comes before the first cut.
            if !self.is_empty() {
                let watched = scanner.scan(since, &cut).await?;
                self.directory.add(number, watched, scanner.tuning.rewind_bytes);
            }
            self.cuts.push_back(cut);
            if self.cuts.len().is_multiple_of(100) {
                tracing::info!(batches = self.cuts.len(), "reading through a backlog");
            }
        }
    }

    /// Takes as many cuts as make one batch, and returns the last of them.
    fn take_cuts(&mut self, budget: i64) -> Option<Cut> {
        let mut last = self.cuts.pop_front()?;
        let mut weight = last.weight;
        while let Some(next) = self.cuts.pop_front_if(|next| weight + next.weight <= budget) {
            weight += next.weight;
            last = next;
        }
        self.directory.forget_through(last.number);
        Some(last)
    }
}

impl Scanner<'_> {
    /// Stores how the cut found each parent that it changed, and returns its changes to the directory's tables.
    async fn scan(&self, since: &str, cut: &Cut) -> Result<WatchedChanges, DbError> {
        let mut watched = WatchedChanges::new(self.tuning.rewind_bytes);
        let layouts = self.layouts.ids_where(|source| match source {
            Source::Resource(resource, _) => self.resources[*resource].is_parent,
            Source::Directory(_) => true,
        });
        if layouts.is_empty() {
            return Ok(watched);
        }
        let declare = format!(
            "declare ahead no scroll cursor for select {COLUMNS} from rowcast.outbox_between({}, {}) o
             where layout = any (array{layouts:?}::int8[]) order by id",
            literal(since),
            literal(&cut.until)
        );
        self.client.batch_execute(&declare).await?;
        let mut parents = ParentStates::default();
        loop {
            let rows = self.client.query_typed("fetch 32 from ahead", &[]).await?;
            for row in rows.iter().map(OutboxRow::read).filter(|row| row.operation != Operation::Move) {
                match self.layouts.source_of(&row) {
                    Some(Source::Resource(resource, reader)) => {
                        for pair in row.pairs() {
                            for (side, index) in [(Side::Old, pair.old), (Side::New, pair.new)] {
                                if let Some(image) = index.and_then(|index| reader.read(row.images[index]))
                                    && let Some(id) = image.id(&self.resources[*resource].resource)
                                {
                                    parents.add((*resource, id), side, image);
                                }
                            }
                        }
                    }
                    Some(Source::Directory(table)) => table.add_to(&mut watched, 0, &row),
                    None => {}
                }
            }
            if rows.is_empty() || parents.bytes > self.tuning.held_bytes {
                std::mem::take(&mut parents).store(self.client, cut.number).await?;
            }
            if rows.is_empty() {
                self.client.batch_execute("close ahead").await?;
                return Ok(watched);
            }
        }
    }
}

/// Folds a whole cut as if it were one transaction, which leaves each parent's state before it.
#[derive(Default)]
struct ParentStates {
    fold: Fold<(Key, Option<Row>)>,
    hasher: foldhash::quality::RandomState,
    bytes: usize,
}

impl ParentStates {
    fn add(&mut self, key: Key, side: Side, row: Row) {
        let (key_digest, content) = (self.hasher.hash_one(&key), self.hasher.hash_one((key.0, &row)));
        self.bytes += 128 + if side == Side::Old { row.content().len() } else { 0 };
        self.fold.add(key_digest, content, side, || (key, (side == Side::Old).then_some(row)));
    }

    async fn store(mut self, client: &Client, cut: u32) -> Result<(), DbError> {
        let (mut keys, mut rows) = (Vec::new(), Vec::new());
        for (key, row) in self.fold.finish(|_| true).filter_map(|net| net.old.or(net.new)) {
            keys.push(stored_key(&key));
            rows.push(row.as_ref().map(postcard::to_stdvec).transpose()?);
        }
        // Where a large cut is stored in parts, the first that has a parent is right.
        let sql = "insert into rowcast.lookahead select key, $2, before from unnest($1, $3) u (key, before) on conflict do nothing";
        client
            .execute_typed(sql, &[(&keys, Type::BYTEA_ARRAY), (&(cut as i32), Type::INT4), (&rows, Type::BYTEA_ARRAY)])
            .await?;
        Ok(())
    }
}

async fn clear_lookahead(client: &Client) -> Result<(), DbError> {
    Ok(client.batch_execute("select rowcast.clear_lookahead()").await?)
}

fn stored_key((resource, id): &Key) -> Vec<u8> {
    digest(&SHA256, format!("{resource} {id}").as_bytes()).as_ref()[..16].to_vec()
}

/// Of these parents, those that a cut after `cut` changes, as they stood before that. `None` if one did not exist.
pub async fn parents_after(client: &Client, cut: u32, keys: &[&Key]) -> Result<Map<Key, Option<Arc<Row>>>, DbError> {
    let sql = "select number, before from unnest($1) with ordinality wanted (key, number), lateral (
                   select before from rowcast.lookahead l where l.key = wanted.key and cut > $2 order by cut limit 1) found";
    let stored: Vec<Vec<u8>> = keys.iter().map(|key| stored_key(key)).collect();
    let rows = client.query_typed(sql, &[(&stored, Type::BYTEA_ARRAY), (&(cut as i32), Type::INT4)]).await?;
    let parents = rows.iter().map(|row| {
        let key = keys[row.get::<_, i64>("number") as usize - 1].clone();
        Ok((key, row.get::<_, Option<&[u8]>>("before").map(postcard::from_bytes).transpose()?))
    });
    parents.collect()
}
