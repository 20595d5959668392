//! Listing, adding, revoking and resuming grants.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{ManageError, Result};
use super::manager::{Manager, Named, PageRange};
use crate::access::Rules;
use crate::model::grant::{self, Capability, Effect};
use crate::model::{GrantId, Subject};

const GRANTS: &str = "select *, is_suspended as suspended, coalesce(resource || coalesce('/' || record, ''), '*') as target from rowcast.live_grants where tenant = $1";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub id: String,
    pub subject: String,
    pub target: String,
    pub effect: Effect,
    pub capability: Capability,
    pub filter: Option<String>,
    /// It allows nothing until `rowcast grant resume`, because its record or its user may have been replaced unseen.
    pub suspended: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    /// `*`, a resource, or `RESOURCE/ID`.
    pub target: String,
    #[serde(default)]
    pub effect: Effect,
    #[serde(default)]
    pub capability: Capability,
    pub filter: Option<String>,
}

impl Manager<'_> {
    pub async fn grants(&self, subject: Option<&Subject>, range: PageRange<'_>) -> Result<Vec<Grant>> {
        let sql = format!("{GRANTS} and ($2 is null or subject = $2)");
        self.page(&sql, subject.map(Subject::as_str), range).await
    }

    pub async fn grant(&self, id: &GrantId) -> Result<Grant> {
        self.one("grant", &format!("{GRANTS} and id = $2"), &[Some(id)]).await
    }

    /// Unlike SQL, this can compile the filter, and so refuses one that is broken.
    pub async fn add_grant(&self, rules: &Rules, subject: &Subject, permission: &Permission) -> Result<Grant> {
        let Permission { target, effect, capability, filter } = permission;
        let resource = target.split('/').next().filter(|name| *name != "*").map(Into::into);
        let draft = grant::Grant {
            id: GrantId::default(),
            subject: subject.clone(),
            resource,
            record: None,
            effect: *effect,
            capability: *capability,
            filter: filter.as_deref().map(Into::into),
        };
        if let Some(fault) = rules.filter_fault(&draft) {
            return Err(ManageError::Misuse(fault.to_string()));
        }
        let sql = format!("select rowcast.{}($1, $2, $3, $4, $5) as id", effect.as_str());
        let created: Named = self
            .one("grant", &sql, &[Some(subject), Some(target), Some(capability.as_str()), filter.as_deref()])
            .await?;
        self.grant(&created.id.into()).await
    }

    /// An empty tenant, which no real one can be, stands for any.
    pub async fn revoke_grant(&self, id: &GrantId) -> Result<()> {
        self.remove(
            "grant",
            "select rowcast.revoke(id) from rowcast.grants where id = $2 and $1 in (tenant, '')",
            &[Some(id)],
        )
        .await
    }

    /// Lifts the suspension of these grants, or of all, and returns them. An empty tenant stands for any.
    pub async fn resume_grants(&self, ids: &[GrantId], resource: Option<&str>) -> Result<Vec<Named>> {
        let sql = "select id from (
                       select id from rowcast.live_grants
                       where is_suspended and $1 in (tenant, '') and ($2 is null or resource = $2) and ($3 is null or $3::jsonb ? id)
                       order by id offset 0) suspended
                   where rowcast.resume(id)";
        let ids = if ids.is_empty() { None } else { Some(serde_json::json!(ids).to_string()) };
        self.select(sql, &[resource, ids.as_deref()]).await
    }
}
