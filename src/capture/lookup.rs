//! The sequencer's questions to the database, each asked once for many records.

use std::sync::Arc;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::fold::{Image, Net, ResourceIndex, Version};
use super::history::{Key, Loaded};
use super::notices::Mentions;
use super::order::Order;
use super::sources::Sources;
use super::survey;
use crate::db::DbError;
use crate::model::catalog::{Column, Resource};
use crate::model::grant::{Capability, Effect, Grant};
use crate::model::row::Row;
use crate::model::{GrantId, Map, RecordId, Set, Subject, Text, path};

const GRANT_COLUMNS: &str =
    "g.tenant, g.id, g.subject, g.resource, g.record, g.effect = 'deny', g.capability = 'write', g.filter";

pub struct Lookup {
    record_grants: Statement,
    subject_grants: Statement,
    names: Statement,
    mentions: Statement,
    images: Statement,
}

type Pair = (Text, Text);

async fn by_pairs<'a>(
    client: &Client,
    statement: &Statement,
    pairs: impl Iterator<Item = (&'a (impl AsRef<str> + 'a), &'a (impl AsRef<str> + 'a))>,
) -> Result<Vec<tokio_postgres::Row>, DbError> {
    let (left, right): (Vec<&str>, Vec<&str>) = pairs.map(|(left, right)| (left.as_ref(), right.as_ref())).unzip();
    if left.is_empty() { Ok(Vec::new()) } else { Ok(client.query(statement, &[&left, &right]).await?) }
}

fn text(row: &tokio_postgres::Row, column: usize) -> Text {
    row.get::<_, &str>(column).into()
}

fn optional(row: &tokio_postgres::Row, column: usize) -> Option<Text> {
    row.get::<_, Option<&str>>(column).map(Text::from)
}

fn tenant_and_grant(row: &tokio_postgres::Row) -> (Text, Grant) {
    let effect = if row.get(5) { Effect::Deny } else { Effect::Allow };
    let capability = if row.get(6) { Capability::Write } else { Capability::Read };
    (
        text(row, 0),
        Grant {
            id: row.get(1),
            subject: row.get(2),
            resource: row.get(3),
            record: row.get(4),
            effect,
            capability,
            filter: optional(row, 7),
        },
    )
}

impl Lookup {
    pub async fn new(client: &Client) -> Result<Self, DbError> {
        // `offset 0` keeps each lookup on its index, whatever the statistics say.
        let each = |select: &str| {
            format!(
                "select found.* from unnest($1::text[], $2::text[]) as wanted (a, b), lateral ({select} offset 0) found"
            )
        };
        let prepare = async |sql: String| client.prepare(&sql).await;
        let (record_grants, subject_grants, names, mentions, images) = tokio::try_join!(
            prepare(each(&format!(
                "select {GRANT_COLUMNS} from rowcast.live_grants g where resource = a and record = b"
            ))),
            prepare(each(&format!(
                "select {GRANT_COLUMNS} from rowcast.grants g where tenant = a and subject = b and record is null"
            ))),
            prepare(each(
                "select a, b, display_name from rowcast.users where tenant = a and id = b and display_name is not null"
            )),
            prepare(each(
                "select distinct a, b, resource from rowcast.grants where tenant = a and filter is not null and strpos(filter, b) > 0"
            )),
            prepare(format!(
                "select {} from unnest($1::int8[], $2::int8[]) as wanted (a, b),
                 lateral (select * from rowcast.outbox where xid = a::text::xid8 and id = b offset 0) o",
                survey::COLUMNS
            )),
        )?;
        Ok(Self { record_grants, subject_grants, names, mentions, images })
    }

    pub async fn record_grants(
        &self,
        client: &Client,
        sources: &Sources,
        keys: &Set<Key>,
    ) -> Result<Vec<(Text, Grant)>, DbError> {
        let pairs = keys.iter().map(|(index, id)| (&sources[*index].resource.name, id));
        Ok(by_pairs(client, &self.record_grants, pairs).await?.iter().map(tenant_and_grant).collect())
    }

    /// By tenant and subject.
    pub async fn subject_grants(
        &self,
        client: &Client,
        subjects: &Set<(Text, Subject)>,
    ) -> Result<Vec<(Text, Grant)>, DbError> {
        Ok(by_pairs(client, &self.subject_grants, subjects.iter().map(|(a, b)| (a, b)))
            .await?
            .iter()
            .map(tenant_and_grant)
            .collect())
    }

    /// By tenant and user.
    pub async fn names(&self, client: &Client, users: &Set<Pair>) -> Result<Map<Pair, Text>, DbError> {
        let rows = by_pairs(client, &self.names, users.iter().map(|(a, b)| (a, b))).await?;
        Ok(rows.iter().map(|row| ((text(row, 0), text(row, 1)), text(row, 2))).collect())
    }

    /// By tenant and word. `others` are the grants that the table does not show: the file's (no
    /// tenant) and those of the batch.
    pub async fn mentions(
        &self,
        client: &Client,
        words: &Set<Pair>,
        others: &[(Option<&Text>, &Grant)],
    ) -> Result<Mentions, DbError> {
        let mut mentions = Mentions::default();
        for row in by_pairs(client, &self.mentions, words.iter().map(|(a, b)| (a, b))).await? {
            mentions.entry((text(&row, 0), text(&row, 1))).or_default().push(row.get(2));
        }
        for pair @ (tenant, word) in words {
            let is_mention = |(of, grant): &&(Option<&Text>, &Grant)| {
                of.is_none_or(|of| of == tenant)
                    && grant.filter.as_ref().is_some_and(|filter| filter.contains(word.as_str()))
            };
            for (_, grant) in others.iter().filter(is_mention) {
                mentions.entry(pair.clone()).or_default().push(grant.resource.clone());
            }
        }
        Ok(mentions)
    }

