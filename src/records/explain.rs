//! Why a caller may or may not read a record.

use serde::Serialize;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::error::RecordError;
use super::request::{self, READ_ONLY};
use super::select::Selection;
use crate::access::{self, Credential, Decision, Identity, Principal, Resolver, Revocation, Rules};
use crate::db::{Database, DbError};
use crate::model::catalog::{Catalog, Health};
use crate::model::entry::{Chain, Link};
use crate::model::grant::{Capability, Grant};
use crate::model::path::Address;
use crate::model::{ResourceName, TenantId};

#[derive(Serialize, utoipa::ToSchema)]
pub struct Explanation {
    pub allowed: bool,
    /// A stable word for the step that decided.
    pub rule: &'static str,
    pub reason: String,
    /// The id of the grant that decided, if one did.
    pub grant: Option<String>,
    /// Filtered grants that reach the caller, and what each made of the record.
    pub notes: Vec<String>,
}

impl Explanation {
    fn denied(rule: &'static str, reason: impl Into<String>) -> Self {
        Self { allowed: false, rule, reason: reason.into(), grant: None, notes: Vec::new() }
    }

    /// What an ordinary user may learn: neither whether an unreadable record exists, nor what
    /// filters, which may read hidden columns, made of it.
    pub fn for_its_subject(self) -> Self {
        match self.rule {
            "allow" => Self { reason: "a grant allows it".into(), notes: Vec::new(), ..self },
            "not_found" | "deny" | "no_grant" | "suspended" | "token_has_no_grant" => {
                Self::denied("not_visible", "there is no such record, or this token may not; a superuser can ask which")
            }
            _ => Self { notes: Vec::new(), ..self },
        }
    }

    fn not_a_path(catalog: &Catalog) -> Self {
        let pattern = |name: &ResourceName| {
            let mut segments: Vec<_> =
                catalog.lineage(name).map(|resource| format!("{}/ID", resource.plural)).collect();
            segments.reverse();
            segments.join("/")
        };
        let patterns: Vec<_> = catalog.resources.keys().map(pattern).collect();
        Self::denied("not_a_path", format!("that is not a record's path; paths look like {}", patterns.join(", ")))
    }

    fn not_found(tenant: &TenantId) -> Self {
        Self::denied("not_found", format!("tenant {tenant} has no record at that path"))
    }
}

pub async fn explain(
    database: &Database,
    rules: &Rules,
    identity: &Identity,
    credential: Credential,
    path: &str,
    wanted: Capability,
) -> Result<Explanation, RecordError> {
    let Some(address) =
        Address::parse(&rules.catalog, path.trim_start_matches('/')).filter(|address| address.id.is_some())
    else {
        return Ok(Explanation::not_a_path(&rules.catalog));
    };
    if address.resource.health == Health::Withheld {
        return Ok(Explanation::denied(
            "withheld",
            format!("{} is withheld: its table, or a column that decides access, is gone", address.resource.name),
        ));
    }
    let selection = Selection::new(rules, identity, &address);
    let lease = database.lease().await?;
    lease.batch_execute(&request::begin(&selection, READ_ONLY)).await?;
    let principal = Resolver::load(&lease, rules, identity).await?;
    let found = request::or_not_found(lease.query_typed(&selection.one(), &[]).await);
    let suspended = match &found {
        Ok(found) => suspended_allows(&lease, &selection, &principal, found).await?,
        Err(_) => Vec::new(),
    };
    lease.commit().await?;
    let Identity { tenant, user, .. } = identity;
    let chain = match (principal.revocation_or_expiry(credential), found) {
        (Some(Revocation::UserRemoved), _) => {
            return Ok(Explanation::denied("not_a_user", format!("{user} is not a user of tenant {tenant}")));
        }
        (Some(Revocation::TokenRevoked), _) => {
            return Ok(Explanation::denied(
                "token_revoked",
                "the token was revoked, or its user's sessions were ended",
            ));
        }
        (Some(Revocation::TokenExpired), _) => {
            return Ok(Explanation::denied("token_expired", "the token has expired"));
        }
        (None, Err(RecordError::NotFound)) => None,
        (None, found) => selection.chain(&found?)?,
    };
    let Some(chain) = chain else { return Ok(Explanation::not_found(tenant)) };
    Ok(explain_decision(&selection, &principal, &chain, wanted, &suspended))
}

