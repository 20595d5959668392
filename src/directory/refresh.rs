//! Bringing the listed users, members and grants up to date with a batch.
//!
//! Say one transaction unshares a note, a second edits it, and a third shares it again. Listing the tables as they
//! are now would show no difference, and the edit would leak. So where a later transaction has overtaken an earlier
//! one, the queries also run on the tables as the earlier one left them. If that cannot be done, the tenant's
//! access in between is uncertain: its events there are dropped, and its clients refetch.

use std::time::{Duration, Instant};

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::changes::{LaterChanges, Scope, WatchedChanges};
use super::listing::{Failures, Listed, Lister, tenants_of};
use super::tokens::Tokens;
use crate::access::{AccessRow, AccessWrite};
use crate::db::DbError;
use crate::model::directory::Directory;
use crate::model::order::{CommitOrder, Position};
use crate::model::tuning::Tuning;
use crate::model::{Map, Set, TenantId, UserId};

const RETRY_PERIOD: Duration = Duration::from_secs(2);
const VOLATILE_PERIOD: Duration = Duration::from_secs(60);

/// What is remembered from batch to batch. A new one lists everything.
#[derive(Clone, Default)]
pub struct Refresher {
    listed_all_at: Option<Instant>,
    failures: Failures,
}

/// One batch, as the directory sees it.
pub struct Refresh<'a> {
    pub client: &'a Client,
    pub directory: &'a Directory,
    /// The watched tables and their partitions.
    pub relations: &'a [u32],
    pub tuning: &'a Tuning,
    pub order: &'a CommitOrder,
    /// The snapshot that ends the batch.
    pub until: &'a str,
    pub later: &'a LaterChanges,
    pub has_record_changes: bool,
}

#[derive(Default)]
pub struct Refreshed {
    pub writes: Vec<(Position, AccessWrite)>,
    pub uncertainty: Uncertainty,
    /// Those that were listed as the rest of the backlog leaves them, and so are uncertain until it is drained.
    pub listed_early: Set<Scope>,
}

/// For each scope, the first and the last of some transactions between which its directory was not seen.
#[derive(Default)]
pub struct Uncertainty(Map<Scope, (Position, Position)>);

impl Refresher {
    pub fn list_all_again(&mut self) {
        self.listed_all_at = None;
    }

    pub fn is_failing(&self) -> bool {
        self.failures.cause.is_some()
    }

    pub async fn refresh(&mut self, batch: &Refresh<'_>, mut changes: WatchedChanges) -> Result<Refreshed, DbError> {
        let earlier_cause = self.failures.cause.clone();
        let is_new = self.listed_all_at.is_none();
        let mut refreshed = Refreshed::default();
        changes.append(batch.later, batch.order.end());
        // While the queries may have been changed, a missing user is no evidence that they went.
        let run = Run { batch, trusts_absence: !is_new && batch.directory.lists_users() };
        run.list_overtaken(&mut changes, &mut refreshed).await?;
        run.list_changed(&changes, &mut self.failures, &mut refreshed).await?;
        if let Some(due) = self.take_due(batch.directory) {
            run.list_due(due, &changes, &mut self.failures, &mut refreshed).await?;
        }
        run.end_departed_tokens(&changes, &mut refreshed).await?;

        if self.failures.scopes.is_empty() && self.failures.cause.take().is_some() && earlier_cause.is_some() {
            // Tenants that appeared while a full listing failed are still unknown.
            self.list_all_again();
        }
        if self.failures.cause != earlier_cause || is_new {
            self.report(batch.client).await?;
        }
        Ok(refreshed)
    }

    /// Whom to list though no watched table has changed.
    fn take_due(&mut self, directory: &Directory) -> Option<Set<Scope>> {
        if self.listed_all_at.is_none_or(|at| directory.is_volatile && at.elapsed() > VOLATILE_PERIOD) {
            self.listed_all_at = Some(Instant::now());
            return Some([None].into_iter().collect());
        }
        let is_due =
            !self.failures.scopes.is_empty() && self.failures.last_at.is_none_or(|at| at.elapsed() > RETRY_PERIOD);
        is_due.then(|| self.failures.scopes.clone())
    }

    async fn report(&self, client: &Client) -> Result<(), DbError> {
        if let Some(error) = &self.failures.cause {
            tracing::warn!(error, "the directory failed, and so denies");
        }
        let sql = "update rowcast.observed set directory_fault = $1 where directory_fault is distinct from $1";
        client.execute_typed(sql, &[(&self.failures.cause, Type::TEXT)]).await?;
        Ok(())
    }
}

struct Run<'a> {
    batch: &'a Refresh<'a>,
    trusts_absence: bool,
}

