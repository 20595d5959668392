//! Asking the database for all that a chunk's entries need.

use futures_util::TryStreamExt;

use super::chunk::{ChunkLookups, PlacedChange};
use super::side_effects::deleted_referents;
use crate::db::DbError;
use crate::model::grant::Grant;
use crate::model::order::{Moment, Position};
use crate::model::{Map, Set, TenantId, Text};
use crate::sequencer::ancestors::Ancestors;
use crate::sequencer::batch::{Batch, Image, NetChange, Version};
use crate::sequencer::context::Context;
use crate::sequencer::grants::{self, GrantTimeline, Target};
use crate::sequencer::outbox::{OutboxRow, Source};
use crate::sequencer::resources::{Key, ResourceIndex};

/// Loads the changes' ancestors and grants too.
pub async fn chunk(
    context: &Context<'_>,
    batch: &Batch,
    ancestors: &mut Ancestors<'_>,
    timeline: &mut GrantTimeline,
    changes: Vec<NetChange>,
    is_whole_batch: bool,
) -> Result<(Vec<PlacedChange>, ChunkLookups), DbError> {
    let resources = context.resources;
    let mut changes = with_images(context, batch, changes).await?;
    let mut keys: Vec<Key> = Vec::new();
    let mut placements = Vec::new();
    for change in &changes {
        let resource = change.key.0;
        if context.granted.contains(&resource) {
            keys.push(change.key.clone());
        }
        if resources[resource].parent.is_some() {
            placements.extend(
                change.old_image.iter().chain(&change.new_image).map(|image| resources.placement(resource, &image.row)),
            );
        }
        let Some(old) = &change.old_image else { continue };
        for referent in deleted_referents(resources, ancestors, resource, &old.row, change.position) {
            placements.push(resources.placement(referent.key.0, referent.row));
            keys.push(referent.key);
        }
    }
    keys.extend(ancestors.load(context, placements).await?);
    for change in &mut changes {
        let lineage =
            |image: &Option<Image>, moment| ancestors.lineage(change.key.clone(), &image.as_ref()?.row, moment, None);
        change.old = lineage(&change.old_image, Moment::before(change.position));
        change.new = lineage(&change.new_image, Moment::after(change.position));
    }

    let mut actors = Set::default();
    for change in &changes {
        if let (Some(actor), _) = change.author(batch) {
            actors.extend(change.old.iter().chain(&change.new).map(|lineage| (lineage.tenant.clone(), actor.clone())));
        }
    }
    let words = changed_fields_of_parents(context, &changes);
    let other_grants = if words.is_empty() { Vec::new() } else { filtered_grants_outside_tables(context, batch) };
    let ((), display_names, field_mentions, has_orphans) = tokio::try_join!(
        grants::load_targets(context, &batch.order, timeline, keys.into_iter().map(Target::Record).collect()),
        context.lookups.display_names(context.client, &actors),
        context.lookups.mentions(context.client, &words, &other_grants),
        find_orphans(context, &changes, is_whole_batch && context.cut.is_none()),
    )?;
    Ok((changes, ChunkLookups { display_names, field_mentions, has_orphans }))
}

/// The file's grants, and those that the directory listed or dropped in this batch.
pub fn filtered_grants_outside_tables<'a>(
    context: &Context<'a>,
    batch: &'a Batch,
) -> Vec<(Option<&'a TenantId>, &'a Grant)> {
    let of_file = context.resources.rules.catalog.grants.iter().map(|grant| (None, grant));
    let of_batch = batch.access_writes().flat_map(|write| write.grants().map(|grant| (Some(&write.tenant), grant)));
    of_file.chain(of_batch.filter(|(_, grant)| grant.is_listed())).filter(|(_, grant)| grant.filter.is_some()).collect()
}