fn explain_decision(
    selection: &Selection<'_>,
    principal: &Principal,
    chain: &Chain,
    wanted: Capability,
    suspended: &[Grant],
) -> Explanation {
    let rules = selection.rules;
    let Identity { tenant, user, .. } = selection.identity;
    let decision = access::decide(rules, principal, chain, wanted);
    let decider = Link::path(&chain[selection.deciding_depth()..], &rules.catalog);
    let (rule, reason, grant) = match decision {
        Decision::NotAUser | Decision::NoRecord => return Explanation::not_found(tenant),
        Decision::Superuser => ("superuser", format!("{user} is a superuser of tenant {tenant}"), None),
        Decision::Owner => ("owner", format!("{user} is the owner of {decider}"), None),
        Decision::Denied(grant) => ("deny", format!("grant {} matches: {grant}", grant.id), Some(grant)),
        Decision::Allowed(grant) => ("allow", format!("grant {} matches: {grant}", grant.id), Some(grant)),
        Decision::NoGrant => (
            "no_grant",
            format!("{user} is not the owner of {decider}, and no grant allows them to {} it", wanted.as_str()),
            None,
        ),
        Decision::TokenLacksGrant => {
            ("token_has_no_grant", format!("{user} may, but the token has no grant of its own that allows it"), None)
        }
    };
    if let (Decision::NoGrant | Decision::TokenLacksGrant, Some(grant)) = (decision, suspended.first()) {
        let reason = format!(
            "grant {0} is suspended, since its record or its user may have been replaced unseen: {grant}; `rowcast grant resume {0}` lifts that",
            grant.id
        );
        return Explanation { grant: Some(grant.id.to_string()), ..Explanation::denied("suspended", reason) };
    }
    Explanation {
        allowed: decision.permits(),
        rule,
        reason,
        grant: grant.map(|grant| grant.id.to_string()),
        notes: notes(rules, principal, chain),
    }
}

/// The caller's suspended allows that bear on the record that was found, or on an ancestor.
async fn suspended_allows(
    client: &Client,
    selection: &Selection<'_>,
    caller: &Principal,
    found: &[Row],
) -> Result<Vec<Grant>, DbError> {
    let Some(chain) = selection.chain(found)? else { return Ok(Vec::new()) };
    let (resources, ids): (Vec<_>, Vec<_>) = chain.iter().map(|link| (&link.resource, &link.id)).unzip();
    let sql = "select to_json(g)::text as grant from rowcast.live_grants g, unnest($3, $4) link (name, id)
               where tenant = $1 and subject = any ($2) and is_suspended
                   and coalesce(resource = link.name, true) and coalesce(record = link.id, true)";
    let parameters = [
        (&caller.identity.tenant as _, Type::TEXT),
        (&caller.subjects as _, Type::TEXT_ARRAY),
        (&resources as _, Type::TEXT_ARRAY),
        (&ids as _, Type::TEXT_ARRAY),
    ];
    client.query_typed(sql, &parameters).await?.iter().map(|row| Ok(serde_json::from_str(row.get("grant"))?)).collect()
}

fn notes(rules: &Rules, caller: &Principal, chain: &Chain) -> Vec<String> {
    let note = |link: &Link, grant: &Grant| {
        let outcome = match rules
            .filter(rules.resource(&link.resource)?, grant.filter.as_ref()?)
            .map(|filter| filter.matches(&link.row, &caller.attributes))
        {
            Ok(Some(true)) => "is true".into(),
            Ok(Some(false)) => "is false".into(),
            Ok(None) => "needs a subject attribute that the user lacks, so it never allows and always denies".into(),
            Err(error) => format!("is broken, so it never allows and always denies: {error}"),
        };
        Some(format!("{grant}: on this {}, the filter {outcome}", link.resource))
    };
    let per_link = chain.iter().flat_map(|link| {
        let grants = caller
            .rules(rules)
            .map(|rule| &rule.grant)
            .chain(link.grants.iter().filter(|grant| caller.has_subject(&grant.subject)));
        grants.filter(|grant| grant.covers(&link.resource)).filter_map(|grant| note(link, grant))
    });
    per_link.collect()
}
