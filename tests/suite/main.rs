//! The product, tested from outside: the real binary, a real PostgreSQL and real sockets.

mod access;
mod adoption;
mod api;
mod commands;
mod demo;
mod docs;
mod event_source;
mod evidence;
mod faults;
mod gateways;
mod guest;
mod layout;
mod operations;
mod ordering;
mod outages;
mod parsers;
mod record_feed;
mod resume;
mod schemas;
mod simulation;
mod support;
mod thin_feed;
mod upgrade;
