//! One pass over a batch's outbox rows, in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio_postgres::RowStream;

use super::bulk::Parents;
use super::directory::{Spans, Turns};
use super::fold::{Fold, Image, Net, ResourceIndex, Version};
use super::keys::{KeyTrail, Rekeying};
use super::notices::AccessRow;
use super::order::{Order, Place, Snapshot};
use super::sources::Sources;
use crate::db::DbError;
use crate::model::catalog::Resource;
use crate::model::row::Row;
use crate::model::{RecordId, Set, Text};

/// Images beyond this are left in the outbox and read again, this much at a time.
pub const HELD_BYTES: usize = 16 << 20;
/// Parents' images and access rows are needed all at once. Past this, or this many changes, the
/// batch is not delivered: every client is told to refetch.
const PINNED_BYTES: usize = 160 << 20;
const MOST_CHANGES: usize = 4_000_000;

/// The columns that [`read_image`] and [`Survey::take`] read, of the outbox row `o`.
pub const COLUMNS: &str = "o.xid::text::int8, o.id, o.op, o.source, o.old, o.new, o.actor, o.origin, o.captured_at, o.seen::text, o.tenant, o.relation";

/// What a transaction did besides changing records. Most have none of it.
#[derive(Default)]
pub struct Facts {
    pub late_actor: Option<(Option<Text>, Option<Text>)>,
    pub access: Vec<AccessRow>,
    pub rekeying: Rekeying,
    pub truncated: Set<ResourceIndex>,
}

#[derive(Default)]
pub struct Survey {
    pub order: Order,
    pub nets: Vec<Net>,
    pub facts: BTreeMap<Place, Facts>,
    /// Tenants with a transaction too large to send.
    pub bulk: Set<Text>,
    /// Resources with a row that could not be read.
    pub unreadable: Set<ResourceIndex>,
    /// The batch is past the limits above, and nothing else here is complete.
    pub has_overflowed: bool,
    pub oldest_capture: Option<i64>,
    pub turns: Turns,
    /// Where the directory's state is unknown.
    pub doubt: Spans,
    /// Of the children that were spilled.
    pub parents: Parents,
    fold: Fold,
    trail: KeyTrail,
    held_bytes: usize,
    /// A row that left one partition, and is about to arrive in another.
    moving: Option<(ResourceIndex, RecordId)>,
}

pub struct Terms<'a> {
    pub sources: &'a Sources,
    pub bulk_rows: usize,
    /// The resources on whose records there are grants.
    pub shared: Set<ResourceIndex>,
}

/// `None` if the image lacks what places or judges a record.
pub fn read_image(resource: &Resource, outbox: &tokio_postgres::Row, is_new: bool) -> Option<Image> {
    let row = Row::from_image(resource, outbox.get::<_, Option<&str>>(4 + usize::from(is_new))?).ok()?;
    resource.placement().into_iter().chain(&resource.owner).all(|field| row.get(field).is_some()).then_some(())?;
    let captured_at =
        outbox.get::<_, std::time::SystemTime>(8).duration_since(std::time::UNIX_EPOCH).ok()?.as_micros() as i64;
    Some(Image {
        id: row.id(resource)?,
        row: Arc::new(row),
        captured_at,
        actor: text(outbox, 6),
        origin: text(outbox, 7),
    })
}

fn text(outbox: &tokio_postgres::Row, column: usize) -> Option<Text> {
    // A setting that was once set locally reads as empty for the rest of its connection.
    outbox.get::<_, Option<&str>>(column).filter(|text| !text.is_empty()).map(Text::from)
}

impl Survey {
    /// The rows come transaction by transaction.
    pub async fn take(rows: RowStream, terms: &Terms<'_>) -> Result<Self, DbError> {
        let mut survey = Self::default();
        let mut rows = std::pin::pin!(rows);
        let mut count = 0u64;
        while let Some(row) = rows.try_next().await? {
            count += 1;
            if count.is_multiple_of(250_000) {
                tracing::info!(rows = count, "reading a backlog");
            }
            let xid = row.get::<_, i64>(0) as u64;
            if survey.order.xids.last() != Some(&xid) {
                survey.end_transaction(terms);
                survey.order.xids.push(xid);
            }
            survey.add(&row, terms)?;
            if survey.held_bytes > PINNED_BYTES || survey.nets.len() + survey.fold.len() > MOST_CHANGES {
                return Ok(Self { has_overflowed: true, ..Self::default() });
            }
            tokio::task::consume_budget().await;
        }
        survey.end_transaction(terms);
        survey.order.find_races();
        Ok(survey)
    }

    fn place(&self) -> Place {
        self.order.xids.len().saturating_sub(1) as Place
    }

    fn facts(&mut self) -> &mut Facts {
        self.facts.entry(self.place()).or_default()
    }

