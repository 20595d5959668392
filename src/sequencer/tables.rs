//! The sequencer's reads of the application's tables. Each is checked, so that a rewritten table is never taken for
//! an empty one.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::context::Context;
use super::resources::{Key, ResourceIndex};
use crate::db::DbError;
use crate::image::ImageReader;
use crate::model::catalog::Column;
use crate::model::row::Row;
use crate::model::{RecordId, Set, path};
use crate::schema::shape;

/// A child's link to its parent.
struct Relation<'a> {
    referring: &'a Column,
    parent: ResourceIndex,
    key: &'a Column,
}

impl<'a> Context<'a> {
    fn relation(&self, child: ResourceIndex) -> Option<Relation<'a>> {
        let resource = &self.resources[child].resource;
        let parent = self.resources[child].parent?;
        let key = self.resources[parent].resource.key_columns().next()?;
        Some(Relation { referring: resource.column(resource.placement()?)?, parent, key })
    }

    /// Runs a query of one resource's table, whose `$1` is those of the ids that `column` could hold.
    async fn select_by_ids(
        &self,
        table: ResourceIndex,
        sql: &str,
        column: &Column,
        mut ids: Vec<&str>,
    ) -> Result<Vec<tokio_postgres::Row>, DbError> {
        ids.retain(|id| column.admits(id));
        let parameters = [(&ids as _, Type::TEXT_ARRAY)];
        let (rows, checked) = tokio::join!(
            biased;
            self.client.query_typed(sql, &parameters),
            shape::check_snapshot(self.client, &self.resources[table].relations)
        );
        let rows = rows?;
        checked?;
        Ok(rows)
    }

    /// The parents of these ids, for rows of `child`.
    pub async fn read_parents(&self, child: ResourceIndex, ids: Vec<&str>) -> Result<Vec<(Key, Arc<Row>)>, DbError> {
        let Some(Relation { referring, parent, key }) = self.relation(child) else { return Ok(Vec::new()) };
        let resource = &self.resources[parent].resource;
        let layout = self.needed.layout(resource).without_sent_values();
        let sql = format!(
            "select {} as image from {} t where {}",
            layout.sql("t"),
            resource.table,
            key.is_any_of("t", "$1", referring)
        );
        let reader = ImageReader::new(Some(&layout), &resource.columns);
        let found = self.select_by_ids(parent, &sql, key, ids).await?;
        let rows = found.iter().filter_map(|found| reader.read(found.get("image")));
        Ok(rows.filter_map(|row| Some(((parent, row.id(resource)?), Arc::new(row)))).collect())
    }

    /// How many rows of `child` name each of these parents.
    pub async fn count_children(&self, child: ResourceIndex, ids: Vec<&str>) -> Result<Vec<(Key, i64)>, DbError> {
        let Some(Relation { referring, parent, key }) = self.relation(child) else { return Ok(Vec::new()) };
        let sql = format!(
            "select {} as id, count(*) from {} t where {} group by t.{}",
            referring.id_sql("t"),
            self.resources[child].resource.table,
            referring.is_any_of("t", "$1", key),
            referring.quoted()
        );
        let rows = self.select_by_ids(child, &sql, referring, ids).await?;
        Ok(rows.iter().map(|row| ((parent, row.get("id")), row.get("count"))).collect())
    }

    /// Which of these ids have a row.
    pub async fn existing_ids(&self, index: ResourceIndex, ids: &[&RecordId]) -> Result<Set<RecordId>, DbError> {
        let resource = &self.resources[index].resource;
        let Some(first) = resource.key_columns().next() else { return Ok(Set::default()) };
        let sql = format!(
            "select {} as id from {} t where {}",
            resource.id_sql("t"),
            resource.table,
            first.is_any_of("t", "$1", first)
        );
        let leading: Vec<String> =
            ids.iter().filter_map(|id| path::split_key(resource, id).into_iter().next()).collect();
        let rows = self.select_by_ids(index, &sql, first, leading.iter().map(String::as_str).collect()).await?;
        Ok(rows.iter().map(|row| row.get("id")).collect())
    }
}
