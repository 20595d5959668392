//! One batch: everything that committed since the stored position, read in one snapshot, and
//! logged in the transaction that moves the position.

use std::time::{Duration, Instant};

use tokio_postgres::{Client, Statement};

use super::compose::{Composed, Composer};
use super::directory::Lister;
use super::displace::displace_grants;
use super::fold::ResourceIndex;
use super::inspect::{Findings, Observed};
use super::log::{Pages, Writer};
use super::lookup::Lookup;
use super::sources::Sources;
use super::survey::{self, Survey, Terms};
use crate::db::{DbError, ErrorKind};
use crate::metrics::METRICS;
use crate::model::entry::{Body, Reset};
use crate::model::{Set, Text};
use crate::status::Status;

const BEGIN: &str = "begin isolation level repeatable read";
/// Reading every table's shape takes about a millisecond a table, so it is done this often unless a glance calls for it.
const FULL_INSPECTION_PERIOD: Duration = Duration::from_secs(60);

pub struct Sequencer<'a> {
    client: &'a Client,
    status: &'a Status,
    bulk_rows: usize,
    lookup: Lookup,
    writer: Writer,
    lister: Lister,
    state: Statement,
    rows: Statement,
    advance: Statement,
    /// As last stored; `None` until read, and after a failed batch.
    known: Option<Known>,
}

struct Known {
    observed: Observed,
    sources: Sources,
    tables: Vec<u32>,
    fingerprint: i64,
    /// What the catalogs looked like just before they were last read in full, and when that was.
    glance: Option<(String, Instant)>,
}

pub struct Step {
    pub transactions: usize,
    /// The newest batch.
    pub number: i64,
    /// Its entries, unless the gateway must read the log to learn all that happened.
    pub pages: Option<Pages>,
}

/// What an inspection found.
#[derive(Default)]
struct News {
    findings: Findings,
    has_new_era: bool,
    /// The stored position means nothing here, so the outbox is passed over.
    is_restored: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Trusting,
    Inspecting,
    /// The batch cannot be processed. It is skipped, and every client is told to refetch.
    GivingUp,
}

