//! Looking at what triggers cannot report: a restore, a `migrate`, an altered table. It is a batch of its own, with
//! no outbox rows, and the sequencer runs one whenever the tables' fingerprint is not the one that it knows.

use std::sync::Arc;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::outbox::Layouts;
use super::resets::{every_tenant, push_to_all};
use super::resources::Resources;
use crate::access::{Fingerprint, Fingerprints, Rules};
use crate::db::{DbError, Lock, SCHEMA_VERSION};
use crate::log::Writer;
use crate::model::catalog::{Catalog, Health};
use crate::model::entry::{Body, Reset};
use crate::model::{ResourceName, Set};
use crate::schema::triggers::{self, Watched};
use crate::schema::{self, Fitted, NeededFields, drift};

/// The definition as it fits the tables.
pub struct Inspected {
    pub revision: i64,
    pub resources: Resources,
    pub layouts: Layouts,
    pub needed: NeededFields,
    /// Of all the tables together.
    pub fingerprint: Fingerprint,
    /// The directory's watched tables and their partitions.
    pub directory_relations: Vec<u32>,
    /// Gateways must load a new generation.
    pub has_changed: bool,
    /// The directory's queries or tables have changed.
    pub must_relist: bool,
}

/// A row of `rowcast.observed`.
struct Observed {
    version: i64,
    revision: i64,
    catalog: Catalog,
    fingerprints: Fingerprints,
}

/// It needs a repeatable-read transaction, and pushes what every tenant must hear to the writer.
pub async fn inspect(client: &Client, earlier: Option<&Inspected>, writer: &mut Writer) -> Result<Inspected, DbError> {
    let has_new_epoch = begin_epoch_if_needed(client).await?;
    if has_new_epoch {
        writer.forget();
    }
    let definition = client.query_typed_one("select revision, catalog from rowcast.definition", &[]).await?;
    let revision: i64 = definition.get("revision");
    let defined: Catalog = serde_json::from_str(definition.get("catalog"))?;
    let fitted = schema::fit(client, defined.clone()).await?;
    let before = load_observed(client).await?;
    drift::record(client, &defined, &fitted).await?;

    let fingerprints = take_fingerprints(client, &fitted).await?;
    let Fitted { catalog, .. } = fitted;
    let version = before.as_ref().map_or(1, |before| before.version + i64::from(before.catalog != catalog));
    let now = Observed { version, revision, catalog, fingerprints };
    announce(client, before.as_ref(), &now, writer).await?;
    let directory_fingerprint = |observed: &Observed| {
        observed.fingerprints.of(observed.catalog.directory.watch.iter().map(|watch| &*watch.table))
    };
    let must_relist = before.as_ref().is_none_or(|before| {
        before.revision != revision || directory_fingerprint(before) != directory_fingerprint(&now)
    });
    if must_relist && before.iter().chain([&now]).any(|observed| observed.catalog.directory.has_queries()) {
        client.batch_execute("select rowcast.refresh_directory()").await?;
    }
    let has_changed = store_observed(client, &now).await? || has_new_epoch;

    let directory_relations = directory_fingerprint(&now).relations;
    let rules = Arc::new(Rules::new(version, now.catalog));
    let needed = match earlier {
        Some(earlier) if earlier.revision == revision && earlier.resources.rules.version == version => {
            earlier.needed.clone()
        }
        // A backlog may hold changes from before a grant was revoked.
        _ => NeededFields::load(client, &rules, "rowcast.grant_history").await?,
    };
    regenerate_functions(client, &rules.catalog, &needed).await?;
    let resources = Resources::new(rules, &now.fingerprints);
    let layouts = Layouts::load(client, &resources, &defined).await?;
    Ok(Inspected {
        revision,
        resources,
        layouts,
        needed,
        fingerprint: now.fingerprints.of_all(),
        directory_relations,
        has_changed,
        must_relist,
    })
}

/// A crash empties `rowcast.epoch`. A restored dump shows in the cluster's identifier or the outbox's OID.
async fn begin_epoch_if_needed(client: &Client) -> Result<bool, DbError> {
    let sql = "select (select max(version) from rowcast.migrations) as version, exists (select from rowcast.epoch) as has_epoch,
                   (cluster, outbox_oid) <> (system_identifier::text, 'rowcast.outbox'::regclass::oid)
                       or pg_snapshot_xmax(position) > pg_snapshot_xmax(pg_current_snapshot()) as is_restored
               from rowcast.latest_batch, pg_control_system()";
    let state = client.query_typed_one(sql, &[]).await?;
    if state.get::<_, i32>("version") != SCHEMA_VERSION {
        return Err(DbError::OtherVersion);
    }
    if state.get("is_restored") {
        tracing::warn!("the database was restored from a dump or replaced");
        schema::rebind(client).await?;
        client.batch_execute("select rowcast.adopt_outbox()").await?;
    } else if state.get("has_epoch") {
        return Ok(false);
    }
    tracing::info!("beginning a new epoch");
    client.batch_execute("truncate rowcast.log, rowcast.trimmed; insert into rowcast.epoch default values").await?;
    Ok(true)
}

