//! What every record request does: load the caller's rights in its own snapshot, and retry if they are stale.

use std::sync::Arc;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::error::RecordError;
use super::select::Selection;
use crate::access::{self, Generation, Principal, Resolver, Revocation, SequencerWait};
use crate::auth::Caller;
use crate::db::{Database, DbError, ErrorKind, pinned_settings};
use crate::model::catalog::Health;
use crate::model::entry::Chain;
use crate::model::grant::Capability;
use crate::model::path::Address;

pub struct Records<'a> {
    pub database: &'a Database,
    pub resolver: &'a Resolver,
    pub generation: &'a (dyn Fn() -> Option<Generation> + Sync),
    pub caller: &'a Caller,
}

/// The caller's rights in one snapshot.
pub(super) struct Rights {
    pub principal: Arc<Principal>,
    /// The sequence number of the tenant's latest log entry.
    pub head: i64,
    access_version: i64,
    /// It stands unless the directory is about to add the user.
    revocation: Option<Revocation>,
    /// Transactions that may yet change the directory, or revoke or move a grant that counts here.
    pending: Vec<String>,
}

impl Rights {
    pub fn may(&self, generation: &Generation, chain: &Chain, wanted: Capability) -> bool {
        access::decide(&generation.rules, &self.principal, chain, wanted).permits()
    }
}

/// The lock comes before the snapshot, so that the columns cannot change beneath the request.
pub(super) fn begin(selection: &Selection<'_>, mode: &str) -> String {
    let tables: Vec<&str> = selection.lineage.iter().map(|resource| resource.table.as_str()).collect();
    format!(
        "begin isolation level {mode}; {} set local statement_timeout = '20s'; lock table {} in access share mode",
        pinned_settings("local"),
        tables.join(", ")
    )
}

pub(super) const READ_ONLY: &str = "repeatable read read only";

/// A path whose ids are not values of their columns' types names nothing.
pub(super) fn or_not_found(
    found: Result<Vec<tokio_postgres::Row>, tokio_postgres::Error>,
) -> Result<Vec<tokio_postgres::Row>, RecordError> {
    found.map_err(|error| match DbError::from(error) {
        error if error.kind() == ErrorKind::InvalidValue => RecordError::NotFound,
        // The query was written for a column's earlier type.
        error if error.kind() == ErrorKind::InvalidQuery => RecordError::Stale,
        error => error.into(),
    })
}

pub(super) fn address<'e>(generation: &'e Generation, path: &str) -> Result<Address<'e>, RecordError> {
    let address = Address::parse(&generation.rules.catalog, path).ok_or(RecordError::NotFound)?;
    if address.resource.health == Health::Withheld { Err(RecordError::Withheld) } else { Ok(address) }
}

impl Records<'_> {
    /// Repeats a stale attempt under the newest catalog, for as long as the sequencer may need to catch up.
    pub(super) async fn retry<T, F>(&self, attempt: impl Fn(Generation) -> F) -> Result<T, RecordError>
    where
        F: Future<Output = Result<T, RecordError>>,
    {
        let mut wait = SequencerWait::default();
        let mut has_woken_sequencer = false;
        loop {
            let generation = (self.generation)().ok_or(RecordError::Database(DbError::Behind))?;
            match attempt(generation).await {
                Err(RecordError::Stale) => {}
                outcome => return outcome,
            }
            if !has_woken_sequencer {
                // Altering a table sends no notification.
                self.database.query("notify rowcast_outbox", &[]).await?;
                has_woken_sequencer = true;
            }
            wait.pause().await?;
        }
    }

    /// Loads the caller's rights and checks that the tables still match the catalog, in two pipelined statements.
    pub(super) async fn load_rights(
        &self,
        client: &Client,
        generation: &Generation,
        selection: &Selection<'_>,
    ) -> Result<Rights, RecordError> {
        let names: Vec<&str> = selection.lineage.iter().map(|resource| resource.name.as_str()).collect();
        let expected = generation.fingerprints.of(names.iter().copied());
        let parameters = [
            (&names as _, Type::TEXT_ARRAY),
            (&expected.relations as _, Type::OID_ARRAY),
            (&self.caller.identity.tenant as _, Type::TEXT),
        ];
        let (resolution, tables) = tokio::join!(
            biased;
            self.resolver.resolve(client, generation, &self.caller.identity, None),
            client.query_typed_one("select * from rowcast.table_state($1, $2, $3)", &parameters)
        );
        let (resolution, tables) = (resolution?.ok_or(RecordError::Stale)?, tables?);
        if tables.get::<_, i64>("fingerprint") != expected.value {
            return Err(RecordError::Stale);
        }
        let principal = resolution.principal;
        let revocation = principal.revocation_or_expiry(self.caller.credential);
        let may_be_added = revocation == Some(Revocation::UserRemoved) && !resolution.pending_directory.is_empty();
        if let Some(revocation) = revocation
            && !may_be_added
        {
            return Err(RecordError::Revoked(revocation));
        }
        let mut pending = resolution.pending_directory;
        if selection.lineage.iter().any(|resource| principal.granted_resources.contains(&resource.name)) {
            pending.extend(tables.get::<_, Vec<String>>("pending_keys"));
        }
        Ok(Rights { principal, revocation, head: resolution.head, access_version: resolution.access_version, pending })
    }

    /// Waits until the sequencer has processed the pending transactions. If they changed the
    /// tenant's access, the attempt used grants that had already gone.
    ///
    /// A request that holds a connection passes it, so as not to wait on the pool for a second.
    pub(super) async fn confirm_rights(&self, rights: &Rights, held: Option<&Client>) -> Result<(), RecordError> {
        if rights.pending.is_empty() {
            return Ok(());
        }
        let (tenant, mut wait) = (&self.caller.identity.tenant, SequencerWait::default());
        let version = match held {
            None => Resolver::await_sequenced(self.database, tenant, &rights.pending, &mut wait).await?,
            Some(client) => loop {
                wait.pause().await?;
                if let Some(version) = Resolver::version_after(client, tenant, &rights.pending).await? {
                    break version;
                }
            },
        };
        if version != rights.access_version {
            return Err(RecordError::Stale);
        }
        match rights.revocation {
            Some(revocation) => Err(RecordError::Revoked(revocation)),
            None => Ok(()),
        }
    }
}
