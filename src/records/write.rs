//! Creating, updating and deleting a record, with `write` on it before and after.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::body::{self, Values};
use super::error::RecordError;
use super::record::Record;
use super::request::{self, Records, Rights};
use super::select::Selection;
use super::statement::{object, refusal, statement};
use crate::access::Generation;
use crate::db::literal;
use crate::model::RecordId;
use crate::model::entry::Verb::{self, Created, Deleted, Updated};
use crate::model::entry::{Chain, Link};
use crate::model::grant::Capability;
use crate::model::interned::Interned;
use crate::model::path::Address;

pub struct Write<'a> {
    pub verb: Verb,
    pub body: &'a [u8],
    pub origin: Option<&'a str>,
    pub if_match: Option<&'a str>,
}

/// A write whose transaction is open, with the caller's rights in it.
struct Transaction<'a> {
    client: &'a Client,
    generation: &'a Generation,
    address: &'a Address<'a>,
    selection: &'a Selection<'a>,
    rights: Rights,
}

impl Records<'_> {
    /// The record afterwards, unless it is gone.
    pub async fn write(&self, path: &str, write: &Write<'_>) -> Result<Option<Record>, RecordError> {
        self.retry(|generation| async move { self.try_write(&generation, path, write).await }).await
    }

    async fn try_write(
        &self,
        generation: &Generation,
        path: &str,
        write: &Write<'_>,
    ) -> Result<Option<Record>, RecordError> {
        let identity = &self.caller.identity;
        let address = request::address(generation, path)?;
        check_method(&address, write.verb)?;
        let members = if write.verb == Deleted { None } else { Some(body::parse(write.body)?) };
        let selection = Selection::new(&generation.rules, identity, &address);
        let parent = if write.verb == Created { parent_address(generation, &address)? } else { None };
        let parent = parent.map(|parent| Selection::new(&generation.rules, identity, &parent));
        let lookup = match (write.verb, &parent) {
            (Created, Some(parent)) => parent.one(),
            (Created, None) => "select".into(),
            (Updated | Deleted, _) => selection.one() + " for update of t0",
        };

        let lease = self.database.lease().await?;
        let (found, rights) = self.begin_write(&lease, generation, &selection, write.origin, &lookup).await?;
        let transaction = Transaction { client: &lease, generation, address: &address, selection: &selection, rights };
        if let Some(parent) = &parent {
            transaction.check_parent(parent, &found)?;
        }
        let before =
            if write.verb == Created { None } else { Some(transaction.check_existing(&found, write.if_match)?) };
        let before = before.as_ref().map(|chain| &*chain[0]);
        let values = match members {
            Some(members) => body::values(&address, identity, members, before)?,
            None => Values::new(),
        };
        let id = transaction.execute(write.verb, &values).await?;
        let record = if write.verb == Deleted { None } else { Some(transaction.check_written(id, before).await?) };
        transaction.commit(&values).await?;
        lease.release();
        Ok(record)
    }

    /// Begins the transaction, runs `lookup` and loads the caller's rights, in one round trip.
    async fn begin_write(
        &self,
        client: &Client,
        generation: &Generation,
        selection: &Selection<'_>,
        origin: Option<&str>,
        lookup: &str,
    ) -> Result<(Vec<Row>, Rights), RecordError> {
        let begin = format!(
            "{}; select rowcast.act_as({}, {})",
            request::begin(selection, "read committed"),
            literal(&self.caller.identity.user),
            origin.map_or("null".into(), literal)
        );
        let (began, found, rights) = tokio::join!(
            biased;
            client.batch_execute(&begin),
            client.query_typed(lookup, &[]),
            self.load_rights(client, generation, selection)
        );
        began?;
        let found = request::or_not_found(found)?;
        let rights = rights?;
        self.confirm_rights(&rights, Some(client)).await?;
        Ok((found, rights))
    }
}

