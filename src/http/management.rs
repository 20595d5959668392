//! The management API's routes. `management_auth` says who may, and `manage` does the work.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::app::App;
use super::error::{ApiError, Code, Reply};
use super::management_auth::{ManagementAuth, denied};
use super::paging::{Listing, Paging};
use super::request::{Body, Query};
use crate::access::{Credential, Identity};
use crate::auth::token_identity;
use crate::manage::{Grant, Named, Permission, Secret, Token, User, UserSettings};
use crate::model::Subject;
use crate::model::grant::{Capability, Effect};
use crate::records::{self, Explanation};

pub fn routes() -> Router<Arc<App>> {
    let tenant = Router::new()
        .route("/", delete(remove_tenant))
        .route("/users", get(list_users))
        .route("/users/{user}", get(get_user).put(put_user).delete(remove_user))
        .route("/users/{user}/end-sessions", post(end_sessions))
        .route("/users/{user}/tokens", get(list_tokens).post(create_token))
        .route("/users/{user}/tokens/{token}", delete(revoke_token))
        .route("/groups", get(list_groups))
        .route("/groups/{group}/members", get(list_members))
        .route("/groups/{group}/members/{user}", put(add_member).delete(remove_member))
        .route("/grants", get(list_grants).post(create_grant))
        .route("/grants/{grant}", delete(revoke_grant))
        .route("/explain", get(explain));
    Router::new().nest("/api/tenants/{tenant}", tenant)
}

#[derive(utoipa::OpenApi)]
#[openapi(paths(
    remove_tenant,
    list_users,
    get_user,
    put_user,
    remove_user,
    end_sessions,
    list_tokens,
    create_token,
    revoke_token,
    list_groups,
    list_members,
    add_member,
    remove_member,
    list_grants,
    create_grant,
    revoke_grant,
    explain
))]
pub struct Document;