/// Reads back the images that were left in the outbox.
async fn with_images(
    context: &Context<'_>,
    batch: &Batch,
    changes: Vec<NetChange>,
) -> Result<Vec<PlacedChange>, DbError> {
    let mut wanted: Map<i64, (u32, Vec<u16>)> = Map::default();
    for version in changes.iter().flat_map(NetChange::versions) {
        if let Version::Spilled { row, image, .. } = *version {
            wanted.entry(batch.spilled[row as usize].outbox_id).or_insert((row, Vec::new())).1.push(image);
        }
    }
    let mut images: Map<(u32, u16), Image> = Map::default();
    if !wanted.is_empty() {
        let rows = wanted.values().map(|(row, _)| &batch.spilled[*row as usize]).map(|row| (row.xid, row.outbox_id));
        let mut rows = std::pin::pin!(context.lookups.outbox_rows(context.client, rows).await?);
        while let Some(row) = rows.try_next().await? {
            let row = OutboxRow::read(&row);
            let Some(Source::Resource(resource, reader)) = context.layouts.source_of(&row) else { continue };
            let (number, indexes) = &wanted[&row.id];
            for index in indexes {
                if let Some(values) = reader.read(row.images[usize::from(*index)])
                    && let Some(id) = values.id(&context.resources[*resource].resource)
                {
                    images.insert((*number, *index), Image::new(id, values, &row));
                }
            }
        }
    }
    let mut image_of = |version: Version| match version {
        Version::Held { image, .. } => Ok(*image),
        Version::Spilled { row, image, .. } => images
            .remove(&(row, image))
            .ok_or_else(|| DbError::Unreadable("an outbox row vanished from its snapshot".into())),
    };
    let mut placed = Vec::with_capacity(changes.len());
    for NetChange { position, resource, old, new } in changes {
        let old_image = old.map(&mut image_of).transpose()?;
        let new_image = new.map(&mut image_of).transpose()?;
        if let Some(image) = new_image.as_ref().or(old_image.as_ref()) {
            placed.push(PlacedChange {
                position,
                key: (resource, image.id.clone()),
                old_image,
                new_image,
                old: None,
                new: None,
            });
        }
    }
    Ok(placed)
}

/// Every name by which some filter could know a changed column of a parent.
fn changed_fields_of_parents(context: &Context<'_>, changes: &[PlacedChange]) -> Set<(TenantId, Text)> {
    let mut words = Set::default();
    for change in changes.iter().filter(|change| context.resources[change.key.0].is_parent) {
        let (Some(old), Some(new)) = (&change.old, &change.new) else { continue };
        let resource = &context.resources[change.key.0].resource;
        for (field, _) in
            new.row().changes_since(old.row()).filter(|(field, _)| context.needed.contains(&resource.name, field))
        {
            let names = resource.column(field).into_iter().flat_map(|column| [&column.field, &column.name]);
            words.extend(names.map(|name| (new.tenant.clone(), name.clone())));
        }
    }
    words
}

/// Children that outlive their parent, or precede it, change hands with no event of their own. They can be counted
/// only if the tables show the end of these very changes. Otherwise every such parent is taken to have some.
async fn find_orphans(
    context: &Context<'_>,
    changes: &[PlacedChange],
    can_count: bool,
) -> Result<Map<(Position, Key), bool>, DbError> {
    let resources = context.resources;
    let mut parents: Vec<&PlacedChange> = Vec::new();
    let mut ids_by_child: Map<ResourceIndex, Vec<&str>> = Map::default();
    for change in changes
        .iter()
        .filter(|change| resources[change.key.0].is_parent && change.old.is_some() != change.new.is_some())
    {
        let children = resources.rules.catalog.children(&resources[change.key.0].resource.name);
        for child in
            children.filter(|(_, parent)| parent.may_orphan).filter_map(|(child, _)| resources.index_of(&child.name))
        {
            ids_by_child.entry(child).or_default().push(&change.key.1);
            parents.push(change);
        }
    }
    if parents.is_empty() || !can_count {
        return Ok(parents.iter().map(|parent| ((parent.position, parent.key.clone()), true)).collect());
    }

    let mut additions: Map<Key, Vec<(Position, i64)>> = Map::default();
    for change in changes.iter().filter(|change| ids_by_child.contains_key(&change.key.0)) {
        for (image, count) in [(&change.old_image, -1), (&change.new_image, 1)] {
            if let Some(parent) =
                image.as_ref().and_then(|image| resources.parent_key(&resources.placement(change.key.0, &image.row)))
            {
                additions.entry(parent).or_default().push((change.position, count));
            }
        }
    }
    let mut at_end: Map<Key, i64> = Map::default();
    for (child, ids) in ids_by_child {
        for (parent, count) in context.count_children(child, ids).await? {
            *at_end.entry(parent).or_default() += count;
        }
    }
    let has_orphans = |parent: &PlacedChange| {
        // Those that a new parent's own transaction adds have events of their own.
        let is_later =
            |position: Position| position > parent.position || (position == parent.position && parent.new.is_some());
        let added = additions.get(&parent.key).into_iter().flatten().filter(|(position, _)| is_later(*position));
        at_end.get(&parent.key).copied().unwrap_or(0) > added.map(|(_, count)| count).sum()
    };
    Ok(parents.iter().map(|parent| ((parent.position, parent.key.clone()), has_orphans(parent))).collect())
}
