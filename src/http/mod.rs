//! The public listener and the admin listener.

pub mod admin;
mod app;
pub mod console;
mod error;
mod events;
mod management;
mod management_auth;
mod middleware;
mod openapi;
mod paging;
mod quotas;
mod records;
mod request;
mod router;
pub mod server;
pub mod tls;

pub use app::App;
