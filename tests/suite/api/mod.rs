//! What backends and scripts do over HTTP.

mod limits;
mod management;
mod openapi;
mod reading;
mod script;
mod tls;
mod web;
mod writing;

const GROCERIES: &str = "/api/aep/groceries";
const MILK: &str = "/api/aep/groceries/1";
