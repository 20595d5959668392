//! The console: static files, which call the public API with the token that their user pastes.

use std::sync::Arc;

use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

use super::app::App;

const FILES: [(&str, &str, &str); 5] = [
    ("/console", "text/html; charset=utf-8", include_str!("index.html")),
    ("/console/style.css", "text/css", include_str!("style.css")),
    ("/console/main.js", "text/javascript", include_str!("main.js")),
    ("/console/gateway.js", "text/javascript", include_str!("gateway.js")),
    ("/console/phone.js", "text/javascript", include_str!("phone.js")),
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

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
    let router =
        Router::new().route("/", get(Redirect::temporary("console"))).route("/console/members", get(Json(members)));
    FILES.into_iter().fold(router, |router, (path, kind, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY)], text)))
    })
}
