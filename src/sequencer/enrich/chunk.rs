//! A chunk of a batch's changes, with what was looked up for them.

use crate::model::order::Position;
use crate::model::{Map, TenantId, Text, UserId};
use crate::sequencer::ancestors::Lineage;
use crate::sequencer::batch::{Batch, Image};
use crate::sequencer::lookups::Mentions;
use crate::sequencer::resources::Key;

/// A net change with its images in memory, and the lineage of each side that is somebody's record.
pub struct PlacedChange {
    pub position: Position,
    pub key: Key,
    pub old_image: Option<Image>,
    pub new_image: Option<Image>,
    pub old: Option<Lineage>,
    pub new: Option<Lineage>,
}

#[derive(Default)]
pub struct ChunkLookups {
    pub display_names: Map<(TenantId, UserId), Text>,
    /// Of the changed fields of parents.
    pub field_mentions: Mentions,
    /// For the parents that came or went, where children can exist without them: whether any other did.
    pub has_orphans: Map<(Position, Key), bool>,
}

impl PlacedChange {
    pub fn latest_image(&self) -> &Image {
        self.new_image.as_ref().or(self.old_image.as_ref()).expect("a net change has an old or a new side")
    }

    /// The actor and the origin.
    pub fn author<'a>(&'a self, batch: &'a Batch) -> (&'a Option<UserId>, &'a Option<Text>) {
        let image = self.latest_image();
        if image.actor.is_none()
            && image.origin.is_none()
            && let Some((actor, origin)) =
                batch.effects.get(&self.position).and_then(|effects| effects.late_actor.as_ref())
        {
            return (actor, origin);
        }
        (&image.actor, &image.origin)
    }
}