/// Remove a tenant's users, groups, grants and tokens. Its records stay. Service keys only.
#[utoipa::path(delete, path = "", responses((status = 204, description = "Removed")))]
async fn remove_tenant(auth: ManagementAuth) -> Reply<StatusCode> {
    if auth.caller.is_some() {
        return Err(denied("only a service key removes a tenant"));
    }
    let connection = auth.require_admin().await?;
    connection.manager().remove_tenant().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List users.
#[utoipa::path(get, path = "/users", params(Paging), responses((status = 200, description = "A page", body = Listing<User>)))]
async fn list_users(auth: ManagementAuth, Query(paging): Query<Paging>) -> Reply<Json<Listing<User>>> {
    let connection = auth.require_admin().await?;
    let users = connection.manager().users(paging.range()).await?;
    Ok(paging.listing(users, |user| &user.id))
}

/// Get a user.
#[utoipa::path(get, path = "/users/{user}", responses((status = 200, description = "The user", body = User)))]
async fn get_user(auth: ManagementAuth) -> Reply<Json<User>> {
    let connection = auth.require_admin_or_self().await?;
    Ok(Json(connection.manager().user(&auth.path_user()).await?))
}

/// Add or replace a user. A tenant begins with its first user.
#[utoipa::path(put, path = "/users/{user}", request_body = UserSettings, responses((status = 200, description = "The user", body = User)))]
async fn put_user(auth: ManagementAuth, body: Body) -> Reply<Json<User>> {
    let connection = auth.require_admin().await?;
    Ok(Json(connection.manager().put_user(&auth.path_user(), &body.json()?).await?))
}

/// Remove a user, with their memberships, grants and tokens.
#[utoipa::path(delete, path = "/users/{user}", responses((status = 204, description = "Removed")))]
async fn remove_user(auth: ManagementAuth) -> Reply<StatusCode> {
    let connection = auth.require_admin().await?;
    connection.manager().remove_user(&auth.path_user()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Refuse every JWT issued to the user so far.
#[utoipa::path(post, path = "/users/{user}/end-sessions", responses((status = 204, description = "Ended")))]
async fn end_sessions(auth: ManagementAuth) -> Reply<StatusCode> {
    let connection = auth.require_admin_or_self().await?;
    connection.manager().end_sessions(&auth.path_user()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a user's personal access tokens.
#[utoipa::path(get, path = "/users/{user}/tokens", params(Paging), responses((status = 200, description = "A page", body = Listing<Token>)))]
async fn list_tokens(auth: ManagementAuth, Query(paging): Query<Paging>) -> Reply<Json<Listing<Token>>> {
    let connection = auth.require_admin_or_self().await?;
    let tokens = connection.manager().tokens(Some(&auth.path_user()), paging.range()).await?;
    Ok(paging.listing(tokens, |token| &token.id))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<jiff::Timestamp>,
    /// With none, the token reads nothing.
    #[serde(default)]
    grants: Vec<Permission>,
}

/// Create a personal access token.
#[utoipa::path(post, path = "/users/{user}/tokens", request_body = NewToken, responses((status = 201, description = "The secret, shown once", body = Secret)))]
async fn create_token(auth: ManagementAuth, body: Body) -> Reply<(StatusCode, Json<Secret>)> {
    let connection = auth.require_admin_or_self().await?;
    let NewToken { name, expires_at, grants } = body.json()?;
    for permission in &grants {
        auth.check_filter(permission)?;
    }
    let secret = connection.manager().create_token(&auth.rules, &auth.path_user(), &name, expires_at, &grants).await?;
    Ok((StatusCode::CREATED, Json(secret)))
}

/// Revoke a personal access token.
#[utoipa::path(delete, path = "/users/{user}/tokens/{token}", responses((status = 204, description = "Revoked")))]
async fn revoke_token(auth: ManagementAuth) -> Reply<StatusCode> {
    let connection = auth.require_admin_or_self().await?;
    connection.manager().revoke_token(Some(&auth.path_user()), &auth.path_token()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the groups that have members.
#[utoipa::path(get, path = "/groups", params(Paging), responses((status = 200, description = "A page", body = Listing<Named>)))]
async fn list_groups(auth: ManagementAuth, Query(paging): Query<Paging>) -> Reply<Json<Listing<Named>>> {
    let connection = auth.require_admin().await?;
    let groups = connection.manager().groups(paging.range()).await?;
    Ok(paging.listing(groups, |group| &group.id))
}

/// List a group's members.
#[utoipa::path(get, path = "/groups/{group}/members", params(Paging), responses((status = 200, description = "A page", body = Listing<Named>)))]
async fn list_members(auth: ManagementAuth, Query(paging): Query<Paging>) -> Reply<Json<Listing<Named>>> {
    let connection = auth.require_admin().await?;
    let members = connection.manager().members(auth.path_group(), paging.range()).await?;
    Ok(paging.listing(members, |member| &member.id))
}

/// Add a user to a group.
#[utoipa::path(put, path = "/groups/{group}/members/{user}", responses((status = 204, description = "Added")))]
async fn add_member(auth: ManagementAuth) -> Reply<StatusCode> {
    let connection = auth.require_admin().await?;
    connection.manager().add_member(auth.path_group(), &auth.path_user()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a user from a group.
#[utoipa::path(delete, path = "/groups/{group}/members/{user}", responses((status = 204, description = "Removed")))]
async fn remove_member(auth: ManagementAuth) -> Reply<StatusCode> {
    let connection = auth.require_admin().await?;
    connection.manager().remove_member(auth.path_group(), &auth.path_user()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BySubject {
    #[param(value_type = Option<String>)]
    subject: Option<Subject>,
}

/// List the tenant's grants. The file's are not among them.
#[utoipa::path(get, path = "/grants", params(BySubject, Paging), responses((status = 200, description = "A page", body = Listing<Grant>)))]
async fn list_grants(
    auth: ManagementAuth,
    Query(by): Query<BySubject>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Listing<Grant>>> {
    let connection = auth.require_admin_or_token_owner(by.subject.as_ref()).await?;
    let grants = connection.manager().grants(by.subject.as_ref(), paging.range()).await?;
    Ok(paging.listing(grants, |grant| &grant.id))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewGrant {
    /// `everyone`, `users/ID`, `groups/ID` or `tokens/ID`.
    #[schema(value_type = String)]
    subject: Subject,
    /// `*`, a resource, or `RESOURCE/ID`.
    target: String,
    #[serde(default)]
    effect: Effect,
    #[serde(default)]
    capability: Capability,
    filter: Option<String>,
}

/// Allow or deny something.
#[utoipa::path(post, path = "/grants", request_body = NewGrant, responses((status = 201, description = "The grant", body = Grant)))]
async fn create_grant(auth: ManagementAuth, body: Body) -> Reply<(StatusCode, Json<Grant>)> {
    let NewGrant { subject, target, effect, capability, filter } = body.json()?;
    let connection = auth.require_admin_or_token_owner(Some(&subject)).await?;
    let permission = Permission { target, effect, capability, filter };
    auth.check_filter(&permission)?;
    Ok((StatusCode::CREATED, Json(connection.manager().add_grant(&auth.rules, &subject, &permission).await?)))
}

/// Revoke a grant.
#[utoipa::path(delete, path = "/grants/{grant}", responses((status = 204, description = "Revoked")))]
async fn revoke_grant(auth: ManagementAuth) -> Reply<StatusCode> {
    let id = auth.path_grant();
    // Who may revoke a grant depends on its subject.
    let grant = auth.require_admin_or_session().await?.manager().grant(&id).await?;
    let connection = auth.require_admin_or_token_owner(Some(&grant.subject.into())).await?;
    connection.manager().revoke_grant(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExplainQuery {
    /// A record's path.
    path: String,
    /// Whom to ask about, if not the caller.
    user: Option<String>,
    /// Or a personal access token's id.
    token: Option<String>,
    capability: Option<Capability>,
}

/// Say whether a user or token may read a record, and why.
#[utoipa::path(get, path = "/explain", params(ExplainQuery), responses((status = 200, description = "The decision", body = Explanation)))]
async fn explain(
    State(app): State<Arc<App>>,
    auth: ManagementAuth,
    Query(query): Query<ExplainQuery>,
) -> Reply<Json<Explanation>> {
    let (identity, credential) = identity_to_explain(&app, &auth, &query).await?;
    let is_own = auth.session_user() == Some(&identity.user)
        || auth.caller.as_ref().is_some_and(|caller| caller.identity == identity);
    if !(auth.is_admin || is_own) {
        return Err(denied("only a superuser or a service key may ask about someone else"));
    }
    let wanted = query.capability.unwrap_or_default();
    let explanation = records::explain(&app.database, &auth.rules, &identity, credential, &query.path, wanted).await?;
    Ok(Json(if auth.is_admin { explanation } else { explanation.for_its_subject() }))
}

async fn identity_to_explain(app: &App, auth: &ManagementAuth, query: &ExplainQuery) -> Reply<(Identity, Credential)> {
    match (query.user.as_deref(), query.token.as_deref(), &auth.caller) {
        (Some(id), None, _) | (None, Some(id), _) if id.contains('\0') => {
            Err(ApiError::new(Code::InvalidArgument, "an id cannot hold a NUL character"))
        }
        (Some(user), None, _) => {
            Ok((Identity { tenant: auth.tenant.clone(), user: user.into(), token: None }, Credential::Stored))
        }
        (None, Some(token), _) => match token_identity(&app.database, token).await? {
            Some(identity) if identity.tenant == auth.tenant => Ok((identity, Credential::Stored)),
            _ => Err(ApiError::new(Code::NotFound, "there is no such token")),
        },
        (None, None, Some(caller)) => Ok((caller.identity.clone(), caller.credential)),
        _ => Err(ApiError::new(Code::InvalidArgument, "give one of `user` and `token`")),
    }
}
