//! A transaction's writes to the access tables, as news for the subjects that they concern.

use indexmap::IndexMap;
use serde::Deserialize;

use super::ledger::{Ledger, Shelf};
use super::order::{Moment, Place};
use super::sources::Sources;
use crate::access::stored::{StoredToken, StoredUser};
use crate::db::DbError;
use crate::model::grant::{AccessChange, Delta, Grant};
use crate::model::row::Row;
use crate::model::{Map, ResourceName, Set, Subject, Text, TokenId, UserId};

pub struct AccessRow {
    pub tenant: Text,
    is_new: bool,
    is_update: bool,
    item: Item,
}

#[derive(Clone)]
enum Item {
    User(StoredUser),
    SessionEnd { user: UserId, at: f64 },
    Member { user: UserId, group: Subject },
    Token { id: TokenId, expires_at: Option<f64> },
    Grant { grant: Grant, record_existed: bool },
}

#[derive(Deserialize)]
struct Columns {
    #[serde(default)]
    id: Text,
    #[serde(default)]
    user_id: UserId,
    #[serde(default)]
    group_id: Text,
    #[serde(default)]
    ended_at: f64,
    #[serde(default)]
    record_existed: bool,
}

/// Where a tenant's filters mention a word: the resources that those grants are on (`None` is `*`).
pub type Mentions = Map<(Text, Text), Vec<Option<ResourceName>>>;

impl AccessRow {
    /// An outbox row's old and new sides.
    pub fn read(tenant: Text, table: &str, old: Option<&str>, new: Option<&str>) -> Result<Vec<Self>, DbError> {
        let sides = [(old, false), (new, true)].into_iter().filter_map(|(json, is_new)| Some((json?, is_new)));
        let rows = sides.map(|(json, is_new)| {
            let columns: Columns = serde_json::from_str(json)?;
            let item = match table {
                "users" => Item::User(serde_json::from_str(json)?),
                "session_ends" => Item::SessionEnd { user: columns.user_id, at: columns.ended_at },
                "members" => Item::Member { user: columns.user_id, group: Subject::group(&columns.group_id) },
                "tokens" => Item::Token {
                    id: columns.id.into(),
                    expires_at: serde_json::from_str::<StoredToken>(json)?.expires_at(),
                },
                _ => Item::Grant { grant: serde_json::from_str(json)?, record_existed: columns.record_existed },
            };
            Ok(Self { tenant: tenant.clone(), is_new, is_update: old.and(new).is_some(), item })
        });
        rows.collect()
    }

    pub fn grant(&self) -> Option<&Grant> {
        match &self.item {
            Item::Grant { grant, .. } => Some(grant),
            _ => None,
        }
    }

    pub fn joined_group(&self) -> Option<&Subject> {
        match &self.item {
            Item::Member { group, .. } if self.is_new => Some(group),
            _ => None,
        }
    }

    /// The attributes of a user that is being replaced, which filters may mention.
    pub fn attribute_names(&self) -> Vec<Text> {
        match &self.item {
            Item::User(user) if self.is_update => attributes(user).fields().map(|(name, _)| name.into()).collect(),
            _ => Vec::new(),
        }
    }

    pub fn enter(&self, ledger: &mut Ledger, sources: &Sources, place: Place) {
        let Item::Grant { grant, record_existed } = &self.item else { return };
        match shelf_of(sources, &self.tenant, grant) {
            Some(shelf) if self.is_new => ledger.made(shelf, &self.tenant, grant, place, *record_existed),
            Some(shelf) => ledger.revoked(shelf, &self.tenant, grant, place),
            None => {}
        }
    }

    fn identity(&self) -> (&Text, u8, &str, &str) {
        match &self.item {
            Item::User(user) => (&self.tenant, 0, &user.id, ""),
            Item::SessionEnd { user, .. } => (&self.tenant, 1, user, ""),
            Item::Member { user, group } => (&self.tenant, 2, user, group),
            Item::Token { id, .. } => (&self.tenant, 3, id, ""),
            Item::Grant { grant, .. } => (&self.tenant, 4, &grant.id, ""),
        }
    }
}

pub fn shelf_of(sources: &Sources, tenant: &Text, grant: &Grant) -> Option<Shelf> {
    match (&grant.resource, &grant.record) {
        (Some(resource), Some(id)) => Some(Shelf::Record((sources.index_of(resource)?, id.clone()))),
        _ => Some(Shelf::Subject(tenant.clone(), grant.subject.clone())),
    }
}

