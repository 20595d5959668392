//! What each layout's images are of, and how to read them under today's catalog.

use tokio_postgres::Client;

use super::row::{Operation, OutboxRow};
use crate::db::DbError;
use crate::directory::{WatchedChanges, WatchedImage};
use crate::image::{ImageReader, Layout};
use crate::model::Map;
use crate::model::catalog::{Catalog, Health};
use crate::model::directory::Watch;
use crate::model::order::Position;
use crate::sequencer::resources::{ResourceIndex, Resources};

pub struct Layouts(Map<i64, Source>);

pub enum Source {
    Resource(ResourceIndex, ImageReader),
    Directory(Box<WatchedTable>),
}

pub struct WatchedTable {
    index: usize,
    watch: Watch,
    reader: ImageReader,
    /// Its images are what a query would make of the same rows today.
    is_current: bool,
}

impl Layouts {
    /// `defined` is the catalog as `migrate` stored it.
    pub async fn load(client: &Client, resources: &Resources, defined: &Catalog) -> Result<Self, DbError> {
        let watches = &resources.rules.catalog.directory.watch;
        let mut sources = Map::default();
        for row in client.query_typed("select id, source, is_directory, fields from rowcast.layouts", &[]).await? {
            let layout: Option<Layout> = row.get::<_, Option<&str>>("fields").map(serde_json::from_str).transpose()?;
            let name: &str = row.get("source");
            let source = if row.get("is_directory") {
                watches.iter().position(|watch| watch.table == name).map(|index| {
                    let watch = watches[index].clone();
                    let reader = ImageReader::new(layout.as_ref(), &watch.columns);
                    let is_current = layout == Some(Layout::new(&watch.columns, |_| true));
                    Source::Directory(Box::new(WatchedTable { index, watch, reader, is_current }))
                })
            } else {
                resources.index_of(name).map(|index| {
                    // A withheld resource may have lost its key's name, but what was captured before is still evidence.
                    let fitted = &resources[index].resource;
                    let resource = if fitted.health == Health::Withheld { &defined.resources[name] } else { fitted };
                    Source::Resource(index, ImageReader::new(layout.as_ref(), &resource.columns))
                })
            };
            if let Some(source) = source {
                sources.insert(row.get("id"), source);
            }
        }
        Ok(Self(sources))
    }

    /// `None` if the row is of no table, or of one that is no longer watched.
    pub fn source_of(&self, row: &OutboxRow<'_>) -> Option<&Source> {
        self.0.get(&row.layout?)
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Source) -> bool) -> Vec<i64> {
        self.0.iter().filter(|(_, source)| is_wanted(source)).map(|(id, _)| *id).collect()
    }
}

impl WatchedTable {
    pub fn add_to(&self, changes: &mut WatchedChanges, position: Position, row: &OutboxRow<'_>) {
        if row.operation == Operation::Truncate {
            changes.add_truncate(&self.watch, position);
        }
        let image = |index: usize| {
            let text = row.images[index];
            let is_plain = self.is_current && text.starts_with('(');
            WatchedImage { row: self.reader.read(text), text: is_plain.then_some(text) }
        };
        for pair in row.pairs() {
            changes.add(self.index, &self.watch, position, pair.old.map(image), pair.new.map(image));
        }
    }
}
