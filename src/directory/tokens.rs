//! The personal access tokens of users who leave the directory. Whoever is given that id next must not revive them.

use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use super::changes::Scope;
use super::listing::access_writes;
use crate::access::AccessWrite;
use crate::db::DbError;
use crate::model::order::Xid;
use crate::model::{TenantId, UserId};

/// The tokens that had been made by some moment of a batch.
pub struct Tokens<'a> {
    pub client: &'a Client,
    /// The snapshot that ends the batch.
    pub until: &'a str,
    /// The batch's transactions that come after the moment.
    pub later: &'a [Xid],
}

/// A user from `put_user` is none of the directory's business.
const IS_LISTED_OR_GONE: &str =
    "not exists (select from rowcast.users u where (u.tenant, u.id) = (t.tenant, t.user_id) and not u.is_listed)";

impl Tokens<'_> {
    /// For users who are known to have gone, each from a tenant or from any.
    pub async fn revoke(&self, users: &[(Scope, UserId)]) -> Result<Vec<AccessWrite>, DbError> {
        if users.is_empty() {
            return Ok(Vec::new());
        }
        let (tenants, ids): (Vec<&Scope>, Vec<&UserId>) = users.iter().map(|(scope, user)| (scope, user)).unzip();
        let selection = format!(
            "join unnest($3, $4) gone (tenant, id) on t.user_id = gone.id and t.tenant = coalesce(gone.tenant, t.tenant)
             where {IS_LISTED_OR_GONE}"
        );
        self.change("revoke_tokens", &selection, &[&tenants, &ids]).await
    }

    /// For when the table of users was emptied or replaced, so that any id may be another person's.
    pub async fn suspend_all(&self) -> Result<Vec<AccessWrite>, DbError> {
        self.change("suspend_tokens", &format!("where {IS_LISTED_OR_GONE}"), &[]).await
    }

    /// For users who are not listed, where no write explains it: a changed query may have hidden them by mistake.
    pub async fn suspend_unlisted(
        &self,
        tenants: Option<&[TenantId]>,
        failing: &[&TenantId],
    ) -> Result<Vec<AccessWrite>, DbError> {
        let selection = "where ($3 is null or tenant = any ($3)) and tenant <> all ($4)
                         and not exists (select from rowcast.users u where (u.tenant, u.id) = (t.tenant, t.user_id))";
        self.change("suspend_tokens", selection, &[&tenants, &failing]).await
    }

    /// `selection` follows the tokens `t` in a `from`, and its parameters are text arrays from `$3` on.
    async fn change(
        &self,
        function: &str,
        selection: &str,
        arrays: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<AccessWrite>, DbError> {
        let sql = format!(
            "select * from rowcast.{function}(array(select t.id from rowcast.tokens_made_by($1::pg_snapshot, $2) t {selection}))"
        );
        let later: Vec<String> = self.later.iter().map(Xid::to_string).collect();
        let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            vec![(&self.until, Type::TEXT), (&later, Type::TEXT_ARRAY)];
        parameters.extend(arrays.iter().map(|array| (*array, Type::TEXT_ARRAY)));
        access_writes(&self.client.query_typed(&sql, &parameters).await?)
    }
}