fn attributes(user: &StoredUser) -> Row {
    Row::from_object(&user.to_user().attributes).unwrap_or_default()
}

pub struct Notices<'a> {
    pub sources: &'a Sources,
    pub ledger: &'a Ledger,
    pub mentions: &'a Mentions,
    /// Records that the transaction deleted. A grant that went with one is no news.
    pub deleted: &'a Set<Shelf>,
}

impl Notices<'_> {
    /// The transaction's net effect, by tenant.
    pub fn of(&self, rows: &[AccessRow], place: Place) -> Map<Text, AccessChange> {
        let mut nets: IndexMap<_, (Option<&Item>, Option<&Item>)> = IndexMap::new();
        for row in rows {
            let (_, new) = nets.entry(row.identity()).or_insert(((!row.is_new).then_some(&row.item), None));
            *new = row.is_new.then_some(&row.item);
        }
        let mut changes: Map<Text, AccessChange> = Map::default();
        for ((tenant, ..), (old, new)) in nets {
            let change = changes.entry(tenant.clone()).or_default();
            self.tell(tenant, old, new, place, &mut |subject, delta, refetch| {
                let notice = change.entry(subject).or_default();
                notice.deltas.extend(delta);
                notice.refetch.extend(refetch);
                notice.refetch.sort_unstable();
                notice.refetch.dedup();
            });
        }
        changes
    }

    fn tell(
        &self,
        tenant: &Text,
        old: Option<&Item>,
        new: Option<&Item>,
        place: Place,
        tell: &mut impl FnMut(Subject, Option<Delta>, Vec<ResourceName>),
    ) {
        let catalog = &self.sources.rules.catalog;
        let everything = || catalog.covered_by(None);
        match (old, new) {
            (Some(Item::User(old)), Some(Item::User(new))) if old.superuser == new.superuser => {
                let (before, after) = (attributes(old), attributes(new));
                let targets = after
                    .changes_since(&before)
                    .chain(before.changes_since(&after))
                    .filter_map(|(name, _)| self.mentions.get(&(tenant.clone(), name.into())))
                    .flatten();
                tell(
                    Subject::user(&new.id),
                    Some(Delta::User(Some(new.to_user()))),
                    targets.flat_map(|target| catalog.covered_by(target.as_deref())).collect(),
                );
            }
            (_, Some(Item::User(user))) => {
                tell(Subject::user(&user.id), Some(Delta::User(Some(user.to_user()))), everything())
            }
            (Some(Item::User(user)), None) => tell(Subject::user(&user.id), Some(Delta::User(None)), everything()),
            (_, Some(Item::SessionEnd { user, at })) => {
                tell(Subject::user(user), Some(Delta::SessionsEnded(*at)), Vec::new())
            }
            (None, Some(Item::Member { user, group })) => {
                let grants = self.ledger.grants(
                    &Shelf::Subject(tenant.clone(), group.clone()),
                    tenant,
                    Moment::before(place),
                    None,
                );
                tell(Subject::user(user), Some(Delta::Joined { group: group.clone(), grants }), everything());
            }
            (Some(Item::Member { user, group }), None) => {
                tell(Subject::user(user), Some(Delta::Left { group: group.clone() }), everything())
            }
            (Some(_), Some(Item::Token { id, expires_at })) => {
                tell(Subject::token(id), Some(Delta::TokenExpires(*expires_at)), Vec::new())
            }
            (Some(Item::Token { id, .. }), None) => tell(Subject::token(id), Some(Delta::TokenRevoked), Vec::new()),
            _ => {
                for (item, is_new) in [(old, false), (new, true)] {
                    let Some(Item::Grant { grant, .. }) = item else { continue };
                    let delta = match (&grant.record, is_new) {
                        (None, false) => Some(Delta::Revoked { grant: grant.id.clone() }),
                        (None, true) => Some(Delta::Granted(grant.clone())),
                        (Some(_), _) => {
                            grant.resource.clone().filter(|_| is_new).map(|resource| Delta::RecordGranted { resource })
                        }
                    };
                    let went_with_record =
                        shelf_of(self.sources, tenant, grant).is_some_and(|shelf| self.deleted.contains(&shelf));
                    tell(
                        grant.subject.clone(),
                        delta,
                        if went_with_record { Vec::new() } else { catalog.covered_by(grant.resource.as_deref()) },
                    );
                }
            }
        }
    }
}
