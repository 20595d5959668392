//! The management API's routes. `steward` says who may, and `manage` does the work.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::request::{Body, Query};
use super::steward::{Desk, Steward, denied};
use super::{ApiError, App, Code, Reply};
use crate::access::{Credential, Identity};
use crate::auth;
use crate::manage::{Grant, ManageError, Named, Permission, Secret, Token, User, UserSettings, Window};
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// 100 by default, and at most 1,000.
    max_page_size: Option<u32>,
    page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Listing<T> {
    results: Vec<T>,
    /// Empty on the last page.
    next_page_token: String,
}

impl Paging {
    /// One more than the page, to learn whether another follows.
    fn window(&self) -> Window<'_> {
        Window {
            after: self.page_token.as_deref().unwrap_or_default(),
            size: self.max_page_size.filter(|size| *size > 0).unwrap_or(100).min(1000) as usize + 1,
        }
    }

    fn listing<T>(&self, mut results: Vec<T>, id: impl Fn(&T) -> &String) -> Json<Listing<T>> {
        let has_more = results.len() == self.window().size && results.pop().is_some();
        Json(Listing {
            next_page_token: results.last().filter(|_| has_more).map(id).cloned().unwrap_or_default(),
            results,
        })
    }
}

fn done(outcome: Result<(), ManageError>) -> Reply<StatusCode> {
    Ok(outcome.map(|()| StatusCode::NO_CONTENT)?)
}

/// Remove a tenant's users, groups, grants and tokens. Its records stay. Service keys only.
#[utoipa::path(delete, path = "", responses((status = 204, description = "Removed")))]
async fn remove_tenant(steward: Steward) -> Reply<StatusCode> {
    if steward.caller.is_some() {
        return Err(denied("only a service key removes a tenant"));
    }
    done(steward.administrator().await?.manager().remove_tenant().await)
}

/// List users.
#[utoipa::path(get, path = "/users", params(Paging), responses((status = 200, description = "A page", body = Listing<User>)))]
async fn list_users(steward: Steward, Query(paging): Query<Paging>) -> Reply<Json<Listing<User>>> {
    Ok(paging.listing(steward.administrator().await?.manager().users(paging.window()).await?, |user| &user.id))
}

/// Get a user.
#[utoipa::path(get, path = "/users/{user}", responses((status = 200, description = "The user", body = User)))]
async fn get_user(steward: Steward) -> Reply<Json<User>> {
    Ok(Json(steward.administrator_or_self().await?.manager().user(&steward.user()).await?))
}

/// Add or replace a user. A tenant begins with its first user.
#[utoipa::path(put, path = "/users/{user}", request_body = UserSettings, responses((status = 200, description = "The user", body = User)))]
async fn put_user(steward: Steward, body: Body) -> Reply<Json<User>> {
    Ok(Json(steward.administrator().await?.manager().put_user(&steward.user(), &body.json()?).await?))
}

/// Remove a user, with their memberships, grants and tokens.
#[utoipa::path(delete, path = "/users/{user}", responses((status = 204, description = "Removed")))]
async fn remove_user(steward: Steward) -> Reply<StatusCode> {
    done(steward.administrator().await?.manager().remove_user(&steward.user()).await)
}

/// Refuse every JWT issued to the user so far.
#[utoipa::path(post, path = "/users/{user}/end-sessions", responses((status = 204, description = "Ended")))]
async fn end_sessions(steward: Steward) -> Reply<StatusCode> {
    done(steward.administrator_or_self().await?.manager().end_sessions(&steward.user()).await)
}

