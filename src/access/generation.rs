//! The history and the catalog that a gateway serves by.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use uuid::Uuid;

use super::rules::Rules;
use crate::db::DbError;

#[derive(Clone)]
pub struct Generation {
    pub epoch: Uuid,
    pub rules: Arc<Rules>,
    pub fingerprints: Arc<Fingerprints>,
}

/// What each watched table looked like when the catalog was fitted to it: by resource, and the directory's by table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints(pub BTreeMap<String, Fingerprint>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The table, its partitions and its composite and enum types.
    pub relations: Vec<u32>,
    /// `rowcast.fingerprint` of those.
    pub value: i64,
}

impl Generation {
    /// From `rowcast.observed`, which the sequencer keeps.
    pub async fn load(client: &Client, epoch: Uuid) -> Result<Self, DbError> {
        let row = client.query_typed_one("select version, catalog, fingerprints from rowcast.observed", &[]).await?;
        Ok(Self {
            epoch,
            rules: Arc::new(Rules::new(row.get("version"), serde_json::from_str(row.get("catalog"))?)),
            fingerprints: Arc::new(serde_json::from_str(row.get("fingerprints"))?),
        })
    }
}

impl Fingerprints {
    /// The fingerprint of several tables together.
    pub fn of<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Fingerprint {
        let mut sum = Fingerprint::default();
        for one in names.into_iter().filter_map(|name| self.0.get(name)) {
            sum.relations.extend(&one.relations);
            sum.value += one.value;
        }
        sum
    }

    pub fn of_all(&self) -> Fingerprint {
        self.of(self.0.keys().map(String::as_str))
    }
}
