//! The sequencer's questions to Rowcast's own tables, each asked once for many keys.

use tokio_postgres::{Client, Row, RowStream, Statement};

use super::outbox;
use crate::db::DbError;
use crate::model::grant::{Capability, Effect, Grant};
use crate::model::order::Xid;
use crate::model::{Map, ResourceName, Set, TenantId, Text, UserId};

const GRANT_COLUMNS: &str =
    "tenant, id, subject, resource, record, effect = 'deny' as denies, capability = 'write' as writes,
    filter, record_existed, is_suspended, made_id, made_xid::text::int8, revoked_xid::text::int8";

/// For a tenant and a word: the resources of the grants whose filters hold that word. `None` is `*`.
pub type Mentions = Map<(TenantId, Text), Vec<Option<ResourceName>>>;

pub struct Lookups {
    record_grants: Statement,
    subject_grants: Statement,
    names: Statement,
    mentions: Statement,
    outbox_rows: Statement,
}

/// A row of `rowcast.grant_history`.
pub struct StoredGrant {
    pub tenant: TenantId,
    pub grant: Grant,
    pub record_existed: bool,
    pub is_suspended: bool,
    pub made_id: i64,
    /// `None` for one that is older than every unsequenced transaction, or that the directory lists.
    pub made_xid: Option<Xid>,
    pub revoked_xid: Option<Xid>,
}

impl StoredGrant {
    fn read(row: &Row) -> Self {
        let xid = |name: &str| row.get::<_, Option<i64>>(name).map(|xid| xid as Xid);
        Self {
            tenant: row.get("tenant"),
            grant: Grant {
                id: row.get("id"),
                subject: row.get("subject"),
                resource: row.get("resource"),
                record: row.get("record"),
                effect: if row.get("denies") { Effect::Deny } else { Effect::Allow },
                capability: if row.get("writes") { Capability::Write } else { Capability::Read },
                filter: row.get::<_, Option<&str>>("filter").map(Text::from),
            },
            record_existed: row.get("record_existed"),
            is_suspended: row.get("is_suspended"),
            made_id: row.get("made_id"),
            made_xid: xid("made_xid"),
            revoked_xid: xid("revoked_xid"),
        }
    }
}

async fn by_pairs<'a>(
    client: &Client,
    statement: &Statement,
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<Row>, DbError> {
    let (left, right): (Vec<&str>, Vec<&str>) = pairs.unzip();
    if left.is_empty() { Ok(Vec::new()) } else { Ok(client.query(statement, &[&left, &right]).await?) }
}

impl Lookups {
    pub async fn prepare(client: &Client) -> Result<Self, DbError> {
        // `offset 0` keeps each lookup on its index, whatever the statistics say.
        let for_each_pair = async |select: String| {
            let sql = format!(
                "select found.* from unnest($1::text[], $2::text[]) as wanted (a, b), lateral ({select} offset 0) found"
            );
            client.prepare(&sql).await
        };
        let outbox_rows = format!(
            "select {} from unnest($1::int8[], $2::int8[]) as wanted (a, b),
             lateral (select * from rowcast.outbox where xid = a::text::xid8 and id = b offset 0) o",
            outbox::COLUMNS
        );
        let (record_grants, subject_grants, names, mentions, outbox_rows) = tokio::try_join!(
            for_each_pair(format!("select {GRANT_COLUMNS} from rowcast.grants_on(a, b)")),
            for_each_pair(format!("select {GRANT_COLUMNS} from rowcast.grant_history where tenant = a and subject = b and record is null")),
            for_each_pair("select tenant, id, display_name from rowcast.users where tenant = a and id = b and display_name is not null".into()),
            for_each_pair(
                "select distinct tenant, b as word, resource from (
                     select tenant, resource, filter from rowcast.grants
                     union all select tenant, resource, filter from rowcast.revoked_grants) g
                 where tenant = a and filter is not null and strpos(filter, b) > 0"
                    .into()
            ),
            client.prepare(&outbox_rows),
        )?;
        Ok(Self { record_grants, subject_grants, names, mentions, outbox_rows })
    }

    /// By resource and record.
    pub async fn record_grants<'a>(
        &self,
        client: &Client,
        records: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<StoredGrant>, DbError> {
        Ok(by_pairs(client, &self.record_grants, records).await?.iter().map(StoredGrant::read).collect())
    }

    /// Grants on whole resources, by tenant and subject.
    pub async fn subject_grants<'a>(
        &self,
        client: &Client,
        subjects: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<StoredGrant>, DbError> {
        Ok(by_pairs(client, &self.subject_grants, subjects).await?.iter().map(StoredGrant::read).collect())
    }

    pub async fn display_names(
        &self,
        client: &Client,
        users: &Set<(TenantId, UserId)>,
    ) -> Result<Map<(TenantId, UserId), Text>, DbError> {
        let rows = by_pairs(client, &self.names, users.iter().map(|(tenant, user)| (&**tenant, &**user))).await?;
        Ok(rows
            .iter()
            .map(|row| ((row.get("tenant"), row.get("id")), row.get::<_, &str>("display_name").into()))
            .collect())
    }

    /// `others` are the grants that the tables do not show, each with its tenant unless it holds in all.
    pub async fn mentions(
        &self,
        client: &Client,
        words: &Set<(TenantId, Text)>,
        others: &[(Option<&TenantId>, &Grant)],
    ) -> Result<Mentions, DbError> {
        let mut mentions = Mentions::default();
        for row in by_pairs(client, &self.mentions, words.iter().map(|(tenant, word)| (&**tenant, &**word))).await? {
            mentions
                .entry((row.get("tenant"), row.get::<_, &str>("word").into()))
                .or_default()
                .push(row.get("resource"));
        }
        for (tenant, word) in words {
            for (of_tenant, grant) in others {
                let holds_word = grant.filter.as_ref().is_some_and(|filter| filter.contains(word.as_str()));
                if holds_word && of_tenant.is_none_or(|of_tenant| of_tenant == tenant) {
                    mentions.entry((tenant.clone(), word.clone())).or_default().push(grant.resource.clone());
                }
            }
        }
        Ok(mentions)
    }

    /// By transaction and outbox id.
    pub async fn outbox_rows(
        &self,
        client: &Client,
        rows: impl Iterator<Item = (Xid, i64)>,
    ) -> Result<RowStream, DbError> {
        let (xids, ids): (Vec<i64>, Vec<i64>) = rows.map(|(xid, id)| (xid as i64, id)).unzip();
        Ok(client.query_raw(&self.outbox_rows, [xids, ids]).await?)
    }
}
