//! The bulk rule: a tenant in which one transaction changed more than `bulk_rows` records gets a reset in place of
//! the batch's events. A child's row does not name its tenant, so only its parent is looked up, and a huge
//! transaction is dropped without being read twice.

use super::ancestors::Ancestors;
use super::batch::{Batch, NetChange, Version};
use super::context::Context;
use super::resources::Placement;
use crate::db::DbError;
use crate::model::order::Moment;
use crate::model::{Map, Set, TenantId};

/// Returns the tenants to reset, and takes the changes that concern no other tenant out of the batch.
pub async fn apply(
    context: &Context<'_>,
    batch: &mut Batch,
    ancestors: &mut Ancestors<'_>,
) -> Result<Set<TenantId>, DbError> {
    let mut tenants = Set::default();
    let known: Vec<u32> = batch.bulk_placements.iter().copied().collect();
    for ids in known.chunks(context.tuning.rows_at_once) {
        ancestors.load(context, ids.iter().map(|id| batch.placement(*id).clone()).collect()).await?;
        for id in ids {
            ancestors.collect_tenants(batch.placement(*id), &mut tenants);
        }
    }
    if batch.changes.len() <= context.bulk_rows {
        return Ok(tenants);
    }

    let mut is_kept = Vec::with_capacity(batch.changes.len());
    for transaction in batch.changes.chunk_by(|a, b| a.position == b.position) {
        if transaction.len() <= context.bulk_rows {
            is_kept.extend(transaction.iter().map(|_| true));
            continue;
        }
        let located = TenantsOfPlacements::load(context, batch, transaction, ancestors).await?;
        let mut counts: Map<&TenantId, usize> = Map::default();
        for tenant in transaction.iter().flat_map(|change| located.tenants_of(change)) {
            *counts.entry(tenant).or_default() += 1;
        }
        tenants.extend(
            counts.into_iter().filter(|(_, count)| *count > context.bulk_rows).map(|(tenant, _)| tenant.clone()),
        );
        is_kept.extend(
            transaction.iter().map(|change| located.tenants_of(change).any(|tenant| !tenants.contains(tenant))),
        );
    }
    let mut is_kept = is_kept.into_iter();
    batch.changes.retain(|_| is_kept.next() == Some(true));
    batch.changes.shrink_to_fit();
    Ok(tenants)
}

/// For each placement that one transaction touched, its tenant before the transaction and after it.
struct TenantsOfPlacements(Map<u32, (Option<TenantId>, Option<TenantId>)>);

impl TenantsOfPlacements {
    async fn load(
        context: &Context<'_>,
        batch: &Batch,
        transaction: &[NetChange],
        ancestors: &mut Ancestors<'_>,
    ) -> Result<Self, DbError> {
        let position = transaction[0].position;
        let touched: Set<u32> = transaction.iter().flat_map(NetChange::versions).map(Version::placement).collect();
        let touched: Vec<u32> = touched.into_iter().collect();
        let mut tenants = Map::default();
        for ids in touched.chunks(context.tuning.rows_at_once) {
            let placements: Vec<Placement> = ids.iter().map(|id| batch.placement(*id).clone()).collect();
            ancestors.load(context, placements.clone()).await?;
            for (id, placement) in ids.iter().zip(&placements) {
                let before = ancestors.tenant_at(placement, Moment::before(position));
                tenants.insert(*id, (before, ancestors.tenant_at(placement, Moment::after(position))));
            }
        }
        Ok(Self(tenants))
    }

    /// One tenant, or two for a record that moved.
    fn tenants_of(&self, change: &NetChange) -> impl Iterator<Item = &TenantId> {
        let old = change.old.as_ref().and_then(|version| self.0[&version.placement()].0.as_ref());
        let new = change.new.as_ref().and_then(|version| self.0[&version.placement()].1.as_ref());
        old.into_iter().chain(if new == old { None } else { new })
    }
}
