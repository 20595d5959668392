//! Finds bulk changes among children, whose rows do not say which tenant they are in.
//!
//! Only their parents are looked up, so a huge transaction is dropped without being read twice.

use indexmap::IndexSet;
use tokio_postgres::Client;

use super::fold::{Net, ResourceIndex, Version};
use super::history::History;
use super::order::Moment;
use super::survey::Terms;
use crate::db::DbError;
use crate::model::{Map, RecordId, Set, Text};

const PARENTS_AT_ONCE: usize = 20_000;

/// A child's resource and the id of its parent, each pair stored once.
pub type Parents = IndexSet<(ResourceIndex, RecordId), foldhash::fast::RandomState>;

/// Adds to `bulk`, and removes the changes that concern no other tenant.
pub async fn prune(
    client: &Client,
    terms: &Terms<'_>,
    history: &mut History<'_>,
    mut parents: Parents,
    nets: &mut Vec<Net>,
    bulk: &mut Set<Text>,
) -> Result<(), DbError> {
    let mut is_dropped: Vec<bool> = Vec::new();
    for transaction in nets.chunk_by(|a, b| a.place == b.place) {
        if transaction.len() <= terms.bulk_rows {
            is_dropped.extend(transaction.iter().map(|_| false));
            continue;
        }
        let mut parent_of = |net: &Net, version: &Version| match version {
            Version::Spilled { parent, .. } => *parent,
            Version::Held(image) => {
                Some(parents.insert_full(terms.sources.parent_id(net.resource, &image.row)?).0 as u32)
            }
        };
        let sides: Vec<[Option<Option<u32>>; 2]> = transaction
            .iter()
            .map(|net| [&net.old, &net.new].map(|side| Some(parent_of(net, side.as_ref()?))))
            .collect();

        // For each parent, its tenant before the transaction and after it.
        let (place, mut names, mut tenants) = (transaction[0].place, IndexSet::new(), Vec::new());
        for first in (0..parents.len()).step_by(PARENTS_AT_ONCE) {
            let some = &parents[first..parents.len().min(first + PARENTS_AT_ONCE)];
            history.load(client, some.iter().cloned().collect()).await?;
            tenants.extend(some.iter().map(|(child, id)| {
                [Moment::before(place), Moment::after(place)]
                    .map(|moment| Some(names.insert_full(history.tenant_under(*child, id, moment)?).0 as u32))
            }));
        }
        let tenants_of = |sides: &[Option<Option<u32>>; 2]| {
            [0, 1].map(|side| sides[side].map(|parent| tenants[parent? as usize][side]))
        };
        let mut counts: Map<u32, usize> = Map::default();
        for [old, new] in sides.iter().map(|sides| tenants_of(sides).map(Option::flatten)) {
            old.into_iter()
                .chain(new.filter(|_| new != old))
                .for_each(|tenant| *counts.entry(tenant).or_default() += 1);
        }
        counts.retain(|_, count| *count > terms.bulk_rows);
        bulk.extend(counts.keys().map(|tenant| names[*tenant as usize].clone()));
        is_dropped.extend(transaction.iter().zip(&sides).map(|(net, sides)| {
            // The grants of records that come or go must still be dealt with.
            let matters_to_grants = terms.shared.contains(&net.resource) && sides[0] != sides[1];
            let is_bulk = |tenant: Option<u32>| tenant.is_some_and(|tenant| counts.contains_key(&tenant));
            !matters_to_grants && tenants_of(sides).into_iter().flatten().all(is_bulk)
        }));
    }
    let mut is_dropped = is_dropped.into_iter();
    nets.retain(|_| is_dropped.next() == Some(false));
    nets.shrink_to_fit();
    Ok(())
}
