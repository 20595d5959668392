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
            for term in Term::all_of(decider.row.get(field).unwrap_or("null"), *kind) {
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

/// The values that the client's own filter asks for. A child's are of no use, as its changes are looked up by its parent.
fn client_filter_terms(authorizer: &Authorizer, resource: &Resource) -> Option<Vec<FieldTerm>> {
    if resource.parent().is_some() {
        return None;
    }
    authorizer.subscription.filter.as_ref()?.compiled.terms(&authorizer.principal.attributes)
}
