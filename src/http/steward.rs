//! Who may manage what.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::request::{Authenticated, Path};
use super::{ApiError, App, Code, Reply};
use crate::access::{Resolver, Rules};
use crate::auth::{Bearer, Caller, TokenKind};
use crate::db::{DbError, Transaction};
use crate::filter::{Filter, Vocabulary};
use crate::manage::{Manager, Permission};
use crate::model::grant::Capability;
use crate::model::{GrantId, Map, Subject, TenantId, TokenId, UserId};

/// A caller admitted to the path's tenant.
pub struct Steward {
    app: Arc<App>,
    pub rules: Arc<Rules>,
    path: Map<String, String>,
    /// `None` for a service key.
    pub caller: Option<Caller>,
    /// A service key, or a superuser's session.
    pub is_administrator: bool,
}

pub fn denied(reason: &str) -> ApiError {
    ApiError::new(Code::PermissionDenied, reason)
}

impl FromRequestParts<Arc<App>> for Steward {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let auth = Authenticated::from_request_parts(parts, app).await?;
        let Path(mut path) = Path::<Map<String, String>>::from_request_parts(parts, app).await?;
        if path.values().any(|id| id.is_empty() || id.contains('\0')) {
            return Err(ApiError::new(Code::InvalidArgument, "an id cannot be empty or hold a NUL character"));
        }
        let rules = app.hub.generation().ok_or(DbError::Behind)?.rules;
        let Bearer::Caller(_) = auth.bearer else {
            return Ok(Self { app: app.clone(), rules, path, caller: None, is_administrator: true });
        };
        let caller = auth.caller(app, Capability::Read)?.clone();
        if path["tenant"] == "-" {
            path.insert("tenant".into(), caller.identity.tenant.to_string());
        }
        Resolver::await_directory(&app.database).await?;
        let lease = app.database.lease().await?;
        let principal = Resolver::load(&lease, &rules, &caller.identity).await?;
        lease.release();
        if let Some(revocation) = principal.revocation_or_expiry(caller.credential) {
            return Err(revocation.into());
        } else if caller.identity.tenant != *path["tenant"] {
            return Err(denied("the token belongs to another tenant"));
        }
        Ok(Self {
            app: app.clone(),
            rules,
            path,
            is_administrator: principal.is_superuser && caller.kind == TokenKind::Session,
            caller: Some(caller),
        })
    }
}

/// A connection on which to manage the path's tenant.
pub struct Desk {
    lease: Transaction,
    tenant: TenantId,
}

impl Desk {
    pub fn manager(&self) -> Manager<'_> {
        Manager { client: &self.lease, tenant: self.tenant.clone() }
    }
}

impl Steward {
    pub fn tenant(&self) -> TenantId {
        self.path["tenant"].as_str().into()
    }

    pub fn user(&self) -> UserId {
        self.path["user"].as_str().into()
    }

    pub fn token(&self) -> TokenId {
        self.path["token"].as_str().into()
    }

    pub fn grant(&self) -> GrantId {
        self.path["grant"].as_str().into()
    }

    pub fn group(&self) -> &str {
        &self.path["group"]
    }

    /// The user, if they are signed in themselves. A token never manages, so it cannot mint another.
    pub fn session_user(&self) -> Option<&UserId> {
        self.caller.as_ref().filter(|caller| caller.kind == TokenKind::Session).map(|caller| &caller.identity.user)
    }

    pub async fn desk(&self, is_own: bool) -> Reply<Desk> {
        if !(self.is_administrator || is_own) {
            return Err(denied("this needs a service key, or the session of a superuser or of the user concerned"));
        }
        Ok(Desk { lease: self.app.database.lease().await?, tenant: self.tenant() })
    }

    pub async fn administrator(&self) -> Reply<Desk> {
        self.desk(false).await
    }

    pub async fn administrator_or_self(&self) -> Reply<Desk> {
        self.desk(self.session_user() == Some(&self.user())).await
    }

    /// A user may manage the grants of their own tokens, which can only narrow what they may do.
    pub async fn keeper_of(&self, subject: Option<&Subject>) -> Reply<Desk> {
        let own = self.session_user().zip(subject.and_then(Subject::token_id));
        let desk = self.desk(own.is_some()).await?;
        match own {
            Some((user, token)) if !self.is_administrator && !desk.manager().owns_token(user, &token).await? => {
                Err(denied("that token is not yours"))
            }
            _ => Ok(desk),
        }
    }

    /// A filter on a hidden column would let a user learn its value by trying a token against it.
    pub fn check_filter(&self, permission: &Permission) -> Reply<()> {
        let name = permission.target.split('/').next().filter(|name| *name != "*");
        let covered = self
            .rules
            .catalog
            .resources
            .values()
            .filter(|resource| self.caller.is_some() && name.is_none_or(|name| resource.name == name));
        let mut faults = covered
            .filter_map(|resource| Filter::compile(permission.filter.as_deref()?, Vocabulary::Exposed(resource)).err());
        faults.next().map_or(Ok(()), |fault| Err(ApiError::new(Code::InvalidArgument, fault.to_string())))
    }
}
