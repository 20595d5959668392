//! Reading grants into the timeline, and storing what became of them.

use std::hash::BuildHasher;

use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::lifecycle::{Evidence, Notification};
use super::timeline::{Boundary, GrantTimeline, GrantUpdate, Span, Target};
use crate::access::AccessRow;
use crate::db::DbError;
use crate::model::catalog::Health;
use crate::model::grant::Effect;
use crate::model::order::{CommitOrder, Xid};
use crate::model::{GrantId, Map, RecordId, Set, TenantId};
use crate::sequencer::ancestors::Ancestors;
use crate::sequencer::batch::Batch;
use crate::sequencer::context::Context;
use crate::sequencer::lookups::StoredGrant;
use crate::sequencer::resources::{ResourceIndex, Resources};

/// An allow whose record ought to exist.
struct Expectation {
    tenant: TenantId,
    grant: GrantId,
    record: RecordId,
}

/// The digests of all the keys that have grants.
pub async fn load_granted_keys(
    client: &Client,
    resources: &Resources,
    hasher: &impl BuildHasher,
) -> Result<Set<u64>, DbError> {
    let sql = "select resource, record from rowcast.grant_history where record is not null";
    let mut rows = std::pin::pin!(client.query_typed_raw(sql, std::iter::empty::<(i32, _)>()).await?);
    let mut digests = Set::default();
    while let Some(row) = rows.try_next().await? {
        if let Some(resource) = resources.index_of(row.get("resource")) {
            digests.insert(hasher.hash_one((resource, row.get::<_, RecordId>("record"))));
        }
    }
    Ok(digests)
}

pub async fn load_targets(
    context: &Context<'_>,
    order: &CommitOrder,
    timeline: &mut GrantTimeline,
    mut targets: Set<Target>,
) -> Result<(), DbError> {
    targets.retain(|target| match target {
        Target::Record((resource, _)) if !context.granted.contains(resource) => false,
        _ => !timeline.has(target),
    });
    let (mut records, mut subjects) = (Vec::new(), Vec::new());
    for target in &targets {
        match target {
            Target::Record((resource, id)) => {
                records.push((context.resources[*resource].resource.name.as_str(), id.as_str()))
            }
            Target::Subject(tenant, subject) => subjects.push((tenant.as_str(), subject.as_str())),
        }
    }
    let (of_records, of_subjects) = tokio::try_join!(
        context.lookups.record_grants(context.client, records.into_iter()),
        context.lookups.subject_grants(context.client, subjects.into_iter())
    )?;
    let mut found: Map<Target, Vec<Span>> = Map::default();
    for stored in of_records.into_iter().chain(of_subjects) {
        if let Some(target) = Target::of(context.resources, &stored.tenant, &stored.grant) {
            found.entry(target).or_default().push(span_of(context, order, stored));
        }
    }
    for target in targets {
        let spans = found.remove(&target).unwrap_or_default();
        timeline.load(target, spans);
    }
    Ok(())
}

fn span_of(context: &Context<'_>, order: &CommitOrder, stored: StoredGrant) -> Span {
    let boundary = |xid: Xid| match order.position_of(xid) {
        Some(position) => Boundary::written_at(position),
        None if context.until.sees(xid) => Boundary::START,
        None => Boundary::NEVER,
    };
    Span {
        from: stored.made_xid.map_or(Boundary::START, boundary),
        until: stored.revoked_xid.map_or(Boundary::NEVER, boundary),
        made_id: stored.made_id,
        record_existed: stored.record_existed,
        is_suspended: stored.is_suspended,
        tenant: stored.tenant,
        grant: stored.grant,
    }
}

/// It comes before any grant is loaded, and in SQL, since a truncate may end millions.
pub async fn note_truncates(context: &Context<'_>, batch: &Batch) -> Result<(), DbError> {
    for (resource, outbox_id) in &batch.truncates {
        let sql = match outbox_id {
            Some(_) => "select rowcast.note_truncate($1, $2)",
            // Nothing says which records a partition held.
            None => "update rowcast.resources set needs_check = true where name = $1 and $2 is null",
        };
        let name = &context.resources[*resource].resource.name;
        context.client.execute_typed(sql, &[(name, Type::TEXT), (outbox_id, Type::INT8)]).await?;
    }
    Ok(())
}

