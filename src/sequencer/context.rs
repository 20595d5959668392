//! What every stage of a batch works with.

use tokio_postgres::Client;

use super::lookups::Lookups;
use super::outbox::Layouts;
use super::resources::{ResourceIndex, Resources};
use crate::model::order::Snapshot;
use crate::model::tuning::Tuning;
use crate::model::{Map, Set};
use crate::schema::NeededFields;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// In the batch's transaction.
    pub client: &'a Client,
    pub lookups: &'a Lookups,
    pub resources: &'a Resources,
    pub layouts: &'a Layouts,
    pub needed: &'a NeededFields,
    pub tuning: &'a Tuning,
    pub bulk_rows: usize,
    /// The snapshot that ends the batch.
    pub until: &'a Snapshot,
    /// If more of a backlog follows: the number of the batch's last cut. The tables then show a later state.
    pub cut: Option<u32>,
    /// The resources on whose records there are grants.
    pub granted: &'a Set<ResourceIndex>,
    /// For each of those, the outbox id since which its table has been watched without a break.
    pub trusted_since: &'a Map<ResourceIndex, i64>,
    /// False for a batch that has kept failing, and is sequenced for its evidence alone.
    pub reads_tables: bool,
}
