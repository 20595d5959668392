//! Side effects: records that were deleted, or only lost a reference, because what they referred to was deleted.

use std::sync::Arc;

use crate::model::order::Position;
use crate::model::row::Row;
use crate::model::{Map, Set, Text};
use crate::sequencer::ancestors::Ancestors;
use crate::sequencer::resources::{Key, ResourceIndex, Resources};

/// A record's delete, by a transaction.
pub type Delete = (Position, Key);

pub struct Referent<'a> {
    /// The referring field.
    pub field: &'a Text,
    pub key: Key,
    pub row: &'a Arc<Row>,
}

/// The records that a row referred to and that the transaction deleted.
pub fn deleted_referents<'a>(
    resources: &'a Resources,
    ancestors: &'a Ancestors<'_>,
    resource: ResourceIndex,
    row: &'a Row,
    position: Position,
) -> impl Iterator<Item = Referent<'a>> {
    resources[resource].resource.references.iter().filter_map(move |reference| {
        let key = (resources.index_of(&reference.resource)?, row.text(&reference.field)?.into());
        Some(Referent { field: &reference.field, row: ancestors.deleted_row(&key, position)?, key })
    })
}

/// Deleted records that refer to each other in a circle. If each counted as the other's side effect, nobody would
/// hear of any. They are what is left after peeling off, again and again, those whose causes are all accounted for.
pub fn circular_deletes(resources: &Resources, ancestors: &Ancestors<'_>) -> Set<Delete> {
    let mut causes_left: Map<Delete, usize> = Map::default();
    let mut referrers: Map<Delete, Vec<Delete>> = Map::default();
    for (position, key, row) in ancestors.deletes() {
        for referent in deleted_referents(resources, ancestors, key.0, row, position) {
            *causes_left.entry((position, key.clone())).or_default() += 1;
            referrers.entry((position, referent.key)).or_default().push((position, key.clone()));
        }
    }
    let mut accounted_for: Vec<Delete> =
        referrers.keys().filter(|delete| !causes_left.contains_key(delete)).cloned().collect();
    while let Some(cause) = accounted_for.pop() {
        for referrer in referrers.remove(&cause).into_iter().flatten() {
            let Some(left) = causes_left.get_mut(&referrer) else { continue };
            *left -= 1;
            if *left == 0 {
                causes_left.remove(&referrer);
                accounted_for.push(referrer);
            }
        }
    }
    causes_left.into_keys().collect()
}
