//! Creating, updating and deleting a record, with `write` on it before and after.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use tokio_postgres::types::Type;

use super::error::RecordError;
use super::request::{self, Record, Records};
use super::select::Selection;
use super::statement::{object, refusal, statement};
use crate::access::Generation;
use crate::db::literal;
use crate::model::catalog::{Column, Tenancy};
use crate::model::entry::Verb::{self, Created, Deleted, Updated};
use crate::model::entry::{Chain, Link};
use crate::model::grant::Capability;
use crate::model::interned::Interned;
use crate::model::path::Address;
use crate::model::row::plain_text;
use crate::model::spelling::nearest;
use crate::model::{RecordId, Text};

pub struct Write<'a> {
    pub verb: Verb,
    pub body: &'a [u8],
    pub origin: Option<&'a str>,
    pub if_match: Option<&'a str>,
}

/// Columns and their JSON values.
type Values<'r> = Vec<(&'r Column, String)>;

fn invalid(field: &str, problem: impl Into<String>) -> RecordError {
    RecordError::Invalid(vec![field.into()], problem.into())
}

impl Records<'_> {
    /// The record afterwards, unless it is gone.
    pub async fn write(&self, path: &str, write: &Write<'_>) -> Result<Option<Record>, RecordError> {
        let mut attempts = self.attempts();
        loop {
            let outcome = self.try_write(&attempts.generation()?, path, write).await;
            if let Some(outcome) = attempts.judge(outcome).await {
                return outcome;
            }
        }
    }

    async fn try_write(
        &self,
        generation: &Generation,
        path: &str,
        write: &Write<'_>,
    ) -> Result<Option<Record>, RecordError> {
        let address = request::address(generation, path)?;
        let (resource, identity) = (address.resource, &self.caller.identity);
        if address.id.is_none() != (write.verb == Created) {
            return Err(RecordError::WrongMethod);
        } else if !resource.writable {
            return Err(RecordError::NotWritable);
        }
        let members = if write.verb == Deleted { IndexMap::new() } else { read_body(write.body)? };
        let selection = Selection::new(&generation.rules, identity, &address);
        let origin = write.origin.map_or("null".into(), literal);
        let begin = format!(
            "{}; select rowcast.act_as({}, {origin})",
            request::begin(&selection, "read committed"),
            literal(&identity.user)
        );
        // What must be readable first: the record, or a new record's parent.
        let anchor = match write.verb {
            Created => {
                parent_address(generation, &address)?.map(|parent| Selection::new(&generation.rules, identity, &parent))
            }
            Updated | Deleted => Some(Selection::new(&generation.rules, identity, &address)),
        };
        let lookup = anchor.as_ref().map_or("select".into(), |anchor| {
            anchor.one() + if write.verb == Created { "" } else { " for update of t0" }
        });
        let lease = self.database.lease().await?;
        let (began, found, admission) = tokio::join!(biased; lease.batch_execute(&begin), lease.query_typed(&lookup, &[]), self.admit(&lease, generation, &selection));
        let (_, found, admission) = (began?, request::or_nothing(found)?, admission?);
        self.settle(&admission, Some(&lease)).await?;
        let is_findable = |chain: &Chain| {
            admission.may(generation, chain, Capability::Read)
                || (write.verb == Created && (!resource.inherits() || identity.token.is_some()))
        };
        let anchor =
            anchor.map(|anchor| anchor.chain(&found)?.filter(is_findable).ok_or(RecordError::NotFound)).transpose()?;
        let before = anchor.filter(|_| write.verb != Created);
        if let Some(before) = &before {
            if !admission.may(generation, before, Capability::Write) {
                return Err(RecordError::Forbidden);
            }
            if write.if_match.is_some_and(|tags| !Record::new(generation, before).has_etag_in(tags)) {
                return Err(RecordError::Modified);
            }
        }

        let values = if write.verb == Deleted {
            Vec::new()
        } else {
            self.values(&address, members, before.as_ref().map(|chain| &*chain[0]))?
        };
        let id = match lease
            .query_typed_opt(&statement(&address, write.verb, &values), &[(&object(&values), Type::TEXT)])
            .await
        {
            // The application's trigger cancelled it.
            Ok(found) => found.ok_or(RecordError::Forbidden)?.get::<_, RecordId>(0),
            Err(error) => return Err(refusal(&lease, resource, &values, error.into()).await),
        };
        let mut record = None;
        if write.verb != Deleted {
            let written = selection.of_id(id);
            let found = lease.query_typed(&written.one(), &[]).await?;
            let mut chain =
                found.first().map(|found| written.links(found)).transpose()?.ok_or(RecordError::Forbidden)?;
            // A new record has no grants yet, whatever an earlier holder of its id had; a changed key keeps its own.
            let Link { resource, id, row, .. } = &*chain[0];
            let grants = before.as_ref().map(|before| before[0].grants.clone()).unwrap_or_default();
            chain[0] = Interned::new(Link { resource: resource.clone(), id: id.clone(), row: row.clone(), grants });
            if !written.is_placed(&chain) || !admission.may(generation, &chain, Capability::Write) {
                return Err(RecordError::Forbidden);
            }
            record = Some(Record::new(generation, &chain));
        }
        match lease.batch_execute("commit").await {
            Ok(()) => lease.release(),
            // A deferred constraint.
            Err(error) => return Err(refusal(&lease, resource, &values, error.into()).await),
        }
        Ok(record)
    }

    /// The body's fields, checked, with those that the token and the path decide.
    fn values<'r>(
        &self,
        address: &Address<'r>,
        members: IndexMap<Text, &RawValue>,
        before: Option<&Link>,
    ) -> Result<Values<'r>, RecordError> {
        let (resource, identity) = (address.resource, &self.caller.identity);
        let mut fixed: Vec<(&Text, &str)> =
            resource.owner.iter().map(|field| (field, identity.user.as_str())).collect();
        match (&resource.tenancy, address.parents.first()) {
            (Tenancy::Field(field), _) => fixed.push((field, &identity.tenant)),
            (Tenancy::Parent(parent), Some(Some(id))) if before.is_none() => fixed.push((&parent.field, id)),
            _ => {}
        }
        let mut values = Values::new();
        for (name, raw) in members {
            let json = raw.get();
            let is_id = name == "id" && resource.key.len() == 1;
            let named = resource.column(&name).filter(|column| column.exposed);
            // A client may send back the whole record that it was given.
            let Some(column) = named
                .or(resource.key_columns().next().filter(|column| is_id && (column.exposed || column.field == "id")))
            else {
                if name == "path"
                    || (name == "id"
                        && before.is_some_and(|before| plain_text(json).is_some_and(|id| before.id == *id)))
                {
                    continue;
                }
                let exposed = resource.columns.iter().filter(|column| column.exposed).map(|column| &column.field);
                return Err(invalid(&name, format!("is not a field of {}{}", resource.name, nearest(&name, exposed))));
            };
            let fixed_value = fixed.iter().find(|(field, _)| **field == column.field).map(|(_, value)| (*value).into());
            let current = before.map_or(fixed_value.clone(), |before| before.row.text(&column.field));
            let is_identity = fixed_value.is_some() || column.generated || resource.key.contains(&column.field);
            if is_identity && (before.is_some() || fixed_value.is_some()) && plain_text(json) == current {
                continue;
            } else if fixed_value.is_some() {
                return Err(invalid(&name, "is set from the token or the path, and cannot be changed"));
            } else if column.generated {
                return Err(invalid(&name, "is generated by the database"));
            } else if values.iter().any(|(other, _)| other.field == column.field) {
                return Err(invalid(&name, "is given twice"));
            }
            values.push((column, json.into()));
        }
        for (field, value) in fixed.into_iter().filter(|_| before.is_none()) {
            let column = resource.column(field).filter(|column| column.admits(value)).ok_or(RecordError::Forbidden)?;
            if !column.generated && values.iter().all(|(other, _)| other.field != column.field) {
                values.push((column, serde_json::Value::from(value).to_string()));
            }
        }
        Ok(values)
    }
}

fn read_body(body: &[u8]) -> Result<IndexMap<Text, &RawValue>, RecordError> {
    serde_json::from_slice(body).map_err(|error| RecordError::Body(format!("the body is not a JSON object: {error}")))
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
