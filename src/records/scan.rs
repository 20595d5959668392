//! A query for a superset of what the caller may read. Each way of being allowed is a branch with its own index.

use super::error::RecordError;
use super::request::Admission;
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
    pub fn new(selection: &'a Selection<'a>, admission: &'a Admission, filter: Option<&Filter>) -> Self {
        let caller = &*admission.principal;
        let mut scan = Self { selection, caller, conditions: vec!["true".into()], branches: Vec::new() };
        let or_false = |sql: Option<String>| sql.unwrap_or("false".into());
        scan.conditions.extend(
            filter.map(|filter| or_false(filter.preselect(selection.lineage[0], "t0", &caller.attributes, true))),
        );
        let mut token_ways = Vec::new();
        for (depth, resource) in selection.lineage.iter().enumerate() {
            let soft_delete = selection.rules.soft_delete(resource).map(|filter| {
                filter
                    .as_ref()
                    .ok()
                    .and_then(|filter| filter.preselect(resource, &alias(depth), &Row::default(), false))
            });
            scan.conditions.extend(soft_delete.map(or_false));
            let denies = scan
                .rules(resource, Effect::Deny)
                .filter(|rule| rule.grant.record.is_none() && (is_for_token(rule) || !caller.is_superuser));
            let escapes: Vec<String> = denies.map(|rule| or_false(scan.preselect(rule, depth, false))).collect();
            scan.conditions.extend(escapes);
            token_ways.extend(scan.ways(depth, true));
        }
        if caller.identity.token.is_some() {
            scan.conditions
                .push(format!("(false{})", token_ways.iter().map(|way| format!(" or {way}")).collect::<String>()));
        }
        let depth = selection.lineage.iter().position(|resource| !resource.inherits()).unwrap_or(0);
        let decider = selection.lineage[depth];
        scan.branches = scan.ways(depth, false);
        scan.branches.extend(
            decider
                .owner
                .iter()
                .filter_map(|field| decider.column(field))
                .map(|column| select::equals(&alias(depth), column, &caller.identity.user)),
        );
        if caller.is_superuser || scan.branches.iter().any(|branch| branch == "true") {
            scan.branches = vec!["true".into()];
        }
        scan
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
    fn ways(&self, depth: usize, for_token: bool) -> Vec<String> {
        let resource = self.selection.lineage[depth];
        let allows = self.rules(resource, Effect::Allow).filter(|rule| is_for_token(rule) == for_token);
        let mut ways: Vec<String> = allows
            .filter_map(|rule| {
                if rule.grant.filter.is_none() { Some("true".into()) } else { self.preselect(rule, depth, true) }
            })
            .collect();
        let subjects: Vec<String> = self
            .caller
            .subjects
            .iter()
            .filter(|subject| subject.is_token() == for_token)
            .map(|subject| literal(subject))
            .collect();
        if let Some(key) = resource
            .key_columns()
            .next()
            .filter(|_| !subjects.is_empty() && self.caller.granted_resources.contains(&resource.name))
        {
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
            ways.push(key.is_any_of(&alias(depth), &ids, key));
        }
        ways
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
        let (columns, tail) =
            (self.selection.columns(Some(&self.caller.granted_resources)), format!("order by {key} limit {limit}"));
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

fn is_for_token(rule: &Rule) -> bool {
    rule.grant.subject.is_token()
}
