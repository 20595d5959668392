//! The console.

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

use super::App;

/// One of the demo's made-up people.
#[derive(Clone, Serialize)]
pub struct Member {
    pub tenant: &'static str,
    pub id: &'static str,
    pub name: &'static str,
    pub token: String,
}

/// `members` is empty except under `rowcast demo`.
pub fn routes(members: Vec<Member>) -> Router<Arc<App>> {
    Router::new().route("/console/members", get(Json(members)))
}
