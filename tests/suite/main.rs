//! The product, tested from outside: the real binary, a real PostgreSQL and real sockets.

mod access;
mod api;
mod commands;
mod demo;
mod event_source;
mod ordering;
mod record_feed;
mod resume;
mod simulation;
mod support;
mod thin_feed;
