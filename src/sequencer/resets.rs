//! What a batch cannot send, and the resets that take its place. They come last, so that a client refetches after
//! all that it was not told.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::batch::Batch;
use super::context::Context;
use super::resources::{ResourceIndex, Resources};
use crate::db::DbError;
use crate::directory::{Scope, Uncertainty};
use crate::log::Writer;
use crate::model::entry::{Body, Reset};
use crate::model::grant::{AccessChange, Notice};
use crate::model::interned::Interned;
use crate::model::order::{CommitOrder, Position, Snapshot};
use crate::model::{Map, ResourceName, Set, Subject, TenantId};

#[derive(Default)]
pub struct Resets {
    /// They get `bulk_change`, and nothing else of the batch.
    tenants: Set<TenantId>,
    /// Every tenant is reset on these, and gets none of their events.
    resources: Map<ResourceIndex, Reset>,
    /// A resource's streams have been reset already for what these snapshots see.
    resource_gaps: Map<ResourceIndex, Vec<Snapshot>>,
    /// The directory was listed ahead of its time, so it is not known for what these snapshots see.
    directory_gaps: Map<Scope, Vec<Snapshot>>,
    uncertainty: Uncertainty,
    /// They get `access.changed`, since a filter could not be asked about some record.
    refetches: Map<TenantId, Set<ResourceIndex>>,
}

impl Resets {
    /// Reads the gaps that earlier batches and inspections have left.
    pub async fn load(client: &Client, resources: &Resources) -> Result<Self, DbError> {
        let mut resets = Self::default();
        for row in client.query_typed("select resource, tenant, until::text from rowcast.gaps", &[]).await? {
            let until = Snapshot::parse(row.get("until"));
            match row.get::<_, Option<&str>>("resource") {
                Some(name) => {
                    for index in resources.index_of(name).into_iter().flat_map(|index| resources.family(index)) {
                        resets.resource_gaps.entry(index).or_default().push(until.clone());
                    }
                }
                None => resets.directory_gaps.entry(row.get("tenant")).or_default().push(until),
            }
        }
        Ok(resets)
    }

    /// Adds what reading the batch found: truncates, and rows that could not be read or were too many.
    pub async fn add_from(&mut self, context: &Context<'_>, batch: &Batch) -> Result<(), DbError> {
        let resources = context.resources;
        for (resource, (drift, xid)) in &batch.drift {
            let is_known = self.resource_gaps.get(resource).is_some_and(|gaps| gaps.iter().any(|gap| gap.sees(*xid)));
            if !is_known || drift.suspends_every_allow() {
                let name = &resources[*resource].resource.name;
                tracing::warn!(resource = %name, ?drift, "some changes cannot be read; `rowcast doctor` says more");
                context.client.batch_execute(&drift.sql(name, None)).await?;
                self.add_family(resources, *resource, Reset::ObserverFailed);
            }
        }
        if !self.resources.is_empty() {
            context.client.batch_execute("update rowcast.gaps set is_announced = true").await?;
        }
        if !context.reads_tables {
            let touched: Set<ResourceIndex> = batch
                .changes
                .iter()
                .map(|change| change.resource)
                .chain(batch.bulk_placements.iter().filter_map(|id| batch.placement(*id).child()))
                .collect();
            for resource in touched {
                self.add_family(resources, resource, Reset::ObserverFailed);
            }
        }
        for resource in &batch.bulk_resources {
            self.add_family(resources, *resource, Reset::BulkChange);
        }
        for resource in batch.truncates.keys() {
            self.add_family(resources, *resource, Reset::CollectionTruncated);
        }
        Ok(())
    }

    fn add_family(&mut self, resources: &Resources, resource: ResourceIndex, reason: Reset) {
        for index in resources.family(resource) {
            self.resources.entry(index).or_insert(reason);
        }
    }

    pub fn add_tenants(&mut self, tenants: Set<TenantId>) {
        self.tenants.extend(tenants);
    }

    pub fn add_refetch(&mut self, tenant: &TenantId, resource: ResourceIndex) {
        self.refetches.entry(tenant.clone()).or_default().insert(resource);
    }