impl<'a> Sequencer<'a> {
    pub async fn new(client: &'a Client, status: &'a Status, bulk_rows: usize) -> Result<Self, DbError> {
        let state = "select b.number,
                b.outbox = 'rowcast.outbox'::regclass and exists (select from rowcast.epoch)
                    and (select revision from rowcast.definition) = $1 and (select * from rowcast.column_fingerprint($2)) = $3,
                array(select r.name from rowcast.resources r, lateral (select from rowcast.grants where resource = r.name and record is not null limit 1) shares),
                exists (select from rowcast.displaced_grants)
            from rowcast.latest_batch b";
        // The outer query has no sort of its own, which would have to hold every image.
        let rows = format!(
            "select {} from (
                 select s.xid from (select position from rowcast.latest_batch) b, rowcast.outbox_since(b.position) s
                 group by s.xid order by max(s.id) offset 0) t,
             lateral (select * from rowcast.outbox where xid = t.xid order by id offset 0) o",
            survey::COLUMNS
        );
        // The primary key is the fence: two sequencers cannot both store the same batch.
        let advance = "with stored as (
                           insert into rowcast.batches select $1, pg_current_snapshot(), cluster, outbox from rowcast.latest_batch)
                       select pg_notify('rowcast_log', '')";
        let (state, rows, advance) =
            tokio::try_join!(client.prepare(state), client.prepare(&rows), client.prepare(advance))?;
        Ok(Self {
            client,
            status,
            bulk_rows,
            lookup: Lookup::new(client).await?,
            writer: Writer::new(client).await?,
            lister: Lister::default(),
            state,
            rows,
            advance,
            known: None,
        })
    }

    pub fn notifies(&self) -> bool {
        self.known.as_ref().is_none_or(|known| known.sources.rules.catalog.notify)
    }

    pub async fn step(&mut self, inspects: bool) -> Result<Step, DbError> {
        let mut mode = if inspects || self.known.is_none() { Mode::Inspecting } else { Mode::Trusting };
        let mut failures = 0;
        loop {
            let outcome = self.attempt(mode).await;
            if let Ok(Some(step)) = outcome {
                return Ok(step);
            }
            self.client.batch_execute("rollback").await?;
            mode = Mode::Inspecting;
            let Err(error) = outcome else { continue };
            self.known = None;
            self.writer.forget();
            self.lister = Lister::default();
            match error.kind() {
                // An application revoked a grant that this batch retires, or has locked a table of the directory.
                ErrorKind::Conflict | ErrorKind::LockTimeout => {}
                // A migration ran beneath the batch, or else the same rows would fail for ever.
                ErrorKind::InvalidValue
                | ErrorKind::SchemaChanged
                | ErrorKind::PermissionDenied
                | ErrorKind::InvalidQuery
                | ErrorKind::LimitExceeded
                    if failures < 4 =>
                {
                    failures += 1;
                    tracing::warn!(%error, failures, "a batch failed");
                    mode = if failures < 3 { Mode::Inspecting } else { Mode::GivingUp };
                }
                _ => return Err(error),
            }
        }
    }

    /// `None` if the catalogs have moved, and need inspecting first.
    async fn attempt(&mut self, mode: Mode) -> Result<Option<Step>, DbError> {
        let client = self.client;
        let news = if mode == Mode::Trusting { News::default() } else { self.inspect().await? };
        let Some(Known { observed, sources, tables, fingerprint, .. }) = &self.known else { return Ok(None) };
        let begin = async { if mode == Mode::Trusting { client.batch_execute(BEGIN).await } else { Ok(()) } };
        let (state, rows) = {
            let expected: [&(dyn tokio_postgres::types::ToSql + Sync); 3] = [&observed.revision, tables, fingerprint];
            let ((), state, rows) = tokio::try_join!(biased; begin, client.query_one(&self.state, &expected), client.query_raw(&self.rows, [0i32; 0]))?;
            (state, rows)
        };
        let (latest, is_unchanged, has_displaced): (i64, bool, bool) = (state.get(0), state.get(1), state.get(3));
        if !is_unchanged && mode == Mode::Trusting {
            return Ok(None);
        }
        let shared = state.get::<_, Vec<&str>>(2).into_iter().filter_map(|name| sources.index_of(name)).collect();
        let terms = Terms { sources, bulk_rows: self.bulk_rows, shared };
        // Rows that are passed over are dropped here, or they would hold up the connection.
        let mut survey = match (mode != Mode::GivingUp && !news.is_restored).then_some(rows) {
            Some(rows) => Survey::take(rows, &terms).await?,
            None => Survey::default(),
        };
        if !survey.unreadable.is_empty() && mode == Mode::Trusting {
            return Ok(None);
        }
        let catalog = &sources.rules.catalog;
        // Where the outbox was passed over, any tenant's directory may have changed.
        let is_unknown = news.has_new_era || mode == Mode::GivingUp || survey.has_overflowed;
        self.lister.update(client, &catalog.directory, self.status, &mut survey, is_unknown).await?;
        let mut failed = news.findings.failed;
        failed.extend(
            survey.unreadable.iter().flat_map(|index| catalog.covered_by(Some(&sources[*index].resource.name))),
        );
        if mode == Mode::GivingUp || survey.has_overflowed {
            failed.extend(catalog.covered_by(None));
        }
        let transactions = survey.order.xids.len();
        if transactions == 0
            && survey.facts.is_empty()
            && failed.is_empty()
            && !news.has_new_era
            && !(has_displaced && mode == Mode::Inspecting)
        {
            client.batch_execute("commit").await?;
            return Ok(Some(Step { transactions, number: latest, pages: Some(Pages::default()) }));
        }

        let number = latest + 1;
        let truncated: Set<ResourceIndex> =
            survey.facts.values().flat_map(|facts| facts.truncated.iter().copied()).collect();
        let tells_everyone = news.findings.refetch.is_some() || !failed.is_empty() || !truncated.is_empty();
        let tenants = if tells_everyone { every_tenant(client, &survey).await? } else { Vec::new() };
        for tenant in &tenants {
            if !failed.is_empty() {
                let reason = if survey.has_overflowed { Reset::BulkChange } else { Reset::ObserverFailed };
                self.writer.push(tenant, Body::Reset { reason, resources: failed.iter().cloned().collect() });
            }
            if let Some(refetch) = &news.findings.refetch {
                self.writer.push(tenant, Body::Catalog { version: sources.rules.version, refetch: refetch.clone() });
            }
        }
        let oldest_capture = survey.oldest_capture;
        let mut composer = Composer {
            client,
            lookup: &self.lookup,
            terms: &terms,
            writer: &mut self.writer,
            tenants: &tenants,
            batch: number,
        };
        let Composed { bulk, ledger, has_flushed } = composer.compose(survey).await?;
        for tenant in &bulk {
            self.writer.retract(client, number, tenant).await?;
            self.writer.push(tenant, Body::Reset { reason: Reset::BulkChange, resources: Vec::new() });
        }
        if mode != Mode::GivingUp {
            let is_unsure = |index: &ResourceIndex| {
                news.is_restored || truncated.contains(index) || failed.contains(&sources[*index].resource.name)
            };
            displace_grants(
                client,
                sources,
                ledger,
                terms.shared.iter().copied().filter(is_unsure).collect(),
                has_displaced,
            )
            .await?;
        }

        let sealed = self.writer.seal(client).await?;
        let advance = async { Ok(client.execute(&self.advance, &[&number]).await?) };
        let commit = async { Ok(client.batch_execute("commit").await?) };
        tokio::try_join!(biased; self.writer.write(client, number, &sealed), advance, commit)?;
        if let Some(captured_at) = oldest_capture {
            METRICS.capture_lag.observe((jiff::Timestamp::now().as_microsecond() - captured_at).max(0) as f64 / 1e6);
        }
        Ok(Some(Step { transactions, number, pages: (!has_flushed && !news.has_new_era).then_some(sealed.pages) }))
    }

    /// Begins the batch's transaction, and in it checks the cluster, the epoch and the tables.
    async fn inspect(&mut self) -> Result<News, DbError> {
        let client = self.client;
        let sql = "select (cluster, outbox) <> (system_identifier::text, 'rowcast.outbox'::regclass::oid)
                       or pg_snapshot_xmax(position) > pg_snapshot_xmax(pg_current_snapshot()),
                   exists (select from rowcast.epoch)
                   from rowcast.latest_batch, pg_control_system()";
        let ((), home) = tokio::try_join!(biased; client.batch_execute(BEGIN), client.query_typed_one(sql, &[]))?;
        let mut news = News { is_restored: home.get(0), ..News::default() };
        if news.is_restored {
            tracing::warn!("the database was restored from a dump or replaced");
            Observed::rebind(client).await?;
            let adopt = "delete from rowcast.outbox; delete from rowcast.access_marks;
                         update rowcast.batches set cluster = system_identifier, outbox = 'rowcast.outbox'::regclass from pg_control_system()";
            client.batch_execute(adopt).await?;
        }
        let mut earlier = match self.known.take() {
            Some(known) if !news.is_restored => Some(known),
            _ => Observed::load(client).await?.map(Known::new),
        };
        let is_unchanged = match &mut earlier {
            Some(known) => known.looks_the_same(client).await?,
            None => false,
        };
        if !is_unchanged
            && let Some((observed, findings)) =
                Observed::renew(client, earlier.as_ref().map(|known| &known.observed)).await?
        {
            (earlier, news.findings, news.has_new_era) = (Some(Known::new(observed)), findings, true);
        }
        self.known = earlier;
        if news.is_restored || !home.get::<_, bool>(1) {
            tracing::info!("beginning a new epoch");
            client.batch_execute("truncate rowcast.log, rowcast.trimmed; delete from rowcast.epoch; insert into rowcast.epoch default values").await?;
            self.writer.forget();
            news.has_new_era = true;
        }
        Ok(news)
    }
}

