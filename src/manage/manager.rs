//! Running a tenant's management queries, and reading their rows as JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};
use utoipa::ToSchema;

use super::error::{ManageError, Result};
use crate::db::DbError;
use crate::model::TenantId;

/// A group, or one of its members.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Named {
    pub id: String,
}

/// Which part of a list: the items after an id.
#[derive(Clone, Copy)]
pub struct PageRange<'a> {
    pub after: &'a str,
    pub size: usize,
}

impl PageRange<'_> {
    pub const ALL: Self = Self { after: "", size: i32::MAX as usize };
}

pub struct Manager<'a> {
    pub client: &'a Client,
    pub tenant: TenantId,
}

impl Manager<'_> {
    /// `$1` is the tenant, and the arguments follow.
    pub(super) async fn select<T: DeserializeOwned>(&self, sql: &str, arguments: &[Option<&str>]) -> Result<Vec<T>> {
        let texts: Vec<Option<&str>> =
            std::iter::once(Some(self.tenant.as_str())).chain(arguments.iter().copied()).collect();
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        let rows = self
            .client
            .query_typed(&format!("select to_json(found)::text as item from ({sql}) found"), &parameters)
            .await
            .map_err(DbError::from)?;
        Ok(rows
            .iter()
            .map(|row| serde_json::from_str(row.get("item")))
            .collect::<serde_json::Result<_>>()
            .map_err(DbError::from)?)
    }

    pub(super) async fn one<T: DeserializeOwned>(
        &self,
        what: &str,
        sql: &str,
        arguments: &[Option<&str>],
    ) -> Result<T> {
        self.select(sql, arguments).await?.pop().ok_or_else(|| ManageError::Missing(format!("there is no such {what}")))
    }

    pub(super) async fn page<T: DeserializeOwned>(
        &self,
        sql: &str,
        argument: Option<&str>,
        range: PageRange<'_>,
    ) -> Result<Vec<T>> {
        self.select(
            &format!("select * from ({sql}) listed where id > $3 order by id limit {}", range.size),
            &[argument, Some(range.after)],
        )
        .await
    }

    /// For a call that returns whether it found anything.
    pub(super) async fn remove(&self, what: &str, call: &str, arguments: &[Option<&str>]) -> Result<()> {
        self.one::<serde::de::IgnoredAny>(
            what,
            &format!("select from ({call} offset 0) call (found) where found"),
            arguments,
        )
        .await
        .map(drop)
    }

    pub(super) async fn call(&self, call: &str, arguments: &[Option<&str>]) -> Result<()> {
        self.select::<serde::de::IgnoredAny>(&format!("select from {call}"), arguments).await.map(drop)
    }
}
