//! The part of `rowcast.toml` that `migrate` stores, so that all gateways agree on it.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::grant::{Capability, Effect};
use super::verb::Verb;
use super::{ResourceName, Subject, TenantId, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub resources: BTreeMap<ResourceName, ResourceSpec>,
    pub grants: Vec<GrantSpec>,
    pub directory: DirectorySpec,
    pub notify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectorySpec {
    pub users: Option<String>,
    pub members: Option<String>,
    pub grants: Option<String>,
    pub watch: Vec<WatchSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchSpec {
    pub table: String,
    pub tenant: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResourceSpec {
    pub table: String,
    pub plural: Text,
    pub tenant: Option<String>,
    pub tenant_id: Option<TenantId>,
    pub parent: Option<ParentSpec>,
    pub inherit: Option<bool>,
    pub owner: Option<String>,
    #[serde(default)]
    pub hidden: Vec<String>,
    pub columns: Option<Vec<String>>,
    pub key: Option<Vec<String>>,
    #[serde(default)]
    pub rename: BTreeMap<String, Text>,
    pub deleted_when: Option<Text>,
    #[serde(default)]
    pub writable: bool,
    #[serde(default)]
    pub events: Vec<EventSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ParentSpec {
    pub resource: ResourceName,
    pub column: String,
    pub inherit: Option<bool>,
}

/// A named event of the thin feed. In a catalog, its column names are field names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventSpec {
    pub name: Text,
    #[serde(deserialize_with = "one_or_many")]
    pub on: Vec<Verb>,
    #[serde(default)]
    pub changed: Vec<Text>,
    pub when: Option<Text>,
    pub becomes: Option<Text>,
    pub data: Option<IndexMap<Text, Text>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantSpec {
    pub subject: Subject,
    pub target: Text,
    #[serde(default)]
    pub capability: Capability,
    #[serde(default)]
    pub effect: Effect,
    pub filter: Option<Text>,
}

/// Written out because an untagged enum would hide which word was misspelt.
fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Verb>, D::Error> {
    struct Verbs;
    impl<'de> Visitor<'de> for Verbs {
        type Value = Vec<Verb>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("created, updated, deleted, or a list of these")
        }

        fn visit_str<E: Error>(self, word: &str) -> Result<Vec<Verb>, E> {
            Verb::deserialize(StrDeserializer::new(word)).map(|verb| vec![verb])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Vec<Verb>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(words))
        }
    }
    deserializer.deserialize_any(Verbs)
}
