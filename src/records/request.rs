//! What every record request does: judge by the rights of its own snapshot, or try again.

use std::sync::Arc;

use base64::Engine;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::error::RecordError;
use super::select::Selection;
use crate::access::{self, Generation, Principal, Resolver, Revocation, SequencerWait};
use crate::auth::Caller;
use crate::db::{Database, DbError, ErrorKind, pinned_settings};
use crate::model::catalog::Health;
use crate::model::entry::{Chain, Link};
use crate::model::grant::Capability;
use crate::model::path::Address;

pub struct Records<'a> {
    pub database: &'a Database,
    pub resolver: &'a Resolver,
    pub generation: &'a (dyn Fn() -> Option<Generation> + Sync),
    pub caller: &'a Caller,
}

pub struct Record {
    pub path: String,
    pub json: Vec<u8>,
}

/// The caller as one snapshot shows them.
pub(super) struct Admission {
    pub principal: Arc<Principal>,
    pub head: i64,
    access_version: i64,
    /// It stands unless the directory is about to add the user.
    revocation: Option<Revocation>,
    /// Transactions that may yet change the directory, or retire or move a grant that counts here.
    unsettled: Vec<String>,
}

impl Record {
    pub(super) fn new(generation: &Generation, chain: &Chain) -> Self {
        let (path, mut json) =
            (Link::path(chain, &generation.rules.catalog), Vec::with_capacity(chain[0].row.content().len() + 192));
        chain[0].row.write_record(&chain[0].id, &path, &mut json);
        Self { path, json }
    }

    /// Of what the client sees, so that a hidden column's change does not show.
    pub fn etag(&self) -> String {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &self.json);
        format!("\"{}\"", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(&digest.as_ref()[..18]))
    }

    /// A proxy that compresses marks the tag weak, though it still names the same record.
    pub fn has_etag_in(&self, tags: &str) -> bool {
        let etag = self.etag();
        tags.split(',').map(|tag| tag.trim().trim_start_matches("W/")).any(|tag| tag == "*" || tag == etag)
    }
}

impl Admission {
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
pub(super) fn or_nothing(
    found: Result<Vec<tokio_postgres::Row>, tokio_postgres::Error>,
) -> Result<Vec<tokio_postgres::Row>, RecordError> {
    found.map_err(|error| match DbError::from(error) {
        error if error.kind() == ErrorKind::InvalidValue => RecordError::NotFound,
        error => error.into(),
    })
}

/// Lets an attempt be tried again under a newer catalog, for as long as the sequencer may need.
pub(super) struct Attempts<'a> {
    records: &'a Records<'a>,
    wait: SequencerWait,
}

impl Attempts<'_> {
    pub fn generation(&self) -> Result<Generation, RecordError> {
        (self.records.generation)().ok_or(RecordError::Database(DbError::Behind))
    }

    /// `None` if the attempt must be made again.
    pub async fn judge<T>(&mut self, outcome: Result<T, RecordError>) -> Option<Result<T, RecordError>> {
        match outcome {
            Err(RecordError::Stale) => self.wait.pause().await.err().map(|error| Err(error.into())),
            outcome => Some(outcome),
        }
    }
}

pub(super) fn address<'e>(generation: &'e Generation, path: &str) -> Result<Address<'e>, RecordError> {
    let address = Address::parse(&generation.rules.catalog, path).ok_or(RecordError::NotFound)?;
    if address.resource.health == Health::Withheld { Err(RecordError::Withheld) } else { Ok(address) }
}

impl<'a> Records<'a> {
    pub(super) fn attempts(&'a self) -> Attempts<'a> {
        Attempts { records: self, wait: SequencerWait::default() }
    }

    /// One round trip.
    pub async fn get(&self, path: &str) -> Result<Record, RecordError> {
        let mut attempts = self.attempts();
        loop {
            let outcome = self.try_get(&attempts.generation()?, path).await;
            if let Some(outcome) = attempts.judge(outcome).await {
                return outcome;
            }
        }
    }

    async fn try_get(&self, generation: &Generation, path: &str) -> Result<Record, RecordError> {
        let selection = Selection::new(&generation.rules, &self.caller.identity, &address(generation, path)?);
        let (begin, select) = (begin(&selection, READ_ONLY), selection.one());
        let lease = self.database.lease().await?;
        let (began, found, admission, ended) = tokio::join!(biased; lease.batch_execute(&begin), lease.query_typed(&select, &[]), self.admit(&lease, generation, &selection), lease.batch_execute("commit"));
        ended?;
        lease.release();
        let (_, found, admission) = (began?, or_nothing(found)?, admission?);
        self.settle(&admission, None).await?;
        let chain = selection.chain(&found)?.filter(|chain| admission.may(generation, chain, Capability::Read));
        chain.map(|chain| Record::new(generation, &chain)).ok_or(RecordError::NotFound)
    }

    /// Two pipelined statements.
    pub(super) async fn admit(
        &self,
        client: &Client,
        generation: &Generation,
        selection: &Selection<'_>,
    ) -> Result<Admission, RecordError> {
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
        if let Some(revocation) = revocation
            .filter(|revocation| *revocation != Revocation::UserRemoved || resolution.pending_directory.is_empty())
        {
            return Err(RecordError::Revoked(revocation));
        }
        let mut unsettled = resolution.pending_directory;
        if selection.lineage.iter().any(|resource| principal.granted_resources.contains(&resource.name)) {
            unsettled.extend(tables.get::<_, Vec<String>>("pending_keys"));
        }
        Ok(Admission {
            principal,
            revocation,
            head: resolution.head,
            access_version: resolution.access_version,
            unsettled,
        })
    }

    /// Waits until the sequencer has dealt with the unsettled transactions. If they changed the
    /// tenant's access, the attempt was judged by grants that had already gone.
    pub(super) async fn settle(&self, admission: &Admission, held: Option<&Client>) -> Result<(), RecordError> {
        if admission.unsettled.is_empty() {
            return Ok(());
        }
        let (tenant, mut wait) = (&self.caller.identity.tenant, SequencerWait::default());
        let version = match held {
            None => Resolver::await_sequenced(self.database, tenant, &admission.unsettled, &mut wait).await?,
            Some(client) => loop {
                wait.pause().await?;
                if let Some(version) = Resolver::version_after(client, tenant, &admission.unsettled).await? {
                    break version;
                }
            },
        };
        if version == admission.access_version {
            admission.revocation.map_or(Ok(()), |revocation| Err(RecordError::Revoked(revocation)))
        } else {
            Err(RecordError::Stale)
        }
    }
}
