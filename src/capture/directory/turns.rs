//! A batch's changes to the directory's watched tables, and those tables as they stood in between.

use std::collections::BTreeMap;

use super::super::order::{Order, Place};
use crate::db::literal;
use crate::model::directory::{Directory, text_array};
use crate::model::row::Row;
use crate::model::{Map, Set, Text};

/// With more images than this, earlier states are not rebuilt.
const MOST_IMAGE_BYTES: usize = 1 << 20;

/// A tenant, or (`None`) all of them.
pub type Whose = Option<Text>;

#[derive(Default)]
pub struct Turns {
    /// Whose directory each transaction may have changed.
    pub scopes: BTreeMap<Place, Set<Whose>>,
    /// Each version of a row that a transaction added (1) or took away (-1), by its table's index.
    images: Vec<(Place, usize, String, i32)>,
    image_bytes: usize,
    lacks_images: bool,
}

/// For each scope, the first and the last of some transactions.
#[derive(Default)]
pub struct Spans(Map<Whose, (Place, Place)>);

impl Turns {
    /// With neither image, it is a truncate.
    pub fn add(&mut self, directory: &Directory, place: Place, table: &str, old: Option<&str>, new: Option<&str>) {
        let Some(index) = directory.watch.iter().position(|watch| watch.table == table) else { return };
        if old.is_some() && old == new {
            return;
        }
        let scope = self.scopes.entry(place).or_default();
        if old.or(new).is_none() {
            scope.insert(None);
            self.lacks_images = true;
        }
        for (image, step) in [(old, -1), (new, 1)].into_iter().filter_map(|(image, step)| Some((image?, step))) {
            let named = directory.watch[index].tenant.as_ref().and_then(|column| {
                let row = Row::from_object(image).ok()?;
                row.get(column).map(|_| row.text(column).map(Text::from))
            });
            // A row whose tenant is null is in nobody's directory.
            scope.extend(named.map_or(Some(None), |tenant| tenant.map(Some)));
            self.image_bytes += image.len();
            self.lacks_images |= self.image_bytes > MOST_IMAGE_BYTES;
            self.images.extend((!self.lacks_images).then(|| (place, index, image.into(), step)));
        }
    }

    /// The transactions whose outcome a later one may have overwritten, if it can be rebuilt.
    pub fn overtaken(&self) -> Vec<Place> {
        let (mut later, mut places) = (Set::<&Whose>::default(), Vec::new());
        for (place, scope) in self.scopes.iter().rev().filter(|_| !self.lacks_images) {
            let meets = |whose: &Whose| {
                later.contains(whose) || later.contains(&None) || (whose.is_none() && !later.is_empty())
            };
            places.extend(scope.iter().any(meets).then_some(*place));
            later.extend(scope);
        }
        places.reverse();
        places
    }

    /// A `with` clause that shows the watched tables as that transaction left them.
    pub fn as_after(&self, directory: &Directory, place: Place) -> String {
        directory.shadows(|index, watch| {
            let mut since: Map<&str, i32> = Map::default();
            for (.., image, step) in self.images.iter().filter(|(at, table, ..)| *at > place && *table == index) {
                *since.entry(image).or_default() += step;
            }
            let added = since.iter().filter(|(_, count)| **count > 0);
            let removed = since.iter().flat_map(|(image, count)| (*count..0).map(|_| *image));
            let table = &watch.table;
            let mut stood =
                format!("to_json(t.*)::text <> all ({})", text_array(added.clone().map(|(image, _)| image)));
            // Without a key, an equal row may have been there all along.
            for (image, count) in added.filter(|_| !watch.is_keyed) {
                stood += &format!(
                    " or t.ctid = any (array(select ctid from {table} u where to_json(u.*)::text = {} offset {count}))",
                    literal(image)
                );
            }
            let restored =
                format!("unnest({}) image, json_populate_record(null::{table}, image::json) r", text_array(removed));
            (!since.is_empty())
                .then(|| format!("select * from {table} t where {stood} union all select r.* from {restored}"))
        })
    }

    pub fn spans(&self) -> Spans {
        let mut spans = Spans::default();
        for (place, scope) in &self.scopes {
            scope.iter().for_each(|whose| spans.widen(whose.clone(), *place));
        }
        spans
    }
}

impl Spans {
    pub fn widen(&mut self, whose: Whose, place: Place) {
        let (first, last) = self.0.entry(whose).or_insert((place, place));
        (*first, *last) = (place.min(*first), place.max(*last));
    }

    pub fn scope(&self) -> impl Iterator<Item = &Whose> {
        self.0.keys()
    }

    pub fn of(&self, tenant: &Text) -> Option<(Place, Place)> {
        let spans = [self.0.get(&None), self.0.get(&Some(tenant.clone()))].into_iter().flatten().copied();
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether the tenant's directory, when this transaction committed, was in a state that nobody saw.
    pub fn cloud(&self, tenant: &Text, place: Place, order: &Order) -> bool {
        !self.0.is_empty()
            && self.of(tenant).is_some_and(|(first, last)| {
                first < last && place <= last && (place >= first || order.races(place, first))
            })
    }
}
