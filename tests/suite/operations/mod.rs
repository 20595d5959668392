//! What an operator uses.

mod doctor;
mod monitoring;
mod tail;
mod uninstall;