impl Run<'_> {
    fn lister(&self) -> Lister<'_> {
        let Refresh { client, directory, relations, tuning, .. } = *self.batch;
        Lister { client, directory, relations, timeout_milliseconds: tuning.directory_milliseconds }
    }

    /// The tokens that were made by the end of the transaction at this position.
    fn tokens(&self, position: Position) -> Tokens<'_> {
        Tokens { client: self.batch.client, until: self.batch.until, later: self.batch.order.xids_from(position + 1) }
    }

    /// Lists the state after each transaction that a later one overtook, and takes it out of `changes`.
    async fn list_overtaken(&self, changes: &mut WatchedChanges, refreshed: &mut Refreshed) -> Result<(), DbError> {
        let Refresh { directory, tuning, later, has_record_changes, .. } = *self.batch;
        if !has_record_changes && !changes.has_deletes && !later.touches(&None) {
            return Ok(());
        }
        let started = Instant::now();
        for position in changes.overtaken() {
            let Some(stand_ins) = changes.tables_before(directory, position + 1) else { break };
            if started.elapsed() >= tuning.rewind_time() {
                break;
            }
            let tenants = tenants_of(&changes.scopes[&position]);
            let Ok(mut writes) = self.lister().try_list(tenants.as_deref(), &stand_ins).await? else { break };
            writes.extend(self.revoke_tokens_of_removed(&writes, position).await?);
            refreshed.writes.extend(writes.into_iter().map(|write| (position, write)));
            changes.scopes.remove(&position);
        }
        Ok(())
    }

    /// Lists the present state of whatever the remaining transactions touched.
    async fn list_changed(
        &self,
        changes: &WatchedChanges,
        failures: &mut Failures,
        refreshed: &mut Refreshed,
    ) -> Result<(), DbError> {
        let end = self.batch.order.end();
        for (position, scopes) in changes.scopes.range(..end) {
            for scope in scopes {
                refreshed.uncertainty.widen(scope.clone(), *position);
            }
        }
        let scopes: Vec<Scope> = refreshed.uncertainty.0.keys().cloned().collect();
        for scope in scopes.iter().filter(|scope| self.batch.later.touches(scope)) {
            refreshed.uncertainty.widen(scope.clone(), end);
            refreshed.listed_early.insert(scope.clone());
        }
        let tenants = tenants_of(&scopes);
        let Listed { differences: mut writes, lockouts, has_recovered } =
            self.lister().list(tenants.clone(), "", failures).await?;
        writes.extend(self.revoke_tokens_of_removed(&writes, end).await?);
        if has_recovered {
            writes.extend(self.suspend_unlisted_tokens(tenants.as_deref(), failures).await?);
        }
        for write in writes.into_iter().chain(lockouts) {
            let (first, _) = refreshed.uncertainty.range_of(&write.tenant).unwrap_or_default();
            refreshed.writes.push((first, write));
        }
        Ok(())
    }

    /// A difference that no transaction explains may have come at any time in the batch.
    async fn list_due(
        &self,
        due: Set<Scope>,
        changes: &WatchedChanges,
        failures: &mut Failures,
        refreshed: &mut Refreshed,
    ) -> Result<(), DbError> {
        let end = self.batch.order.end();
        let tenants = tenants_of(&due);
        let stand_ins = changes.tables_before(self.batch.directory, end);
        let listed = self.lister().list(tenants.clone(), stand_ins.as_deref().unwrap_or_default(), failures).await?;
        let suspensions = self.suspend_unlisted_tokens(tenants.as_deref(), failures).await?;
        for write in listed.differences.into_iter().chain(listed.lockouts).chain(suspensions) {
            let scope = Some(write.tenant.clone());
            refreshed.uncertainty.widen(scope.clone(), 0);
            refreshed.uncertainty.widen(scope.clone(), end);
            if stand_ins.is_none() && self.batch.later.touches(&scope) {
                refreshed.listed_early.insert(scope);
            }
            refreshed.writes.push((end, write));
        }
        Ok(())
    }

    /// This holds even where no listing showed the user missing, as when the id was given out again at once.
    async fn end_departed_tokens(&self, changes: &WatchedChanges, refreshed: &mut Refreshed) -> Result<(), DbError> {
        for departures in changes.departures.chunk_by(|a, b| a.position == b.position) {
            let position = departures[0].position;
            let users: Vec<(Scope, UserId)> =
                departures.iter().filter_map(|gone| Some((gone.scope.clone(), gone.user.clone()?))).collect();
            let mut writes = self.tokens(position).revoke(&users).await?;
            if users.len() < departures.len() {
                writes.extend(self.tokens(position).suspend_all().await?);
            }
            refreshed.writes.extend(writes.into_iter().map(|write| (position, write)));
        }
        Ok(())
    }

    async fn revoke_tokens_of_removed(
        &self,
        writes: &[AccessWrite],
        position: Position,
    ) -> Result<Vec<AccessWrite>, DbError> {
        if !self.trusts_absence {
            return Ok(Vec::new());
        }
        let removed = writes.iter().filter_map(|write| match (&write.old, &write.new) {
            (Some(AccessRow::User(user)), None) => Some((Some(write.tenant.clone()), user.id.clone())),
            _ => None,
        });
        self.tokens(position).revoke(&removed.collect::<Vec<_>>()).await
    }

    async fn suspend_unlisted_tokens(
        &self,
        tenants: Option<&[TenantId]>,
        failures: &Failures,
    ) -> Result<Vec<AccessWrite>, DbError> {
        let failing: Option<Vec<&TenantId>> = failures.scopes.iter().map(Option::as_ref).collect();
        match failing {
            Some(failing) => self.tokens(self.batch.order.end()).suspend_unlisted(tenants, &failing).await,
            None => Ok(Vec::new()),
        }
    }
}

impl Uncertainty {
    fn widen(&mut self, scope: Scope, position: Position) {
        let range = self.0.entry(scope).or_insert((position, position));
        *range = (range.0.min(position), range.1.max(position));
    }

    fn range_of(&self, tenant: &TenantId) -> Option<(Position, Position)> {
        let ranges = [self.0.get(&None), self.0.get(&Some(tenant.clone()))].into_iter().flatten().copied();
        ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether the tenant's directory, when this transaction committed, was in a state that nobody saw.
    pub fn covers(&self, tenant: &TenantId, position: Position, order: &CommitOrder) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let Some((first, last)) = self.range_of(tenant) else { return false };
        first < last && position <= last && (position >= first || order.races(position, first))
    }
}
