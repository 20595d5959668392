//! From net changes to log entries. An entry holds all that is needed to judge it: the record, its ancestors and
//! their grants, as they stood at its own moment.
//!
//! The changes are taken a chunk at a time. `load` asks the database for what a chunk needs, and `entries` then
//! builds its entries with no further question.

mod access_changes;
mod chunk;
mod entries;
mod load;
mod side_effects;
mod thin_events;

use self::access_changes::AccessChanges;
use self::entries::EntryBuilder;
use super::ancestors::Ancestors;
use super::batch::{Batch, NetChange};
use super::context::Context;
use super::grants::{GrantTimeline, Notification};
use super::resets::Resets;
use crate::db::DbError;
use crate::log::Writer;

pub struct Enricher<'a, 'r> {
    pub context: &'a Context<'a>,
    pub batch: &'a Batch,
    pub ancestors: &'a mut Ancestors<'r>,
    pub timeline: &'a mut GrantTimeline,
    pub resets: &'a mut Resets,
    pub writer: &'a mut Writer,
    pub batch_number: i64,
}

impl Enricher<'_, '_> {
    /// Pushes every entry to the writer. True if some had to be written already, and so are no longer in memory.
    pub async fn run(self, changes: Vec<NetChange>, notifications: Vec<Notification>) -> Result<bool, DbError> {
        let Self { context, batch, ancestors, timeline, resets, writer, batch_number } = self;
        let mut access = AccessChanges::load(context, batch, timeline, notifications).await?;
        let circular_deletes = side_effects::circular_deletes(context.resources, ancestors);
        let mut changes = changes.into_iter().peekable();
        let mut has_written = false;
        while changes.peek().is_some() {
            let mut taken = Vec::new();
            let mut bytes = 0;
            while bytes < context.tuning.held_bytes
                && let Some(change) = changes.next()
            {
                if !resets.covers_resource(change.resource, change.position, batch) {
                    bytes += batch.loaded_bytes(&change);
                    taken.push(change);
                }
            }
            let is_last = changes.peek().is_none();
            let (placed, lookups) =
                load::chunk(context, batch, ancestors, timeline, taken, is_last && !has_written).await?;
            let mut builder = EntryBuilder::new(context, batch, ancestors, timeline, &lookups, &circular_deletes);
            for change in placed {
                access.push_before(change.position, resets, writer);
                builder.push(change, &mut access, resets, writer);
            }
            if !is_last {
                let pages = writer.paginate(context.client).await?;
                writer.write(context.client, batch_number, &pages).await?;
                has_written = true;
            }
        }
        access.push_before(batch.order.end() + 1, resets, writer);
        Ok(has_written)
    }
}