/// List a user's personal access tokens.
#[utoipa::path(get, path = "/users/{user}/tokens", params(Paging), responses((status = 200, description = "A page", body = Listing<Token>)))]
async fn list_tokens(steward: Steward, Query(paging): Query<Paging>) -> Reply<Json<Listing<Token>>> {
    Ok(paging.listing(
        steward.administrator_or_self().await?.manager().tokens(Some(&steward.user()), paging.window()).await?,
        |token| &token.id,
    ))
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
async fn create_token(steward: Steward, body: Body) -> Reply<(StatusCode, Json<Secret>)> {
    let (desk, new): (Desk, NewToken) = (steward.administrator_or_self().await?, body.json()?);
    new.grants.iter().try_for_each(|permission| steward.check_filter(permission))?;
    Ok((
        StatusCode::CREATED,
        Json(
            desk.manager()
                .create_token(&steward.rules, &steward.user(), &new.name, new.expires_at, &new.grants)
                .await?,
        ),
    ))
}

/// Revoke a personal access token.
#[utoipa::path(delete, path = "/users/{user}/tokens/{token}", responses((status = 204, description = "Revoked")))]
async fn revoke_token(steward: Steward) -> Reply<StatusCode> {
    done(steward.administrator_or_self().await?.manager().revoke_token(Some(&steward.user()), &steward.token()).await)
}

/// List the groups that have members.
#[utoipa::path(get, path = "/groups", params(Paging), responses((status = 200, description = "A page", body = Listing<Named>)))]
async fn list_groups(steward: Steward, Query(paging): Query<Paging>) -> Reply<Json<Listing<Named>>> {
    Ok(paging.listing(steward.administrator().await?.manager().groups(paging.window()).await?, |group| &group.id))
}

/// List a group's members.
#[utoipa::path(get, path = "/groups/{group}/members", params(Paging), responses((status = 200, description = "A page", body = Listing<Named>)))]
async fn list_members(steward: Steward, Query(paging): Query<Paging>) -> Reply<Json<Listing<Named>>> {
    Ok(paging
        .listing(steward.administrator().await?.manager().members(steward.group(), paging.window()).await?, |member| {
            &member.id
        }))
}

/// Add a user to a group.
#[utoipa::path(put, path = "/groups/{group}/members/{user}", responses((status = 204, description = "Added")))]
async fn add_member(steward: Steward) -> Reply<StatusCode> {
    done(steward.administrator().await?.manager().add_member(steward.group(), &steward.user()).await)
}

/// Remove a user from a group.
#[utoipa::path(delete, path = "/groups/{group}/members/{user}", responses((status = 204, description = "Removed")))]
async fn remove_member(steward: Steward) -> Reply<StatusCode> {
    done(steward.administrator().await?.manager().remove_member(steward.group(), &steward.user()).await)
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
    steward: Steward,
    Query(by): Query<BySubject>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Listing<Grant>>> {
    Ok(paging.listing(
        steward.keeper_of(by.subject.as_ref()).await?.manager().grants(by.subject.as_ref(), paging.window()).await?,
        |grant| &grant.id,
    ))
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
async fn create_grant(steward: Steward, body: Body) -> Reply<(StatusCode, Json<Grant>)> {
    let NewGrant { subject, target, effect, capability, filter } = body.json()?;
    let (desk, permission) =
        (steward.keeper_of(Some(&subject)).await?, Permission { target, effect, capability, filter });
    steward.check_filter(&permission)?;
    Ok((StatusCode::CREATED, Json(desk.manager().add_grant(&steward.rules, &subject, &permission).await?)))
}

/// Revoke a grant.
#[utoipa::path(delete, path = "/grants/{grant}", responses((status = 204, description = "Revoked")))]
async fn revoke_grant(steward: Steward) -> Reply<StatusCode> {
    let grant = steward.desk(steward.session_user().is_some()).await?.manager().grant(&steward.grant()).await?;
    done(steward.keeper_of(Some(&grant.subject.into())).await?.manager().revoke_grant(&steward.grant()).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Question {
    /// A record's path.
    path: String,
    /// Whom to ask about, if not the caller.
    user: Option<String>,
    /// Or a personal access token's id.
    token: Option<String>,
    capability: Option<Capability>,
}

/// Say whether a user or token may read a record, and why.
#[utoipa::path(get, path = "/explain", params(Question), responses((status = 200, description = "The decision", body = Explanation)))]
async fn explain(
    State(app): State<Arc<App>>,
    steward: Steward,
    Query(question): Query<Question>,
) -> Reply<Json<Explanation>> {
    let tenant = steward.tenant();
    let (identity, credential) = match (&question.user, &question.token, &steward.caller) {
        (Some(id), None, _) | (None, Some(id), _) if id.contains('\0') => {
            return Err(ApiError::new(Code::InvalidArgument, "an id cannot hold a NUL character"));
        }
        (Some(user), None, _) => (Identity { tenant, user: user.as_str().into(), token: None }, Credential::Stored),
        (None, Some(token), _) => {
            let found = auth::token_identity(&app.database, token).await?.filter(|identity| identity.tenant == tenant);
            (found.ok_or_else(|| ApiError::new(Code::NotFound, "there is no such token"))?, Credential::Stored)
        }
        (None, None, Some(caller)) => (caller.identity.clone(), caller.credential),
        _ => return Err(ApiError::new(Code::InvalidArgument, "give one of `user` and `token`")),
    };
    let is_own = steward.session_user() == Some(&identity.user)
        || steward.caller.as_ref().is_some_and(|caller| caller.identity == identity);
    if !(steward.is_administrator || is_own) {
        return Err(denied("only a superuser or a service key may ask about someone else"));
    }
    let explanation = records::explain(
        &app.database,
        &steward.rules,
        &identity,
        credential,
        &question.path,
        question.capability.unwrap_or_default(),
    )
    .await?;
    Ok(Json(if steward.is_administrator { explanation } else { explanation.for_its_subject() }))
}