impl Known {
    async fn looks_the_same(&mut self, client: &Client) -> Result<bool, DbError> {
        let now = self.observed.glance(client).await?;
        let is_same =
            self.glance.as_ref().is_some_and(|(then, at)| *then == now && at.elapsed() < FULL_INSPECTION_PERIOD);
        if !is_same {
            self.glance = Some((now, Instant::now()));
        }
        Ok(is_same)
    }

    fn new(observed: Observed) -> Self {
        let fingerprints = observed.fingerprints();
        Self {
            sources: Sources::new(observed.rules.clone(), observed.relations()),
            tables: fingerprints.keys().copied().collect(),
            fingerprint: fingerprints.values().sum(),
            glance: None,
            observed,
        }
    }
}

/// Every tenant that can have a stream: those with users, or that had some until this batch.
async fn every_tenant(client: &Client, survey: &Survey) -> Result<Vec<Text>, DbError> {
    let sql =
        "select distinct tenant from rowcast.users union select tenant from rowcast.access_marks where tenant <> ''";
    let mut tenants: Set<Text> =
        client.query_typed(sql, &[]).await?.iter().map(|row| row.get::<_, &str>(0).into()).collect();
    tenants.extend(survey.facts.values().flat_map(|facts| &facts.access).map(|row| row.tenant.clone()));
    Ok(tenants.into_iter().collect())
}
