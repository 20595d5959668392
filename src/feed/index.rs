//! A tenant's subscribers, indexed by whatever could let them read a record. An entry then costs time for
//! its recipients, and not for every stream of the tenant. The index finds candidates; the authorizer decides.
//!
//! Say that Sam's one grant is on tasks, with the filter `assignee == subject.id`. He is indexed under the subjects
//! `everyone` and `users/sam`, and under the value `task.assignee = "sam"`. A change to a task is looked up under
//! its resource, its owner, the subjects of its own grants, and its assignee.

use std::hash::BuildHasher;

use smallvec::SmallVec;

use super::authorizer::Authorizer;
use crate::access::Rules;
use crate::filter::{FieldTerm, Term};
use crate::model::catalog::{Kind, Resource};
use crate::model::entry::{Body, Change, View};
use crate::model::grant::Effect;
use crate::model::{Map, ResourceName, Set, Subject, Text};

/// A subscriber's slot in its tenant. It is reused once the subscriber has left.
pub type SubscriberId = usize;

/// The hash of a [`Key`]. A collision only adds a candidate.
pub type IndexKey = u64;

type IndexKeys = SmallVec<[IndexKey; 8]>;

#[derive(Hash)]
enum Key<'a> {
    Subject(&'a Subject),
    /// For subscribers who may be able to read any of its records.
    Resource(&'a ResourceName),
    Value {
        resource: &'a ResourceName,
        field: &'a Text,
        term: Term,
    },
}

#[derive(PartialEq)]
struct IndexedField {
    resource: ResourceName,
    field: Text,
    kind: Kind,
}

#[derive(Default)]
pub struct Index {
    hasher: foldhash::quality::RandomState,
    subscribers: Map<IndexKey, Set<SubscriberId>>,
    /// Every field that some subscriber has been indexed by.
    fields: Vec<IndexedField>,
}

impl Index {
    fn hash(&self, key: Key<'_>) -> IndexKey {
        self.hasher.hash_one(key)
    }

    fn subject_key(&self, subject: &Subject) -> IndexKey {
        self.hash(Key::Subject(subject))
    }

    /// Returns the subscriber's keys, which [`Self::remove`] needs.
    pub fn insert(&mut self, id: SubscriberId, authorizer: &Authorizer) -> Vec<IndexKey> {
        let mut keys: Vec<IndexKey> =
            authorizer.principal.subjects.iter().map(|subject| self.subject_key(subject)).collect();
        let catalog = &authorizer.rules.catalog;
        for resource in authorizer.subscription.resources_in(catalog) {
            let decider = catalog.decider(resource);
            match grant_terms(authorizer, decider).or_else(|| client_filter_terms(authorizer, resource)) {
                Some(terms) => keys.extend(terms.into_iter().map(|term| self.add_term(&decider.name, term))),
                None => keys.push(self.hash(Key::Resource(&decider.name))),
            }
        }
        keys.sort_unstable();
        keys.dedup();
        for key in &keys {
            self.subscribers.entry(*key).or_default().insert(id);
        }
        keys
    }

    /// Notes that changes must be looked up by this field, and returns the value's key.
    fn add_term(&mut self, resource: &ResourceName, FieldTerm { field, kind, term }: FieldTerm) -> IndexKey {
        let key = self.hash(Key::Value { resource, field: &field, term });
        let indexed = IndexedField { resource: resource.clone(), field, kind };
        if !self.fields.contains(&indexed) {
            self.fields.push(indexed);
        }
        key
    }

    pub fn remove(&mut self, id: SubscriberId, keys: &[IndexKey]) {
        for key in keys {
            let Some(subscribers) = self.subscribers.get_mut(key) else { continue };
            subscribers.remove(&id);
            if subscribers.is_empty() {
                self.subscribers.remove(key);
            }
        }
    }

    /// Appends every subscriber that the entry could concern, some perhaps twice.
    pub fn find_candidates(&self, rules: &Rules, body: &Body, candidates: &mut Vec<SubscriberId>) {
        let mut keys = IndexKeys::new();
        match body {
            // Descendants with grants of their own could be anyone's.
            Body::Descendants { parent, .. } if has_independent_descendants(rules, &parent.record().resource) => {
                keys.push(self.subject_key(&Subject::everyone()));
            }
            Body::Change(change, _) | Body::Descendants { parent: change, .. } => {
                self.push_change_keys(rules, change, &mut keys);
            }
            Body::Access(change) => keys.extend(change.keys().map(|subject| self.subject_key(subject))),
            Body::Catalog { .. } | Body::Reset { .. } => keys.push(self.subject_key(&Subject::everyone())),
        }
        keys.sort_unstable();
        keys.dedup();
        candidates.extend(keys.iter().filter_map(|key| self.subscribers.get(key)).flatten());
    }

    fn push_change_keys(&self, rules: &Rules, change: &Change, keys: &mut IndexKeys) {
        for view in change.views() {
            self.push_view_keys(rules, view, keys);
        }
        // Those who get their rights from this very transaction are still indexed by their old ones.
        if let Some(own) = change.access.as_ref().and_then(|access| access.own.as_ref()) {
            keys.extend(own.keys().map(|subject| self.subject_key(subject)));
        }
    }

    fn push_view_keys(&self, rules: &Rules, view: &View, keys: &mut IndexKeys) {
        let mut links = view.chain.iter().filter_map(|link| Some((link, rules.resource(&link.resource)?)));
        let Some((decider, resource)) = links.find(|(_, resource)| !resource.inherits()) else { return };
        keys.push(self.hash(Key::Resource(&resource.name)));
        if let Some(owner) = resource.owner.as_ref().and_then(|field| decider.row.text(field)) {
            keys.push(self.subject_key(&Subject::user(&owner.into())));
        }
        for grant in decider.grants.iter().filter(|grant| grant.effect == Effect::Allow) {
            keys.push(self.subject_key(&grant.subject));
        }
        for IndexedField { resource, field, kind } in
            self.fields.iter().filter(|indexed| indexed.resource == resource.name)
        {
            let Some(value) = decider.row.get(field) else {
                // The value was not captured, and could be anyone's.
                return keys.push(self.subject_key(&Subject::everyone()));
            };
            for term in Term::all_of(value, *kind) {
                keys.push(self.hash(Key::Value { resource, field, term }));
            }
        }
    }
}

fn has_independent_descendants(rules: &Rules, name: &ResourceName) -> bool {
    rules.catalog.family(name).any(|resource| resource.name != *name && !resource.inherits())
}

/// The values by which the caller's grants on the whole resource let them in. `None` if any record might do.
fn grant_terms(authorizer: &Authorizer, decider: &Resource) -> Option<Vec<FieldTerm>> {
    let caller = &authorizer.principal;
    if caller.is_superuser {
        return None;
    }
    // A token's grants only narrow its user's.
    let allows = caller.rules(&authorizer.rules).filter(|rule| {
        rule.grant.effect == Effect::Allow && rule.grant.covers(&decider.name) && !rule.grant.subject.is_token()
    });
    let mut terms = Vec::new();
    for rule in allows {
        // A filter that does not compile allows nothing.
        if let Ok(filter) = rule.filter(&decider.name)? {
            terms.extend(filter.terms(&caller.attributes)?);
        }
    }
    Some(terms)
}

/// The values that the client's own filter asks for. A child may be looked up by its parent's values, not its own.
fn client_filter_terms(authorizer: &Authorizer, resource: &Resource) -> Option<Vec<FieldTerm>> {
    if resource.parent().is_some() {
        return None;
    }
    authorizer.subscription.filter.as_ref()?.compiled.terms(&authorizer.principal.attributes)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::access::{Credential, Principal, decide};
    use crate::feed::subscription::Subscription;
    use crate::model::cursor::Feed;
    use crate::model::entry::{AccessContext, Link, Reset};
    use crate::model::fixtures::{body, catalog, change, link};
    use crate::model::grant::{AccessChange, Capability, Notice};
    use crate::model::interned::Interned;

    fn sam(grants: &[&str]) -> Authorizer {
        let rules = Arc::new(Rules::new(1, catalog()));
        let principal = Arc::new(Principal::sam(&rules, grants));
        let subscription = Subscription { feed: Feed::Record, resources: None, filter: None, side_effects: false };
        Authorizer::new(rules, principal, Credential::Stored, subscription)
    }

    fn project(owner: &str, assignee: &str, grants: &[&str]) -> Interned<Link> {
        link("project/1", json!({"owner": owner, "assignee": assignee, "status": "open"}), grants)
    }

    fn created(chain: &[Interned<Link>]) -> Body {
        body(change(&[], chain))
    }

    fn access_change(subject: &str) -> Interned<AccessChange> {
        Interned::new([(subject.into(), Notice::default())].into())
    }

    fn is_candidate(authorizer: &Authorizer, body: &Body) -> bool {
        let mut index = Index::default();
        index.insert(0, authorizer);
        let mut candidates = Vec::new();
        index.find_candidates(&authorizer.rules, body, &mut candidates);
        !candidates.is_empty()
    }

    #[test]
    fn a_private_record_finds_its_owner_and_those_it_is_granted_to() {
        let finds = |record| is_candidate(&sam(&[]), &created(&[record]));
        assert!(finds(project("sam", "kim", &[])));
        assert!(finds(project("kim", "kim", &["allow read project/1 groups/cooks"])));
        assert!(!finds(project("kim", "sam", &[])));
        assert!(!finds(project("kim", "kim", &["allow read project/1 users/alex", "deny read project/1 users/sam"])));
    }

    #[test]
    fn a_superuser_is_found_for_every_record_that_they_subscribe_to() {
        let mut superuser = sam(&[]);
        Arc::make_mut(&mut superuser.principal).is_superuser = true;
        let others = created(&[project("kim", "kim", &[])]);
        assert!(is_candidate(&superuser, &others));
        superuser.subscription.resources = Some(vec!["note".into()]);
        assert!(!is_candidate(&superuser, &others));
    }

    #[test]
    fn a_filtered_grant_is_found_by_its_value_on_either_side_of_a_change() {
        let assignee = sam(&["allow read project users/sam assignee == subject.id"]);
        let finds =
            |old, new| is_candidate(&assignee, &body(change(&[project("kim", old, &[])], &[project("kim", new, &[])])));
        assert!(finds("sam", "alex"));
        assert!(finds("alex", "sam"));
        assert!(!finds("alex", "kim"));
    }

    #[test]
    fn a_clients_filter_narrows_a_grant_on_the_whole_resource() {
        let mut reader = sam(&["allow read project users/sam"]);
        reader.subscription.set_filter(reader.rules.resource("project").unwrap(), "assignee == 'alex'").unwrap();
        assert!(is_candidate(&reader, &created(&[project("kim", "alex", &[])])));
        assert!(!is_candidate(&reader, &created(&[project("kim", "kim", &[])])));
    }

    #[test]
    fn a_clients_filter_on_a_child_is_not_applied_to_its_parent() {
        let mut reader = sam(&["allow read project users/sam"]);
        reader.subscription.set_filter(reader.rules.resource("task").unwrap(), "assignee == 'alex'").unwrap();
        let task = link("task/1", json!({"assignee": "alex"}), &[]);
        assert!(is_candidate(&reader, &created(&[task, project("kim", "kim", &[])])));
    }

    #[test]
    fn grants_that_let_nobody_in_add_no_candidate() {
        for grant in ["allow read * tokens/t", "deny read * users/sam", "allow read * users/sam no_such_column == 1"] {
            assert!(!is_candidate(&sam(&[grant]), &created(&[project("kim", "kim", &[])])), "{grant}");
        }
    }

    #[test]
    fn whoever_may_read_a_record_is_a_candidate() {
        let filters = [
            "",
            " assignee == subject.id",
            " assignee != subject.id",
            " assignee in ['alex', 'sam']",
            " assignee == null",
            " assignee == 'alex' || status == 'open'",
            " assignee == 'alex' || status.startsWith('o')",
            " assignee == 'alex' && status == 'open'",
        ];
        let mut readable = 0;
        for target in ["*", "project", "project/1", "note"] {
            for filter in filters {
                let reader = sam(&[&format!("allow read {target} groups/cooks{filter}")]);
                for chain in chains() {
                    if decide(&reader.rules, &reader.principal, &chain, Capability::Read).permits() {
                        readable += 1;
                        assert!(is_candidate(&reader, &created(&chain)), "{target}{filter}: {chain:?}");
                    }
                }
            }
        }
        assert!(readable > 100);
    }

    /// Each kind of record, with its fields unlike its parent's in every way.
    fn chains() -> Vec<Vec<Interned<Link>>> {
        let rows = [json!("sam"), json!("alex"), json!(null)]
            .map(|assignee| json!({"owner": "kim", "assignee": assignee, "status": "open"}));
        let mut chains = Vec::new();
        for above in &rows {
            let project = link("project/1", above.clone(), &[]);
            chains.push(vec![project.clone()]);
            for own in &rows {
                chains.extend(["task/1", "note/1"].map(|child| vec![link(child, own.clone(), &[]), project.clone()]));
            }
        }
        chains
    }

    #[test]
    fn someone_given_rights_by_the_changes_own_transaction_is_found() {
        let mut change = change(&[], &[project("kim", "kim", &[])]);
        change.access =
            Some(Interned::new(AccessContext { own: Some(access_change("users/sam")), racing: Vec::new() }));
        assert!(is_candidate(&sam(&[]), &body(change)));
    }

    #[test]
    fn an_access_change_finds_its_subjects_and_a_reset_finds_all() {
        let finds = |body| is_candidate(&sam(&[]), &body);
        assert!(finds(Body::Access(access_change("groups/cooks"))));
        assert!(!finds(Body::Access(access_change("users/kim"))));
        assert!(finds(Body::Reset { reason: Reset::BulkChange, resources: Vec::new() }));
        assert!(finds(Body::Catalog { version: 2, refetch: Vec::new() }));
    }

    #[test]
    fn a_parents_change_finds_all_only_if_some_descendant_does_not_inherit() {
        let finds = |chain: &[Interned<Link>]| {
            is_candidate(&sam(&[]), &Body::Descendants { parent: Interned::new(change(chain, chain)), moved: true })
        };
        assert!(finds(&[project("kim", "kim", &[])]));
        assert!(!finds(&[link("task/1", json!({}), &[]), project("kim", "kim", &[])]));
    }

    #[test]
    fn removing_a_subscriber_leaves_the_others_and_nothing_of_its_own() {
        let reader = sam(&["allow read project users/sam"]);
        let mut index = Index::default();
        let keys = [0, 1].map(|id| index.insert(id, &reader));
        index.remove(0, &keys[0]);
        let mut candidates = Vec::new();
        index.find_candidates(&reader.rules, &created(&[project("kim", "kim", &[])]), &mut candidates);
        assert_eq!(candidates, [1]);
        index.remove(1, &keys[1]);
        assert!(index.subscribers.is_empty());
    }
}