    fn end_transaction(&mut self, terms: &Terms<'_>) {
        let keeps = |tenant: Option<&Text>, resource: ResourceIndex| {
            terms.shared.contains(&resource) || tenant.is_none_or(|tenant| !self.bulk.contains(tenant))
        };
        self.fold.finish(self.place(), &mut self.nets, keeps);
        let rekeying = self.trail.finish();
        if !rekeying.is_empty() {
            self.facts().rekeying = rekeying;
        }
        self.moving = None;
    }

    fn add(&mut self, outbox: &tokio_postgres::Row, terms: &Terms<'_>) -> Result<(), DbError> {
        let (op, source) = (outbox.get::<_, i8>(2) as u8, outbox.get::<_, &str>(3));
        let resource = terms.sources.by_table.get(source).copied();
        let tenant = text(outbox, 10);
        if let Some(seen) = outbox
            .get::<_, Option<&str>>(9)
            .filter(|_| op == b'W' || tenant.is_some() || resource.is_some_and(|index| terms.sources[index].is_parent))
        {
            self.order.snapshots.insert(self.place(), Snapshot::parse(seen));
        }
        match (op, tenant, resource) {
            (b'A', ..) => self.facts().late_actor = Some((text(outbox, 6), text(outbox, 7))),
            (b'W', ..) => {
                let place = self.place();
                self.turns.add(&terms.sources.rules.catalog.directory, place, source, outbox.get(4), outbox.get(5));
            }
            (_, Some(tenant), _) => {
                self.held_bytes += size_of::<AccessRow>() + 128;
                let rows = AccessRow::read(tenant, source, outbox.get(4), outbox.get(5))?;
                if let Some(grant) = rows.last().and_then(AccessRow::grant).filter(|_| op == b'I')
                    && let Some(key) =
                        grant.resource.as_ref().and_then(|name| terms.sources.index_of(name)).zip(grant.record.clone())
                {
                    self.trail.granted(key, grant.id.clone());
                }
                self.facts().access.extend(rows);
            }
            (_, _, Some(resource)) if !terms.sources.relations.contains(&outbox.get(11)) => {
                self.unreadable.insert(resource);
            }
            (b'T', _, Some(resource)) => drop(self.facts().truncated.insert(resource)),
            (_, _, Some(resource)) => {
                if self.add_change(outbox, op, resource, terms).is_none() {
                    self.unreadable.insert(resource);
                }
            }
            (_, _, None) => {}
        }
        Ok(())
    }

    fn add_change(
        &mut self,
        outbox: &tokio_postgres::Row,
        op: u8,
        index: ResourceIndex,
        terms: &Terms<'_>,
    ) -> Option<()> {
        let source = &terms.sources[index];
        let side = |is_there: bool, is_new: bool| {
            if is_there { read_image(&source.resource, outbox, is_new).map(Some) } else { Some(None) }
        };
        let (old, new) = (side(op != b'I', false)?, side(op == b'I' || op == b'U', true)?);
        let (from, to) = (old.as_ref().map(|image| &image.id), new.as_ref().map(|image| &image.id));
        match (self.moving.take(), from, to) {
            (_, Some(from), None) if op == b'M' => self.moving = Some((index, from.clone())),
            (Some((moved, from)), None, to) if moved == index => self.trail.left(index, &from, to),
            (_, Some(from), to) if to != Some(from) => self.trail.left(index, from, to),
            (_, None, Some(to)) => self.trail.inserted(index, to),
            _ => {}
        }
        // A bulk change is not sent, but the grants of records that it removes must still go.
        let matters_to_grants = terms.shared.contains(&index) && from != to;
        let sides = [(old, false), (new, true)].map(|(image, is_new)| {
            image.map(|image| {
                (image.row.tenant(&source.resource).map(|tenant| Text::from(tenant.as_str())), image, is_new)
            })
        });
        if !matters_to_grants
            && sides
                .iter()
                .flatten()
                .all(|(tenant, ..)| tenant.as_ref().is_some_and(|tenant| self.bulk.contains(tenant)))
        {
            return Some(());
        }
        for (tenant, image, is_new) in sides.into_iter().flatten() {
            self.oldest_capture.get_or_insert(image.captured_at);
            let keep = |image: Image| {
                let bytes = image.row.content().len();
                if self.held_bytes > HELD_BYTES && !source.is_parent && !(source.is_referred && op == b'D') {
                    let parent =
                        terms.sources.parent_id(index, &image.row).map(|id| self.parents.insert_full(id).0 as u32);
                    return Version::Spilled { outbox_id: outbox.get(1), bytes: bytes as u32, parent };
                }
                self.held_bytes += bytes + 256;
                Version::Held(Box::new(image))
            };
            if self.fold.add(index, tenant.clone(), image, is_new, keep) > terms.bulk_rows {
                self.bulk.extend(tenant);
            }
        }
        Some(())
    }
}
