//! A tenant's streams, filed under whatever could make a record theirs, so that an entry costs
//! its recipients and not the tenant's streams. The index only nominates; the viewer decides.

use std::hash::{BuildHasher, Hash};

use super::viewer::Viewer;
use crate::access::Rules;
use crate::filter::Term;
use crate::model::catalog::{Kind, Resource};
use crate::model::entry::{Body, Change};
use crate::model::grant::Effect;
use crate::model::{Map, ResourceName, Set, Subject, Text};

/// A digest of a subject, a resource, or a value in a resource's field. A collision only adds a nominee.
pub type Heading = u64;

#[derive(Default)]
pub struct Index {
    hasher: foldhash::quality::RandomState,
    seats: Map<Heading, Set<usize>>,
    /// The fields that some stream has been filed by: resource, field and kind.
    fields: Vec<(ResourceName, Text, Kind)>,
}

impl Index {
    fn heading(&self, of: impl Hash) -> Heading {
        self.hasher.hash_one(of)
    }

    fn subject(&self, subject: &Subject) -> Heading {
        self.heading((0u8, subject))
    }

    /// Files a stream, and returns where, for [`Self::remove`].
    pub fn insert(&mut self, seat: usize, viewer: &Viewer) -> Vec<Heading> {
        let mut headings: Vec<Heading> =
            viewer.principal.subjects.iter().map(|subject| self.subject(subject)).collect();
        let catalog = &viewer.rules.catalog;
        for resource in catalog.resources.values().filter(|resource| viewer.scope.watches(&resource.name)) {
            let decider = catalog.decider(resource);
            let own_terms = || {
                viewer
                    .scope
                    .filter
                    .as_ref()
                    .filter(|_| resource.parent().is_none())?
                    .1
                    .terms(&viewer.principal.attributes)
            };
            let Some(terms) = granted_terms(viewer, decider).or_else(own_terms) else {
                headings.push(self.heading((1u8, &decider.name)));
                continue;
            };
            for (field, kind, term) in terms {
                headings.push(self.heading((2u8, &decider.name, &field, term)));
                let field = (decider.name.clone(), field, kind);
                if !self.fields.contains(&field) {
                    self.fields.push(field);
                }
            }
        }
        headings.sort_unstable();
        headings.dedup();
        for heading in &headings {
            self.seats.entry(*heading).or_default().insert(seat);
        }
        headings
    }

    pub fn remove(&mut self, seat: usize, headings: &[Heading]) {
        for heading in headings {
            if self.seats.get_mut(heading).is_some_and(|seats| seats.remove(&seat) && seats.is_empty()) {
                self.seats.remove(heading);
            }
        }
    }

    /// Appends every seat that the entry could concern, some perhaps twice.
    pub fn nominate(&self, rules: &Rules, body: &Body, seats: &mut Vec<usize>) {
        let mut headings = smallvec::SmallVec::<[Heading; 8]>::new();
        match body {
            // Descendants with grants of their own could be anyone's.
            Body::Descendants { parent, .. }
                if rules
                    .catalog
                    .family(&parent.record().resource)
                    .any(|resource| resource.name != parent.record().resource && !resource.inherits()) =>
            {
                headings.push(self.subject(&Subject::everyone()));
            }
            Body::Change(change, _) | Body::Descendants { parent: change, .. } => {
                self.headings_of(rules, change, &mut |heading| headings.push(heading))
            }
            Body::Access(change) => headings.extend(change.keys().map(|subject| self.subject(subject))),
            Body::Catalog { .. } | Body::Reset { .. } => headings.push(self.subject(&Subject::everyone())),
        }
        headings.sort_unstable();
        headings.dedup();
        seats.extend(headings.iter().filter_map(|heading| self.seats.get(heading)).flatten());
    }

    fn headings_of(&self, rules: &Rules, change: &Change, add: &mut impl FnMut(Heading)) {
        for view in change.views() {
            let mut resolved = view.chain.iter().filter_map(|link| Some((link, rules.resource(&link.resource)?)));
            let Some((link, resource)) = resolved.find(|(_, resource)| !resource.inherits()) else { continue };
            add(self.heading((1u8, &resource.name)));
            if let Some(owner) = resource.owner.as_ref().and_then(|field| link.row.text(field)) {
                add(self.subject(&Subject::user(&owner.into())));
            }
            link.grants
                .iter()
                .filter(|grant| grant.effect == Effect::Allow)
                .for_each(|grant| add(self.subject(&grant.subject)));
            for (name, field, kind) in self.fields.iter().filter(|(name, ..)| *name == resource.name) {
                Term::all_of(link.row.get(field).unwrap_or("null"), *kind)
                    .for_each(|term| add(self.heading((2u8, name, field, term))));
            }
        }
        // Those whom this very transaction gives rights are still filed by their old ones.
        change
            .access
            .iter()
            .flat_map(|context| &context.own)
            .flat_map(|own| own.keys())
            .for_each(|subject| add(self.subject(subject)));
    }
}

/// The values by which grants on the whole resource let the caller in. `None` if any record might do.
fn granted_terms(viewer: &Viewer, decider: &Resource) -> Option<Vec<(Text, Kind, Term)>> {
    let caller = &viewer.principal;
    let allows = caller.rules(&viewer.rules).filter(|rule| {
        rule.grant.effect == Effect::Allow && rule.grant.covers(&decider.name) && !rule.grant.subject.is_token()
    });
    let terms = allows.map(|rule| {
        rule.filter(&decider.name)?.as_ref().map_or(Some(Vec::new()), |filter| filter.terms(&caller.attributes))
    });
    terms.collect::<Option<Vec<_>>>().filter(|_| !caller.is_superuser).map(|terms| terms.concat())
}
