//! Reading the transactions that have committed since the stored position, and moving that position.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, RowStream, Statement};

use super::row::COLUMNS;
use crate::access::Fingerprint;
use crate::db::{DbError, SCHEMA_VERSION};
use crate::model::ResourceName;

pub struct Reader {
    state: Statement,
    rows: Statement,
    advance: Statement,
}

/// What a batch's transaction sees as it begins.
pub struct State {
    pub last_batch: i64,
    /// The snapshot that ended the last batch.
    pub position: String,
    /// The transaction's own snapshot.
    pub present: String,
    /// False if there has been a restore, a crash, a `migrate` or a change to a table since the last inspection.
    pub is_as_inspected: bool,
    /// More has committed than one batch should take.
    pub is_over_budget: bool,
    /// The resources on whose records there are grants, each with its `trusted_since`.
    pub granted: Vec<(ResourceName, i64)>,
    pub has_gaps: bool,
    pub has_lost_rows: bool,
    pub has_grant_updates: bool,
}

impl Reader {
    pub async fn prepare(client: &Client) -> Result<Self, DbError> {
        let state = "select b.number, b.position::text, pg_current_snapshot()::text as present,
                b.outbox_oid = 'rowcast.outbox'::regclass and exists (select from rowcast.epoch)
                    and (select revision from rowcast.definition) = $1 and (select max(version) from rowcast.migrations) = $5
                    and (select * from rowcast.fingerprint($2)) = $3 as is_as_inspected,
                set_config('rowcast.is_over_budget',
                    (select weight > $4 from rowcast.weight_between(b.position, pg_current_snapshot(), $4))::text, true
                )::boolean as is_over_budget,
                granted.*, exists (select from rowcast.gaps) as has_gaps,
                exists (select from rowcast.resources where needs_check) as has_lost_rows,
                exists (select from rowcast.grant_updates) as has_grant_updates
            from rowcast.latest_batch b, (
                select coalesce(array_agg(name), '{}') as names, coalesce(array_agg(trusted_since), '{}') as trusted_since
                from rowcast.resources r, lateral (
                    select from rowcast.grants where resource = r.name and record is not null
                    union all select from rowcast.revoked_grants where resource = r.name and record is not null
                    limit 1) any_grant) granted";
        // The outer query has no sort of its own, which would have to hold every image.
        let rows = format!(
            "select {COLUMNS} from (
                 select s.xid from (select position from rowcast.latest_batch) b,
                     rowcast.outbox_between(b.position, coalesce($1::text::pg_snapshot, pg_current_snapshot())) s
                 where $1 is not null or not current_setting('rowcast.is_over_budget')::boolean
                 group by s.xid order by max(s.id) offset 0) t,
             lateral (select * from rowcast.outbox where xid = t.xid order by id offset 0) o"
        );
        // The primary key is the fence: two sequencers cannot both store the same batch.
        let advance = "with stored as (
                           insert into rowcast.batches
                           select $1, coalesce($2::text::pg_snapshot, position), cluster, outbox_oid, greatest(last_id, $3)
                           from rowcast.latest_batch)
                       select pg_notify('rowcast_log', '')";
        let (state, rows, advance) =
            tokio::try_join!(client.prepare(state), client.prepare(&rows), client.prepare(advance))?;
        Ok(Self { state, rows, advance })
    }

    /// Begins a batch's transaction, in one round trip. The rows are all that have committed, transaction by
    /// transaction, or none if that is over the budget.
    pub async fn begin(
        &self,
        client: &Client,
        revision: i64,
        fingerprint: &Fingerprint,
        budget: i64,
    ) -> Result<(State, RowStream), DbError> {
        let expected =
            [&revision as _, &fingerprint.relations as _, &fingerprint.value as _, &budget as _, &SCHEMA_VERSION as _];
        let ((), row, rows) = tokio::try_join!(
            biased;
            client.batch_execute("begin isolation level repeatable read"),
            client.query_one(&self.state, &expected),
            client.query_raw(&self.rows, [None::<&str>])
        )?;
        let names: Vec<ResourceName> = row.get("names");
        let state = State {
            last_batch: row.get("number"),
            position: row.get("position"),
            present: row.get("present"),
            is_as_inspected: row.get("is_as_inspected"),
            is_over_budget: row.get("is_over_budget"),
            granted: names.into_iter().zip(row.get::<_, Vec<i64>>("trusted_since")).collect(),
            has_gaps: row.get("has_gaps"),
            has_lost_rows: row.get("has_lost_rows"),
            has_grant_updates: row.get("has_grant_updates"),
        };
        Ok((state, rows))
    }

    /// The rows up to a cut of the backlog.
    pub async fn rows_until(&self, client: &Client, until: &str) -> Result<RowStream, DbError> {
        Ok(client.query_raw(&self.rows, [until]).await?)
    }

    /// Stores a batch's number, with its position unless that is unchanged.
    pub async fn advance(
        &self,
        client: &Client,
        number: i64,
        position: Option<&str>,
        last_id: i64,
    ) -> Result<(), DbError> {
        client.execute(&self.advance, &[&number, &position, &last_id]).await?;
        Ok(())
    }
}

/// Whether what committed between two snapshots weighs more than this.
pub async fn weighs_more(client: &Client, since: &str, until: &str, bytes: i64) -> Result<bool, DbError> {
    let sql = "select weight > $3 as is_more from rowcast.weight_between($1::pg_snapshot, $2::pg_snapshot, $3)";
    Ok(client
        .query_typed_one(sql, &[(&since, Type::TEXT), (&until, Type::TEXT), (&bytes, Type::INT8)])
        .await?
        .get("is_more"))
}
