//! Storing the fate of grants whose records went or moved.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::fold::ResourceIndex;
use super::ledger::Ledger;
use super::lookup;
use super::sources::Sources;
use crate::db::DbError;
use crate::model::catalog::Health;
use crate::model::{GrantId, Map, RecordId};

/// In `unsure` resources, deletes may have gone unseen.
pub async fn displace_grants(
    client: &Client,
    sources: &Sources,
    mut ledger: Ledger,
    unsure: Vec<ResourceIndex>,
    has_displaced: bool,
) -> Result<(), DbError> {
    let is_served = |index: &ResourceIndex| sources[*index].resource.health != Health::Withheld;
    let mut displaced = std::mem::take(&mut ledger.displaced);
    let mut expected: Map<ResourceIndex, (Vec<&RecordId>, Vec<&GrantId>)> = Map::default();
    for ((index, id), grant) in ledger.expectations().filter(|((index, _), _)| is_served(index)) {
        expected.entry(*index).or_default().extend([(id, grant)]);
    }
    for (index, (ids, grants)) in expected {
        let existing = lookup::existing(client, &sources[index].resource, &ids).await?;
        displaced.extend(
            ids.into_iter()
                .zip(grants)
                .filter(|(id, _)| !existing.contains(*id))
                .map(|(_, grant)| (grant.clone(), None)),
        );
    }
    for index in unsure.into_iter().filter(is_served) {
        for grant in lookup::stranded_grants(client, &sources[index].resource).await? {
            displaced.entry(grant).or_default();
        }
    }
    if has_displaced || !displaced.is_empty() {
        let (ids, records): (Vec<&str>, Vec<Option<&str>>) =
            displaced.iter().map(|(id, record)| (id.as_str(), record.as_deref())).unzip();
        client
            .execute_typed(
                "select rowcast.displace_grants($1, $2)",
                &[(&ids, Type::TEXT_ARRAY), (&records, Type::TEXT_ARRAY)],
            )
            .await?;
    }
    Ok(())
}
