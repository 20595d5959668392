//! Who may manage what.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::app::App;
use super::error::{ApiError, Code, Reply};
use super::middleware;
use super::request::{Authenticated, Path};
use crate::access::{Principal, Resolver, Rules};
use crate::auth::{Bearer, Caller, TokenKind};
use crate::db::{DbError, Lease};
use crate::filter::{Filter, Vocabulary};
use crate::manage::{Manager, Permission};
use crate::model::grant::Capability;
use crate::model::{GrantId, Map, Subject, TenantId, TokenId, UserId};

/// A service key, or a user of the path's tenant. Only its `require_` methods give out a connection, so a
/// handler cannot forget to say who may call it.
pub struct ManagementAuth {
    app: Arc<App>,
    pub rules: Arc<Rules>,
    pub tenant: TenantId,
    path: Map<String, String>,
    /// `None` for a service key.
    pub caller: Option<Caller>,
    /// A service key, or a superuser's session.
    pub is_admin: bool,
}

/// A pooled connection on which to manage one tenant.
pub struct TenantConnection {
    lease: Lease,
    tenant: TenantId,
}

impl TenantConnection {
    pub fn manager(&self) -> Manager<'_> {
        Manager { client: &self.lease, tenant: self.tenant.clone() }
    }
}

pub fn denied(reason: &str) -> ApiError {
    ApiError::new(Code::PermissionDenied, reason)
}

impl FromRequestParts<Arc<App>> for ManagementAuth {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let auth = Authenticated::from_request_parts(parts, app).await?;
        let Path(path) = Path::<Map<String, String>>::from_request_parts(parts, app).await?;
        if path.values().any(|id| id.is_empty() || id.contains('\0')) {
            return Err(ApiError::new(Code::InvalidArgument, "an id cannot be empty or hold a NUL character"));
        }
        let rules = app.hub.generation().ok_or(DbError::Behind)?.rules;
        if matches!(auth.bearer, Bearer::Service) {
            let tenant = TenantId::from(path["tenant"].as_str());
            middleware::record_tenant(&tenant);
            return Ok(Self { app: app.clone(), rules, tenant, path, caller: None, is_admin: true });
        }
        let caller = auth.caller(app, Capability::Read)?.clone();
        let principal = current_principal(app, &rules, &caller).await?;
        let tenant = caller.identity.tenant.clone();
        // `-` stands for the caller's own tenant.
        if path["tenant"] != "-" && tenant != *path["tenant"] {
            return Err(denied("the token belongs to another tenant"));
        }
        let is_admin = principal.is_superuser && caller.kind == TokenKind::Session;
        Ok(Self { app: app.clone(), rules, tenant, path, caller: Some(caller), is_admin })
    }
}

/// Fails if the user or the token is gone.
async fn current_principal(app: &App, rules: &Rules, caller: &Caller) -> Reply<Principal> {
    Resolver::await_directory(&app.database).await?;
    let lease = app.database.lease().await?;
    let principal = Resolver::load(&lease, rules, &caller.identity).await?;
    lease.release();
    match principal.revocation_or_expiry(caller.credential) {
        Some(revocation) => Err(revocation.into()),
        None => Ok(principal),
    }
}

impl ManagementAuth {
    pub fn path_user(&self) -> UserId {
        self.path["user"].as_str().into()
    }

    pub fn path_token(&self) -> TokenId {
        self.path["token"].as_str().into()
    }

    pub fn path_grant(&self) -> GrantId {
        self.path["grant"].as_str().into()
    }

    pub fn path_group(&self) -> &str {
        &self.path["group"]
    }

    /// The user, if they are signed in themselves. A token never manages, so it cannot mint another.
    pub fn session_user(&self) -> Option<&UserId> {
        self.caller.as_ref().filter(|caller| caller.kind == TokenKind::Session).map(|caller| &caller.identity.user)
    }

    async fn require_admin_or(&self, is_exempt: bool) -> Reply<TenantConnection> {
        if !(self.is_admin || is_exempt) {
            return Err(denied("this needs a service key, or the session of a superuser or of the user concerned"));
        }
        Ok(TenantConnection { lease: self.app.database.lease().await?, tenant: self.tenant.clone() })
    }

    pub async fn require_admin(&self) -> Reply<TenantConnection> {
        self.require_admin_or(false).await
    }

    pub async fn require_admin_or_self(&self) -> Reply<TenantConnection> {
        self.require_admin_or(self.session_user() == Some(&self.path_user())).await
    }

    pub async fn require_admin_or_session(&self) -> Reply<TenantConnection> {
        self.require_admin_or(self.session_user().is_some()).await
    }

    /// A user may manage the grants of their own tokens, which can only narrow what they may do.
    pub async fn require_admin_or_token_owner(&self, subject: Option<&Subject>) -> Reply<TenantConnection> {
        let (Some(user), Some(token)) = (self.session_user(), subject.and_then(Subject::token_id)) else {
            return self.require_admin().await;
        };
        let connection = self.require_admin_or_session().await?;
        if !self.is_admin && !connection.manager().owns_token(user, &token).await? {
            return Err(denied("that token is not yours"));
        }
        Ok(connection)
    }

    /// A filter on a hidden column would let a user learn its value by trying a token against it.
    pub fn check_filter(&self, permission: &Permission) -> Reply<()> {
        let (Some(_), Some(source)) = (&self.caller, &permission.filter) else { return Ok(()) };
        let target = permission.target.split('/').next().unwrap_or_default();
        for resource in self.rules.catalog.resources.values() {
            if target == "*" || resource.name == target {
                Filter::compile(source, Vocabulary::Exposed(resource))
                    .map_err(|error| ApiError::new(Code::InvalidArgument, error.to_string()))?;
            }
        }
        Ok(())
    }
}
