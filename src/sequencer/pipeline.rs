//! One batch, from top to bottom.

use super::ancestors::Ancestors;
use super::batch::Batch;
use super::bulk;
use super::context::Context;
use super::enrich::Enricher;
use super::grants::{self, GrantTimeline};
use super::outbox::State;
use super::resets::Resets;
use crate::db::DbError;
use crate::log::Writer;
use crate::model::entry::Body;
use crate::model::grant::AccessChange;
use crate::model::interned::Interned;

/// Takes a batch that has been read, with the directory's changes added, to the writer, and stores what became of
/// its grants. True if some of its entries had to be written already.
pub async fn run(
    context: &Context<'_>,
    state: &State,
    mut batch: Batch,
    mut resets: Resets,
    writer: &mut Writer,
) -> Result<bool, DbError> {
    let is_caught_up = context.cut.is_none();
    let mut ancestors = Ancestors::new(context.resources, &batch.changes);

    // Decide what cannot be sent.
    resets.add_from(context, &batch).await?;
    resets.add_tenants(bulk::apply(context, &mut batch, &mut ancestors).await?);

    // Let grants follow their records, whether or not those changes are sent.
    grants::note_truncates(context, &batch).await?;
    let mut timeline = GrantTimeline::with_listed(context.resources, &batch);
    let notifications = grants::follow_records(context, &batch, &mut ancestors, &mut timeline, state.has_gaps).await?;

    // Give each change the ancestors and the grants of its own moment.
    let changes = std::mem::take(&mut batch.changes);
    let enricher = Enricher {
        context,
        batch: &batch,
        ancestors: &mut ancestors,
        timeline: &mut timeline,
        resets: &mut resets,
        writer,
        batch_number: state.last_batch + 1,
    };
    let has_written = enricher.run(changes, notifications).await?;

    // The tables can be compared with the grants only when they show no later changes.
    let has_drifted = state.has_lost_rows || !batch.truncates.is_empty() || !batch.drift.is_empty();
    if is_caught_up {
        for tenant in grants::check_records(context, &batch, &mut timeline, has_drifted).await? {
            writer.push(&tenant, Body::Access(Interned::new(AccessChange::new())));
        }
    }
    if is_caught_up && state.has_gaps {
        context.client.batch_execute("delete from rowcast.gaps where is_announced").await?;
    }
    if has_drifted || state.has_grant_updates || !timeline.updates.is_empty() {
        grants::save(context.client, &timeline).await?;
    }
    resets.push(context, &batch, writer).await?;
    Ok(has_written)
}