    /// `listed_early` stays uncertain in later batches, until they have come to the present.
    pub async fn add_uncertainty(
        &mut self,
        client: &Client,
        uncertainty: Uncertainty,
        listed_early: Set<Scope>,
    ) -> Result<(), DbError> {
        self.uncertainty = uncertainty;
        if !listed_early.is_empty() {
            let scopes: Vec<Scope> = listed_early.into_iter().collect();
            let sql =
                "insert into rowcast.gaps select null, tenant, pg_current_snapshot(), true from unnest($1) tenant";
            client.execute_typed(sql, &[(&scopes, Type::TEXT_ARRAY)]).await?;
        }
        Ok(())
    }

    pub fn has_tenant(&self, tenant: &TenantId) -> bool {
        self.tenants.contains(tenant)
    }

    /// Whether a change to this resource is not to be sent to anyone.
    pub fn covers_resource(&self, resource: ResourceIndex, position: Position, batch: &Batch) -> bool {
        self.resources.contains_key(&resource)
            || batch.effects.get(&position).is_some_and(|effects| effects.is_carried_over)
            || self.resource_gaps.get(&resource).is_some_and(|gaps| is_in_any(gaps, position, &batch.order))
    }

    /// Whether a change is not to be sent in this tenant. One that cannot be judged makes it so for the rest.
    pub fn covers_tenant(&mut self, tenant: &TenantId, position: Position, order: &CommitOrder) -> bool {
        let is_in_gap =
            |scope: &Scope| self.directory_gaps.get(scope).is_some_and(|gaps| is_in_any(gaps, position, order));
        let is_listed_early = !self.directory_gaps.is_empty() && (is_in_gap(&None) || is_in_gap(&Some(tenant.clone())));
        if is_listed_early || self.uncertainty.covers(tenant, position, order) {
            self.tenants.insert(tenant.clone());
        }
        self.has_tenant(tenant)
    }

    pub async fn push(self, context: &Context<'_>, batch: &Batch, writer: &mut Writer) -> Result<(), DbError> {
        let name = |index: &ResourceIndex| context.resources[*index].resource.name.clone();
        for (tenant, resources) in &self.refetches {
            let families: Set<ResourceIndex> =
                resources.iter().flat_map(|index| context.resources.family(*index)).collect();
            let notice = Notice { deltas: Vec::new(), refetch: families.iter().map(name).collect() };
            writer.push(tenant, Body::Access(Interned::new(AccessChange::from([(Subject::everyone(), notice)]))));
        }
        for tenant in &self.tenants {
            writer.discard(tenant);
            writer.push(tenant, Body::Reset { reason: Reset::BulkChange, resources: Vec::new() });
        }
        if self.resources.is_empty() {
            return Ok(());
        }
        let mut tenants = every_tenant(context.client).await?;
        tenants.extend(batch.access_writes().map(|write| write.tenant.clone()));
        for reason in Reset::ALL {
            let resources: Vec<ResourceName> =
                self.resources.iter().filter(|(_, why)| **why == reason).map(|(index, _)| name(index)).collect();
            push_to_all(writer, &tenants, reason, resources);
        }
        Ok(())
    }
}

fn is_in_any(gaps: &[Snapshot], position: Position, order: &CommitOrder) -> bool {
    gaps.iter().any(|gap| gap.sees(order.xids_from(position)[0]))
}

pub fn push_to_all(writer: &mut Writer, tenants: &Set<TenantId>, reason: Reset, resources: Vec<ResourceName>) {
    if resources.is_empty() {
        return;
    }
    for tenant in tenants {
        writer.push(tenant, Body::Reset { reason, resources: resources.clone() });
    }
}

/// Every tenant that can have a stream: those with users, or that had some until a moment ago.
pub async fn every_tenant(client: &Client) -> Result<Set<TenantId>, DbError> {
    let sql = "select tenant from rowcast.users union select tenant from rowcast.access_marks";
    Ok(client.query_typed(sql, &[]).await?.iter().map(|row| row.get("tenant")).collect())
}
