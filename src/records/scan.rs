//! A query for a superset of what the caller may read. Each allow is a branch of a union, so that it can use its own index.

use super::error::RecordError;
use super::select::{self, Selection, alias};
use crate::access::{Principal, Rule};
use crate::db::literal;
use crate::filter::Filter;
use crate::model::catalog::Resource;
use crate::model::grant::{Capability, Effect};
use crate::model::path;
use crate::model::row::Row;

pub struct Scan<'a> {
    selection: &'a Selection<'a>,
    caller: &'a Principal,
    /// Each of these must hold.
    conditions: Vec<String>,
    /// And one of these.
    branches: Vec<String>,
}

impl<'a> Scan<'a> {
    pub fn new(selection: &'a Selection<'a>, caller: &'a Principal, filter: Option<&Filter>) -> Self {
        let mut scan = Self { selection, caller, conditions: vec!["true".into()], branches: Vec::new() };
        if let Some(filter) = filter {
            scan.conditions.push(or_false(filter.preselect(selection.lineage[0], "t0", &caller.attributes, true)));
        }
        for depth in 0..selection.lineage.len() {
            scan.exclude_deleted(depth);
            scan.exclude_denied(depth);
        }
        if caller.identity.token.is_some() {
            scan.require_token_allow();
        }
        scan.branches = scan.user_branches();
        scan
    }

    fn exclude_deleted(&mut self, depth: usize) {
        let resource = self.selection.lineage[depth];
        let Some(deleted_when) = self.selection.rules.soft_delete(resource) else { return };
        let compiled = deleted_when.as_ref().ok();
        let is_live = compiled.and_then(|filter| filter.preselect(resource, &alias(depth), &Row::default(), false));
        self.conditions.push(or_false(is_live));
    }

    /// A superuser is bound only by the denies of the token in use.
    fn exclude_denied(&mut self, depth: usize) {
        for rule in self.rules(self.selection.lineage[depth], Effect::Deny) {
            if rule.grant.record.is_none() && (is_for_token(rule) || !self.caller.is_superuser) {
                self.conditions.push(or_false(self.preselect(rule, depth, false)));
            }
        }
    }

    /// A token needs an allow of its own, on the record or on any ancestor.
    fn require_token_allow(&mut self) {
        let allows = (0..self.selection.lineage.len()).flat_map(|depth| self.allow_conditions(depth, true));
        let alternatives: String = allows.map(|condition| format!(" or {condition}")).collect();
        self.conditions.push(format!("(false{alternatives})"));
    }

    /// One condition for each allow of the user's, and one for ownership.
    fn user_branches(&self) -> Vec<String> {
        let depth = self.selection.deciding_depth();
        let resource = self.selection.lineage[depth];
        let mut branches = self.allow_conditions(depth, false);
        if let Some(owner) = resource.owner.as_ref().and_then(|field| resource.column(field)) {
            branches.push(select::equals(&alias(depth), owner, &self.caller.identity.user));
        }
        if self.caller.is_superuser || branches.iter().any(|branch| branch == "true") {
            return vec!["true".into()];
        }
        branches
    }

    fn rules(&self, resource: &'a Resource, effect: Effect) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.caller.rules(self.selection.rules).filter(move |rule| {
            rule.grant.effect == effect && rule.grant.bears_on(Capability::Read) && rule.grant.covers(&resource.name)
        })
    }

    /// The rows on which the rule's filter may be `wanted`. `None` if the rule has no usable filter.
    fn preselect(&self, rule: &Rule, depth: usize, wanted: bool) -> Option<String> {
        let resource = self.selection.lineage[depth];
        rule.filter(&resource.name)?.as_ref().ok()?.preselect(resource, &alias(depth), &self.caller.attributes, wanted)
    }

    /// Conditions under which an allow on this link may match.
    fn allow_conditions(&self, depth: usize, for_token: bool) -> Vec<String> {
        let allows = self.rules(self.selection.lineage[depth], Effect::Allow);
        let mut conditions: Vec<String> = allows
            .filter(|rule| is_for_token(rule) == for_token)
            .filter_map(|rule| {
                if rule.grant.filter.is_none() { Some("true".into()) } else { self.preselect(rule, depth, true) }
            })
            .collect();
        if let Some(condition) = self.record_allow_condition(depth, for_token) {
            conditions.push(condition);
        }
        conditions
    }

    /// The rows that allows on single records may name. `None` if the caller can have no such allow.
    fn record_allow_condition(&self, depth: usize, for_token: bool) -> Option<String> {
        let resource = self.selection.lineage[depth];
        let subjects: Vec<String> = self
            .caller
            .subjects
            .iter()
            .filter(|subject| subject.is_token() == for_token)
            .map(|subject| literal(subject))
            .collect();
        if subjects.is_empty() || !self.caller.granted_resources.contains(&resource.name) {
            return None;
        }
        let key = resource.key_columns().next()?;
        let leading = match resource.key.len() {
            1 => "record".into(),
            parts => format!("(rowcast.split_key(record, {parts}))[1]"),
        };
        let ids = format!(
            "array(select {leading} from rowcast.allowed_records({}, {}, array[{}]) as record)",
            literal(&resource.name),
            literal(&self.caller.identity.tenant),
            subjects.join(", "),
        );
        Some(key.is_any_of(&alias(depth), &ids, key))
    }

    /// `None` if nothing could match.
    pub fn sql(&self, after: Option<&str>, limit: usize) -> Result<Option<String>, RecordError> {
        let resource = self.selection.lineage[0];
        let key = resource.key_columns().map(|column| format!("t0.{}", column.quoted())).collect::<Vec<_>>().join(", ");
        let mut common = format!("{} and {}", self.selection.source(), self.conditions.join(" and "));
        if let Some(after) = after {
            let values: Option<Vec<String>> = resource
                .key_columns()
                .zip(path::split_key(resource, after))
                .map(|(column, part)| select::typed(column, &part))
                .collect();
            let values = values.filter(|values| values.len() == resource.key.len()).ok_or(RecordError::PageToken)?;
            common += &format!(" and ({key}) > ({})", values.join(", "));
        }
        let columns = self.selection.columns(Some(&self.caller.granted_resources));
        let tail = format!("order by {key} limit {limit}");
        Ok(match self.branches.as_slice() {
            [] => None,
            [only] => Some(format!("select {columns} {common} and {only} {tail}")),
            branches => {
                let keys: Vec<String> =
                    branches.iter().map(|branch| format!("(select {key} {common} and {branch} {tail})")).collect();
                let positions =
                    (1..=resource.key.len()).map(|position| position.to_string()).collect::<Vec<_>>().join(", ");
                let names = resource
                    .key_columns()
                    .map(|column| format!("k.{}", column.quoted()))
                    .collect::<Vec<_>>()
                    .join(", ");
                Some(format!(
                    "select found.* from ({} order by {positions} limit {limit}) k, lateral (select {columns} {} and ({key}) = ({names}) offset 0) found order by {names}",
                    keys.join(" union "),
                    self.selection.source()
                ))
            }
        })
    }
}

fn or_false(condition: Option<String>) -> String {
    condition.unwrap_or("false".into())
}

fn is_for_token(rule: &Rule) -> bool {
    rule.grant.subject.is_token()
}
