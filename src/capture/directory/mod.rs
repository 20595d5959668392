//! Runs `[directory]`'s queries in the batch's snapshot, and gives each difference to the transaction that made it.
//!
//! Where several transactions changed one tenant's directory, the queries run again on the tables as each
//! left them. If that cannot be done, the tenant's events in between are in doubt, and its clients refetch.

mod turns;

use std::time::{Duration, Instant};

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};
pub use turns::{Spans, Turns};

use self::turns::Whose;
use super::notices::AccessRow;
use super::order::Place;
use super::survey::Survey;
use crate::db::{DbError, ErrorKind, identifier};
use crate::model::directory::{Directory, text_array};
use crate::model::{Set, Text};
use crate::status::Status;

/// The most time that one batch spends on earlier states.
const REWIND_BUDGET: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const VOLATILE_PERIOD: Duration = Duration::from_secs(60);
/// The lock timeout is under `deadlock_timeout`, so that the sequencer gives way and a migration never does.
const BEGIN: &str = "savepoint listing; set local enable_seqscan = on; set local lock_timeout = '300ms';
                     set local statement_timeout = '30s'";
const END: &str = "release listing; set local enable_seqscan = off; set local lock_timeout = 0;
                   set local statement_timeout = 0";

/// What is owed to the directory across batches. A new one owes a full listing.
#[derive(Default)]
pub struct Lister {
    listed_all_at: Option<Instant>,
    failed: Set<Whose>,
    retried_at: Option<Instant>,
    fault: Option<String>,
}

fn tenants<'a>(scope: impl IntoIterator<Item = &'a Whose>) -> Option<Vec<Text>> {
    scope.into_iter().cloned().collect()
}

impl Lister {
    /// `has_new_era` says that the definition or a table has changed, so that images may not fit it.
    pub async fn update(
        &mut self,
        client: &Client,
        directory: &Directory,
        status: &Status,
        survey: &mut Survey,
        has_new_era: bool,
    ) -> Result<(), DbError> {
        let mut turns = std::mem::take(&mut survey.turns);
        let (earlier_fault, is_new) = (self.fault.clone(), self.listed_all_at.is_none());
        if directory.can_rewind && !directory.is_unwatched && !has_new_era && !survey.nets.is_empty() {
            rewind(client, directory, &mut turns, survey).await?;
        }
        survey.doubt = turns.spans();
        for row in self.list(client, directory, tenants(survey.doubt.scope())).await? {
            let (first, _) = survey.doubt.of(&row.tenant).unwrap_or_default();
            survey.facts.entry(first).or_default().access.push(row);
        }

        // A difference that no transaction explains may have come at any time in the batch.
        let end = survey.order.xids.len() as Place;
        let owed = self.owed(directory, has_new_era);
        for row in self.list(client, directory, owed).await? {
            [0, end].into_iter().for_each(|place| survey.doubt.widen(Some(row.tenant.clone()), place));
            survey.facts.entry(end).or_default().access.push(row);
        }

        if self.failed.is_empty() && self.fault.take().is_some() && earlier_fault.is_some() {
            // Tenants that appeared while a full listing failed are still unknown.
            self.listed_all_at = None;
        }
        status.set_directory_failing(self.fault.is_some());
        if self.fault != earlier_fault || is_new {
            self.fault.iter().for_each(|error| tracing::warn!(error, "the directory failed, and so denies"));
            let sql = "update rowcast.observed set directory_fault = $1 where directory_fault is distinct from $1";
            client.execute_typed(sql, &[(&self.fault, Type::TEXT)]).await?;
        }
        Ok(())
    }

    /// Whom to list though no watched table has changed.
    fn owed(&mut self, directory: &Directory, has_new_era: bool) -> Option<Vec<Text>> {
        let is_old = |at: Instant| directory.is_volatile && at.elapsed() > VOLATILE_PERIOD;
        if has_new_era || self.listed_all_at.is_none_or(is_old) {
            self.listed_all_at = Some(Instant::now());
            return None;
        }
        let is_due = !self.failed.is_empty() && self.retried_at.is_none_or(|at| at.elapsed() > RETRY_PERIOD);
        tenants(self.failed.iter().filter(|_| is_due))
    }