/// Applies each transaction's deletes and key changes to the grants of those records.
pub async fn follow_records(
    context: &Context<'_>,
    batch: &Batch,
    ancestors: &mut Ancestors<'_>,
    timeline: &mut GrantTimeline,
    has_gaps: bool,
) -> Result<Vec<Notification>, DbError> {
    let keys: Vec<_> = batch.effects.values().flat_map(|effects| effects.keys.keys()).collect();
    for keys in keys.chunks(context.tuning.rows_at_once) {
        load_targets(context, &batch.order, timeline, keys.iter().map(|key| Target::Record((*key).clone())).collect())
            .await?;
    }
    if timeline.is_empty() {
        return Ok(Vec::new());
    }
    // A grant may move to a key in one transaction and on from it in the next, so all of the placements are needed.
    let stays = batch.effects.values().flat_map(|effects| effects.keys.values().flatten());
    let placements =
        stays.flat_map(|stay| stay.outcome.iter().map(|last| &last.placement).chain([&stay.first_placement]));
    ancestors.load(context, placements.cloned().collect()).await?;

    let has_dropped_changes =
        !batch.bulk_placements.is_empty() || !batch.bulk_resources.is_empty() || !batch.drift.is_empty();
    let are_all_watched =
        context.resources.rules.catalog.resources.values().all(|resource| resource.health == Health::Watched);
    let are_parents_known = are_all_watched && !has_gaps && !has_dropped_changes;
    let mut notifications = Vec::new();
    for (position, effects) in &batch.effects {
        let evidence = Evidence {
            position: *position,
            keys: &effects.keys,
            tenant_at: &|placement, moment| ancestors.tenant_at(placement, moment),
            are_parents_known,
            trusted_since: &|resource| context.trusted_since.get(&resource).copied().unwrap_or(0),
        };
        evidence.apply(timeline, &mut notifications);
    }
    Ok(notifications)
}

/// Suspends the allows whose record has gone unseen, and returns their tenants. Finding no row is not evidence
/// enough to remove a grant, but it is enough to doubt one. It needs the tables to show the end of the batch.
///
/// All of a resource's allows are checked if rows have left its table unseen. Otherwise only the batch's own are,
/// since a record may have been deleted between `allow` seeing it and `allow` committing.
pub async fn check_records(
    context: &Context<'_>,
    batch: &Batch,
    timeline: &mut GrantTimeline,
    has_lost_rows: bool,
) -> Result<Set<TenantId>, DbError> {
    let mut expected = expected_by_new_allows(context, batch);
    if has_lost_rows {
        let sql = "with checked as (update rowcast.resources set needs_check = false where needs_check returning name)
                   select tenant, id, resource, record from rowcast.live_grants
                   where resource in (table checked) and record is not null and effect = 'allow' and not is_listed and not is_suspended";
        for row in context.client.query_typed(sql, &[]).await? {
            if let Some(resource) = context.resources.index_of(row.get("resource")) {
                let expectation =
                    Expectation { tenant: row.get("tenant"), grant: row.get("id"), record: row.get("record") };
                expected.entry(resource).or_default().push(expectation);
            }
        }
    }
    let mut tenants = Set::default();
    for (resource, mut expectations) in expected {
        // The batch may have moved or removed the grant since.
        expectations.retain_mut(|expectation| {
            let Some(update) = timeline.updates.get(&expectation.grant) else { return true };
            let Some(record) = &update.record else { return false };
            expectation.record = record.clone();
            true
        });
        let can_read = can_read_table(context, resource);
        for some in expectations.chunks(context.tuning.rows_at_once) {
            let ids: Vec<&RecordId> = some.iter().map(|expectation| &expectation.record).collect();
            let existing = if can_read { context.existing_ids(resource, &ids).await? } else { Set::default() };
            for missing in some.iter().filter(|expectation| !existing.contains(&expectation.record)) {
                let update =
                    GrantUpdate { record: Some(missing.record.clone()), record_existed: true, is_suspended: true };
                timeline.updates.insert(missing.grant.clone(), update);
                tenants.insert(missing.tenant.clone());
            }
        }
    }
    Ok(tenants)
}

fn can_read_table(context: &Context<'_>, resource: ResourceIndex) -> bool {
    context.reads_tables && context.resources[resource].resource.health != Health::Withheld
}

fn expected_by_new_allows(context: &Context<'_>, batch: &Batch) -> Map<ResourceIndex, Vec<Expectation>> {
    let mut expected: Map<ResourceIndex, Vec<Expectation>> = Map::default();
    for write in batch.access_writes() {
        if let Some(AccessRow::Grant { grant, record_existed: true }) = &write.new
            && let Some(Target::Record((resource, record))) = Target::of(context.resources, &write.tenant, grant)
            && grant.effect == Effect::Allow
            && can_read_table(context, resource)
            && !batch.truncates.contains_key(&resource)
        {
            expected.entry(resource).or_default().push(Expectation {
                tenant: write.tenant.clone(),
                grant: grant.id.clone(),
                record,
            });
        }
    }
    expected
}

/// Stores the timeline's updates, and writes those of earlier batches too into any grant that is no longer locked.
pub async fn save(client: &Client, timeline: &GrantTimeline) -> Result<(), DbError> {
    let ids: Vec<&GrantId> = timeline.updates.keys().collect();
    let records: Vec<&Option<RecordId>> = timeline.updates.values().map(|update| &update.record).collect();
    let existed: Vec<bool> = timeline.updates.values().map(|update| update.record_existed).collect();
    let suspended: Vec<bool> = timeline.updates.values().map(|update| update.is_suspended).collect();
    let parameters = [
        (&ids as _, Type::TEXT_ARRAY),
        (&records as _, Type::TEXT_ARRAY),
        (&existed as _, Type::BOOL_ARRAY),
        (&suspended as _, Type::BOOL_ARRAY),
    ];
    tokio::try_join!(
        biased;
        client.execute_typed("select rowcast.update_grants($1, $2, $3, $4)", &parameters),
        client.execute_typed("select rowcast.apply_grant_updates()", &[])
    )?;
    Ok(())
}