    /// Reads spilled images back from the outbox.
    pub async fn load(
        &self,
        client: &Client,
        sources: &Sources,
        order: &Order,
        nets: Vec<Net>,
    ) -> Result<Vec<Loaded>, DbError> {
        let spilled = nets.iter().flat_map(|net| {
            net.old.iter().chain(&net.new).map(|version| (order.xids[net.place as usize] as i64, version))
        });
        let mut wanted: Vec<(i64, i64)> =
            spilled
                .filter_map(|(xid, version)| {
                    if let Version::Spilled { outbox_id, .. } = version { Some((xid, *outbox_id)) } else { None }
                })
                .collect();
        wanted.dedup();
        let (xids, ids): (Vec<i64>, Vec<i64>) = wanted.into_iter().unzip();
        let rows = if ids.is_empty() { Vec::new() } else { client.query(&self.images, &[&xids, &ids]).await? };
        let rows: Map<i64, tokio_postgres::Row> = rows.into_iter().map(|row| (row.get(1), row)).collect();
        let image = |resource: ResourceIndex, version: Version, is_new: bool| -> Result<Image, DbError> {
            match version {
                Version::Held(image) => Ok(*image),
                Version::Spilled { outbox_id, .. } => rows
                    .get(&outbox_id)
                    .and_then(|row| survey::read_image(&sources[resource].resource, row, is_new))
                    .ok_or_else(|| DbError::Unreadable("an outbox row vanished from its snapshot".into())),
            }
        };
        let loaded = nets.into_iter().map(|Net { place, resource, old, new }| {
            Ok(Loaded {
                place,
                resource,
                old: old.map(|old| image(resource, old, false)).transpose()?,
                new: new.map(|new| image(resource, new, true)).transpose()?,
            })
        });
        loaded.collect()
    }
}

/// The child's referring column, the parent, and the parent's key.
fn relation(sources: &Sources, child: ResourceIndex) -> Option<(&Column, ResourceIndex, &Column)> {
    let (resource, parent) = (&sources[child].resource, sources[child].parent?);
    Some((resource.column(resource.placement()?)?, parent, sources[parent].resource.key_columns().next()?))
}

async fn by_ids(
    client: &Client,
    sql: &str,
    column: &Column,
    ids: impl Iterator<Item = impl AsRef<str>>,
) -> Result<Vec<tokio_postgres::Row>, DbError> {
    let ids: Vec<String> = ids.filter(|id| column.admits(id.as_ref())).map(|id| id.as_ref().to_owned()).collect();
    Ok(client.query_typed(sql, &[(&ids, Type::TEXT_ARRAY)]).await?)
}

pub async fn parents(
    client: &Client,
    sources: &Sources,
    child: ResourceIndex,
    ids: &[RecordId],
) -> Result<Vec<(Key, Arc<Row>)>, DbError> {
    let Some((referring, index, key)) = relation(sources, child) else { return Ok(Vec::new()) };
    let parent = &sources[index].resource;
    let sql =
        format!("select to_json(t.*)::text from {} t where {}", parent.table, key.is_any_of("t", "$1", referring));
    let found = by_ids(client, &sql, key, ids.iter()).await?;
    let rows = found.iter().map(|found| Row::from_image(parent, found.get(0))).collect::<Result<Vec<_>, _>>()?;
    Ok(rows.into_iter().filter_map(|row| Some(((index, row.id(parent)?), Arc::new(row)))).collect())
}

/// How many rows of `child` name each of these parents.
pub async fn count_children(
    client: &Client,
    sources: &Sources,
    child: ResourceIndex,
    ids: &[RecordId],
) -> Result<Vec<(Key, i64)>, DbError> {
    let Some((referring, parent, key)) = relation(sources, child) else { return Ok(Vec::new()) };
    let (table, column) = (&sources[child].resource.table, referring.quoted());
    let sql = format!(
        "select to_json(t.{column}) #>> '{{}}', count(*) from {table} t where {} group by t.{column}",
        referring.is_any_of("t", "$1", key)
    );
    Ok(by_ids(client, &sql, referring, ids.iter())
        .await?
        .iter()
        .map(|row| ((parent, row.get(0)), row.get(1)))
        .collect())
}

/// Which of these ids have a row.
pub async fn existing(client: &Client, resource: &Resource, ids: &[&RecordId]) -> Result<Set<RecordId>, DbError> {
    let Some(first) = resource.key_columns().next() else { return Ok(Set::default()) };
    let sql = format!(
        "select {} from {} t where {}",
        resource.id_sql("t"),
        resource.table,
        first.is_any_of("t", "$1", first)
    );
    let leading = ids.iter().filter_map(|id| path::split_key(resource, id).into_iter().next());
    Ok(by_ids(client, &sql, first, leading).await?.iter().map(|row| row.get(0)).collect())
}

/// The ids of the grants on this resource whose record has no row.
pub async fn stranded_grants(client: &Client, resource: &Resource) -> Result<Vec<GrantId>, DbError> {
    let sql = format!(
        "select id from rowcast.live_grants g where resource = $1 and record is not null and id not like 'listed-%'
             and not exists (select from {} t where {} = g.record)",
        resource.table,
        resource.id_sql("t")
    );
    Ok(client.query_typed(&sql, &[(&resource.name.as_str(), Type::TEXT)]).await?.iter().map(|row| row.get(0)).collect())
}