    /// Lists these tenants, or all. One tenant's bad row is narrowed down, so that it locks out no other.
    async fn list(
        &mut self,
        client: &Client,
        directory: &Directory,
        scope: Option<Vec<Text>>,
    ) -> Result<Vec<AccessRow>, DbError> {
        let (mut changes, mut scopes) = (Vec::new(), vec![scope]);
        while let Some(scope) = scopes.pop() {
            match &scope {
                Some(tenants) if tenants.is_empty() => continue,
                Some(tenants) => {
                    for tenant in tenants {
                        self.failed.remove(&Some(tenant.clone()));
                    }
                }
                None => self.failed.clear(),
            }
            let (fault, is_about_rows) = if directory.is_unwatched {
                ("a watched table or its trigger is gone".into(), false)
            } else {
                match attempt(client, &directory.relist(scope.as_deref())).await? {
                    Ok(rows) => {
                        changes.extend(access_rows(&rows)?);
                        continue;
                    }
                    Err(error) => (
                        error.to_string(),
                        matches!(
                            error.kind(),
                            ErrorKind::TooManyRows
                                | ErrorKind::InvalidValue
                                | ErrorKind::Raised
                                | ErrorKind::NotFound
                                | ErrorKind::AssertionFailed
                        ),
                    ),
                }
            };
            (self.fault, self.retried_at) = (Some(fault), Some(Instant::now()));
            match scope {
                None if is_about_rows && let Ok(known) = attempt(client, &known_tenants(directory)).await? => {
                    scopes.push(Some(known.iter().map(|row| row.get::<_, &str>(0).into()).collect()));
                }
                Some(mut tenants) if is_about_rows && tenants.len() > 1 => {
                    scopes.extend([Some(tenants.split_off(tenants.len() / 2)), Some(tenants)]);
                }
                scope => {
                    let sql =
                        format!("select * from rowcast.lock_out({})", scope.as_ref().map_or("null".into(), text_array));
                    changes.extend(access_rows(&attempt(client, &sql).await??)?);
                    self.failed.extend(scope.map_or(vec![None], |tenants| tenants.into_iter().map(Some).collect()));
                }
            }
        }
        Ok(changes)
    }
}

/// Lists the state after each transaction that a later one overtook, and takes it out of `turns`.
async fn rewind(client: &Client, directory: &Directory, turns: &mut Turns, survey: &mut Survey) -> Result<(), DbError> {
    let started = Instant::now();
    for place in turns.overtaken().into_iter().take_while(|_| started.elapsed() < REWIND_BUDGET) {
        let sql = turns.as_after(directory, place) + &directory.relist(tenants(&turns.scopes[&place]).as_deref());
        let Ok(rows) = attempt(client, &sql).await? else { break };
        survey.facts.entry(place).or_default().access.extend(access_rows(&rows)?);
        turns.scopes.remove(&place);
    }
    Ok(())
}

/// The inner error is the query's own fault. After the outer one, the batch is tried again.
async fn attempt(client: &Client, sql: &str) -> Result<Result<Vec<Row>, DbError>, DbError> {
    let (began, rows) = tokio::join!(biased; client.batch_execute(BEGIN), client.query_typed(sql, &[]));
    began?;
    let rows = match rows.map_err(DbError::from) {
        Ok(rows) => rows,
        Err(error)
            if matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::LockTimeout | ErrorKind::Conflict) =>
        {
            return Err(error);
        }
        Err(error) => {
            client.batch_execute(&format!("rollback to listing; {END}")).await?;
            return Ok(Err(error));
        }
    };
    client.batch_execute(END).await?;
    Ok(Ok(rows))
}

fn access_rows(rows: &[Row]) -> Result<Vec<AccessRow>, DbError> {
    let read = rows.iter().map(|row| AccessRow::read(row.get::<_, &str>(1).into(), row.get(0), row.get(2), row.get(3)));
    Ok(read.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// SQL for the tenants that have users, or that the watched tables name.
fn known_tenants(directory: &Directory) -> String {
    let mut sql = "select tenant from rowcast.users".to_owned();
    for (table, column) in directory.watch.iter().filter_map(|watch| Some((&watch.table, watch.tenant.as_ref()?))) {
        sql += &format!(" union select to_json({}) #>> '{{}}' from {table}", identifier(column));
    }
    format!("select distinct * from ({sql}) known where tenant is not null")
}