impl Transaction<'_> {
    fn may(&self, chain: &Chain, wanted: Capability) -> bool {
        self.rights.may(self.generation, chain, wanted)
    }

    /// A new record's parent must exist. It need not be readable if the record does not inherit from it, or
    /// under a token, whose grants may name the child alone.
    fn check_parent(&self, parent: &Selection<'_>, found: &[Row]) -> Result<(), RecordError> {
        let chain = parent.chain(found)?.ok_or(RecordError::NotFound)?;
        let must_be_readable = self.address.resource.inherits() && self.selection.identity.token.is_none();
        if must_be_readable && !self.may(&chain, Capability::Read) {
            return Err(RecordError::NotFound);
        }
        Ok(())
    }

    /// The record as it is before the write, if the caller may change it.
    fn check_existing(&self, found: &[Row], if_match: Option<&str>) -> Result<Chain, RecordError> {
        let chain = self.selection.chain(found)?.ok_or(RecordError::NotFound)?;
        if !self.may(&chain, Capability::Read) {
            return Err(RecordError::NotFound);
        }
        if !self.may(&chain, Capability::Write) {
            return Err(RecordError::Forbidden);
        }
        if if_match.is_some_and(|tags| !Record::new(self.generation, &chain).has_etag_in(tags)) {
            return Err(RecordError::Modified);
        }
        Ok(chain)
    }

    async fn execute(&self, verb: Verb, values: &Values<'_>) -> Result<RecordId, RecordError> {
        let sql = statement(self.address, verb, values);
        match self.client.query_typed_opt(&sql, &[(&object(values), Type::TEXT)]).await {
            Ok(Some(row)) => Ok(row.get("rowcast_id")),
            // The application's trigger cancelled it.
            Ok(None) => Err(RecordError::Forbidden),
            Err(error) => Err(refusal(self.client, self.address.resource, values, error.into()).await),
        }
    }

    /// The record as defaults and triggers left it, if it is still the caller's to write.
    async fn check_written(&self, id: RecordId, before: Option<&Link>) -> Result<Record, RecordError> {
        let written = self.selection.of_id(id);
        let found = self.client.query_typed(&written.one(), &[]).await?;
        let mut chain = written.links(found.first().ok_or(RecordError::Forbidden)?)?;
        // A new record has no grants yet, whatever an earlier holder of its id had; a changed key keeps its own.
        let Link { resource, id, row, .. } = &*chain[0];
        let grants = before.map(|before| before.grants.clone()).unwrap_or_default();
        chain[0] = Interned::new(Link { resource: resource.clone(), id: id.clone(), row: row.clone(), grants });
        if !written.is_placed(&chain) || !self.may(&chain, Capability::Write) {
            return Err(RecordError::Forbidden);
        }
        Ok(Record::new(self.generation, &chain))
    }

    /// A deferred constraint can still refuse the values here.
    async fn commit(self, values: &Values<'_>) -> Result<(), RecordError> {
        match self.client.batch_execute("commit").await {
            Ok(()) => Ok(()),
            Err(error) => Err(refusal(self.client, self.address.resource, values, error.into()).await),
        }
    }
}

fn check_method(address: &Address<'_>, verb: Verb) -> Result<(), RecordError> {
    let is_collection = address.id.is_none();
    if is_collection != (verb == Created) {
        return Err(RecordError::WrongMethod);
    }
    if !address.resource.writable {
        return Err(RecordError::NotWritable);
    }
    Ok(())
}

fn parent_address<'e>(generation: &'e Generation, address: &Address<'e>) -> Result<Option<Address<'e>>, RecordError> {
    let Some((resource, (id, parents))) =
        generation.rules.catalog.lineage(&address.resource.name).nth(1).zip(address.parents.split_first())
    else {
        return Ok(None);
    };
    let id = id
        .clone()
        .ok_or_else(|| RecordError::Body("a new record needs its parent's id in the path, not `-`".into()))?;
    Ok(Some(Address { resource, parents: parents.to_vec(), id: Some(id) }))
}
