//! Running the directory's queries so that one that fails denies, and locks out as few tenants as it can.

use std::time::Instant;

use tokio_postgres::{Client, Row};

use super::changes::Scope;
use super::sql::{known_tenants, relist_sql};
use crate::access::AccessWrite;
use crate::db::{DbError, ErrorKind, text_array};
use crate::model::directory::Directory;
use crate::model::{Set, TenantId};
use crate::schema::shape;

const END: &str = "release listing; set local enable_seqscan = off; set local statement_timeout = 0";

/// The listings that failed, and are to be tried again.
#[derive(Clone, Default)]
pub struct Failures {
    pub scopes: Set<Scope>,
    pub cause: Option<String>,
    pub last_at: Option<Instant>,
}

#[derive(Default)]
pub struct Listed {
    /// What the queries' rows changed.
    pub differences: Vec<AccessWrite>,
    /// What locking out changed. It says nothing of the application's tables.
    pub lockouts: Vec<AccessWrite>,
    /// Some of these tenants had been locked out, so the differences leave out what went in the meantime.
    pub has_recovered: bool,
}

pub struct Lister<'a> {
    pub client: &'a Client,
    pub directory: &'a Directory,
    /// The watched tables and their partitions.
    pub relations: &'a [u32],
    pub timeout_milliseconds: u64,
}

/// Tenants, or (`None`) all of them.
pub fn tenants_of<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> Option<Vec<TenantId>> {
    scopes.into_iter().cloned().collect()
}

pub fn access_writes(rows: &[Row]) -> Result<Vec<AccessWrite>, DbError> {
    let read = |row: &Row| {
        AccessWrite::read(row.get("of_tenant"), row.get("access_table"), row.get("before"), row.get("after"))
    };
    rows.iter().map(read).collect()
}

impl Lister<'_> {
    /// Lists these tenants, or all, with `stand_ins` in place of the tables. A failure that may be one tenant's bad
    /// row is narrowed down by halves.
    pub async fn list(
        &self,
        tenants: Option<Vec<TenantId>>,
        stand_ins: &str,
        failures: &mut Failures,
    ) -> Result<Listed, DbError> {
        let mut listed = Listed { has_recovered: failures.forget(tenants.as_deref()), ..Listed::default() };
        let mut to_list = vec![tenants];
        while let Some(tenants) = to_list.pop() {
            if tenants.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let mut is_about_rows = false;
            if self.directory.is_unwatched {
                failures.cause = Some("a watched table or its trigger is gone".into());
            } else {
                match self.try_list(tenants.as_deref(), stand_ins).await? {
                    Ok(differences) => {
                        listed.differences.extend(differences);
                        continue;
                    }
                    Err(error) => {
                        is_about_rows = is_caused_by_a_row(error.kind());
                        failures.cause = Some(error.to_string());
                    }
                }
            }
            failures.last_at = Some(Instant::now());
            match tenants {
                None if is_about_rows && let Ok(known) = self.try_query(&known_tenants(self.directory)).await? => {
                    to_list.push(Some(known.iter().map(|row| row.get("tenant")).collect()));
                }
                Some(mut tenants) if is_about_rows && tenants.len() > 1 => {
                    to_list.extend([Some(tenants.split_off(tenants.len() / 2)), Some(tenants)]);
                }
                tenants => {
                    let sql = format!(
                        "select * from rowcast.lock_out({})",
                        tenants.as_ref().map_or("null".into(), text_array)
                    );
                    listed.lockouts.extend(access_writes(&self.try_query(&sql).await??)?);
                    match tenants {
                        Some(tenants) => failures.scopes.extend(tenants.into_iter().map(Some)),
                        None => failures.scopes.extend([None]),
                    }
                }
            }
        }
        Ok(listed)
    }

    /// The inner error is the queries' own fault. After the outer one, the batch is tried again.
    pub async fn try_list(
        &self,
        tenants: Option<&[TenantId]>,
        stand_ins: &str,
    ) -> Result<Result<Vec<AccessWrite>, DbError>, DbError> {
        let sql = format!("{stand_ins}{}", relist_sql(self.directory, tenants));
        match self.try_query(&sql).await? {
            Ok(rows) => Ok(Ok(access_writes(&rows)?)),
            Err(error) => Ok(Err(error)),
        }
    }

    async fn try_query(&self, sql: &str) -> Result<Result<Vec<Row>, DbError>, DbError> {
        let client = self.client;
        let begin = format!(
            "savepoint listing; set local enable_seqscan = on; set local statement_timeout = {}",
            self.timeout_milliseconds
        );
        let (began, rows) = tokio::join!(biased; client.batch_execute(&begin), client.query_typed(sql, &[]));
        began?;
        let outcome = rows.map_err(DbError::from);
        let end = match &outcome {
            Ok(_) => END.to_owned(),
            Err(error) if is_the_batchs_to_retry(error.kind()) => return outcome.map(Ok),
            Err(_) => format!("rollback to listing; {END}"),
        };
        let (ended, checked) =
            tokio::join!(biased; client.batch_execute(&end), shape::check_snapshot(client, self.relations));
        ended?;
        checked?;
        Ok(outcome)
    }
}

fn is_the_batchs_to_retry(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Disconnected | ErrorKind::LockTimeout | ErrorKind::Conflict)
}

fn is_caused_by_a_row(kind: ErrorKind) -> bool {
    use ErrorKind::{AssertionFailed, InvalidValue, NotFound, Raised, TooManyRows};
    matches!(kind, InvalidValue | TooManyRows | Raised | AssertionFailed | NotFound)
}

impl Failures {
    /// True if any of these tenants had failed.
    fn forget(&mut self, tenants: Option<&[TenantId]>) -> bool {
        let before = self.scopes.len();
        match tenants {
            Some(tenants) => {
                for tenant in tenants {
                    self.scopes.remove(&Some(tenant.clone()));
                }
            }
            None => self.scopes.clear(),
        }
        self.scopes.len() < before
    }
}