async fn load_observed(client: &Client) -> Result<Option<Observed>, DbError> {
    let sql = "select version, revision, catalog, fingerprints from rowcast.observed";
    let Some(row) = client.query_typed_opt(sql, &[]).await? else { return Ok(None) };
    Ok(Some(Observed {
        version: row.get("version"),
        revision: row.get("revision"),
        catalog: serde_json::from_str(row.get("catalog"))?,
        fingerprints: serde_json::from_str(row.get("fingerprints"))?,
    }))
}

/// False if it was stored already.
async fn store_observed(client: &Client, observed: &Observed) -> Result<bool, DbError> {
    let sql = "insert into rowcast.observed as o values (true, $1, $2, $3, $4) on conflict (only_row) do update
               set version = $1, revision = $2, catalog = $3, fingerprints = $4
               where (o.version, o.revision, o.catalog, o.fingerprints) <> ($1, $2, $3, $4)";
    let catalog = serde_json::to_string(&observed.catalog)?;
    let fingerprints = serde_json::to_string(&observed.fingerprints)?;
    let parameters = [
        (&observed.version as _, Type::INT8),
        (&observed.revision as _, Type::INT8),
        (&catalog as _, Type::TEXT),
        (&fingerprints as _, Type::TEXT),
    ];
    Ok(client.execute_typed(sql, &parameters).await? > 0)
}

async fn take_fingerprints(client: &Client, fitted: &Fitted) -> Result<Fingerprints, DbError> {
    let of_each = fitted.shapes.iter().map(|(name, shape)| async move {
        let relations = shape.relations();
        let row =
            client.query_typed_one("select * from rowcast.fingerprint($1)", &[(&relations, Type::OID_ARRAY)]).await?;
        Ok::<_, DbError>((name.clone(), Fingerprint { relations, value: row.get("fingerprint") }))
    });
    Ok(Fingerprints(futures_util::future::try_join_all(of_each).await?.into_iter().collect()))
}

/// Resets the streams of the resources with a new gap, and tells all of them of a new catalog.
async fn announce(
    client: &Client,
    before: Option<&Observed>,
    now: &Observed,
    writer: &mut Writer,
) -> Result<(), DbError> {
    for resource in now.catalog.resources.values() {
        let earlier = before.and_then(|before| before.catalog.resources.get(&resource.name));
        if earlier.is_some_and(|earlier| earlier.health != resource.health) {
            client.batch_execute(&drift::Drift::Values.sql(&resource.name, None)).await?;
        }
    }
    let sql = "update rowcast.gaps set is_announced = true where not is_announced returning resource";
    let gaps = client.query_typed(sql, &[]).await?;
    let failed: Set<ResourceName> =
        gaps.iter().flat_map(|row| now.catalog.covered_by(Some(row.get("resource")))).collect();
    let replaced = before.filter(|before| before.version != now.version);
    if failed.is_empty() && replaced.is_none() {
        return Ok(());
    }
    for resource in &failed {
        tracing::warn!(%resource, "the table changed in a way that triggers cannot see; `rowcast doctor` says more");
    }
    let tenants = every_tenant(client).await?;
    push_to_all(writer, &tenants, Reset::ObserverFailed, failed.into_iter().collect());
    if let Some(replaced) = replaced {
        let refetch = now.catalog.reads_differently_from(&replaced.catalog);
        for tenant in &tenants {
            writer.push(tenant, Body::Catalog { version: now.version, refetch: refetch.clone() });
        }
    }
    Ok(())
}

/// A function that names a lost column is slow, and one that leaves out what a new filter reads makes clients
/// refetch. Both are still correct, so a failure here is only logged.
async fn regenerate_functions(client: &Client, catalog: &Catalog, needed: &NeededFields) -> Result<(), DbError> {
    let resources =
        catalog.resources.values().filter(|resource| resource.health == Health::Watched).map(Watched::Resource);
    let watches = if catalog.directory.is_unwatched { &[][..] } else { &catalog.directory.watch };
    let functions = resources.chain(watches.iter().map(Watched::Directory)).map(|watched| watched.function(needed));
    let outdated = triggers::outdated(client, functions.collect()).await?;
    if outdated.is_empty() {
        return Ok(());
    }
    // These fail, and the inspection is tried again, if `migrate` is running or has run since the snapshot.
    let exclude_migrate =
        format!("select pg_advisory_xact_lock({}); select from rowcast.definition for share", Lock::Migrate);
    client.batch_execute(&exclude_migrate).await?;
    let statements: String = outdated.into_iter().map(|function| function.sql).collect();
    if let Err(error) = client.batch_execute(&format!("savepoint regenerating; {statements}")).await {
        tracing::warn!(error = %DbError::from(error), "cannot replace the triggers' functions; run `rowcast migrate`");
        client.batch_execute("rollback to regenerating").await?;
    }
    Ok(())
}
