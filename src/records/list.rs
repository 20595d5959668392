//! Pages of a collection, by key. Each way of being allowed is a branch with its own index.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::RecordError;
use super::request::{self, Admission, READ_ONLY, Record, Records};
use super::select::{self, Selection, alias};
use crate::access::{Era, Principal, Rule};
use crate::db::{DbError, literal};
use crate::filter::{Filter, Vocabulary};
use crate::model::catalog::Resource;
use crate::model::cursor::{Cursor, Feed};
use crate::model::grant::{Capability, Effect};
use crate::model::row::Row;
use crate::model::{Text, path};

const DEFAULT_PAGE_SIZE: usize = 100;
const LARGEST_PAGE_SIZE: usize = 1000;
/// A page ends early once it is this large.
const PAGE_BYTES: usize = 16 << 20;
/// The most rows asked for at once, when the evaluator turns most of them away.
const LARGEST_SCAN: usize = 8192;

pub struct ListQuery<'a> {
    pub filter: Option<&'a str>,
    pub max_page_size: Option<usize>,
    pub page_token: Option<&'a str>,
}

pub struct Page {
    pub results: Vec<Record>,
    pub next_page_token: Option<String>,
    pub last_event_id: String,
}

/// It holds nothing that the client was not already sent, so it needs no seal.
#[derive(Serialize, Deserialize)]
struct PageToken {
    last_event_id: String,
    after: Text,
    /// Of the path and the filter.
    query_digest: Vec<u8>,
}

impl PageToken {
    fn digest(path: &str, filter: Option<&str>) -> Vec<u8> {
        let query = format!("{path}?{}", filter.unwrap_or_default());
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, query.as_bytes()).as_ref()[..6].to_vec()
    }

    fn read(text: &str) -> Option<Self> {
        postcard::from_bytes::<Self>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?)
            .ok()
            .filter(|token| Cursor::parse(&token.last_event_id).is_some())
    }
}

impl Records<'_> {
    pub async fn list(&self, path: &str, query: &ListQuery<'_>) -> Result<Page, RecordError> {
        let mut attempts = self.attempts();
        loop {
            let outcome = self.try_list(&attempts.era()?, path, query).await;
            if let Some(outcome) = attempts.judge(outcome).await {
                return outcome;
            }
        }
    }

    async fn try_list(&self, era: &Era, path: &str, query: &ListQuery<'_>) -> Result<Page, RecordError> {
        let address = request::address(era, path)?;
        let source = query.filter.filter(|source| !source.trim().is_empty());
        let filter = source
            .map(|source| Filter::compile(source, Vocabulary::Exposed(address.resource)))
            .transpose()
            .map_err(RecordError::Filter)?;
        let query_digest = PageToken::digest(path, source);
        let token = query
            .page_token
            .filter(|text| !text.is_empty())
            .map(|text| {
                PageToken::read(text).filter(|token| token.query_digest == query_digest).ok_or(RecordError::PageToken)
            })
            .transpose()?;
        let size = query.max_page_size.filter(|size| *size > 0).unwrap_or(DEFAULT_PAGE_SIZE).min(LARGEST_PAGE_SIZE);

        let selection = Selection::new(&era.rules, &self.caller.identity, &address);
        let (lease, begin) = (self.database.lease().await?, request::begin(&selection, READ_ONLY));
        let (began, admission) = tokio::join!(biased; lease.batch_execute(&begin), self.admit(&lease, era, &selection));
        let (_, admission) = (began?, admission?);
        let scan = Scan::new(&selection, &admission, filter.as_ref());
        let (mut after, mut limit) = (token.as_ref().map(|token| token.after.clone()), size + 1);
        let (mut results, mut bytes, mut last_sent, mut has_more) = (Vec::new(), 0, Text::default(), false);
        'scan: while let Some(sql) = scan.sql(after.as_deref(), limit)? {
            let rows = lease.query_typed_raw(&sql, std::iter::empty::<(i32, _)>()).await;
            let mut rows = match rows.map_err(DbError::from) {
                Err(error) if error.state().starts_with("22") && token.is_some() => return Err(RecordError::PageToken),
                // A parent id or a tenant that is no value of its column.
                Err(error) if error.state().starts_with("22") => break,
                rows => std::pin::pin!(rows?),
            };
            let mut scanned = 0;
            while let Some(found) = futures_util::TryStreamExt::try_next(&mut rows).await? {
                let chain = selection.links(&found)?;
                (after, scanned) = (Some(chain[0].id.clone()), scanned + 1);
                let is_wanted = filter
                    .as_ref()
                    .is_none_or(|filter| filter.matches(&chain[0].row, &admission.principal.attributes) == Some(true));
                if !(is_wanted && selection.holds(&chain) && admission.may(era, &chain, Capability::Read)) {
                    continue;
                } else if results.len() == size || bytes >= PAGE_BYTES {
                    has_more = true;
                    break 'scan;
                }
                let record = Record::new(era, &chain);
                (bytes, last_sent) = (bytes + record.json.len(), chain[0].id.clone());
                results.push(record);
            }
            if scanned < limit {
                break;
            }
            limit = LARGEST_SCAN.min(limit * 4);
        }
        lease.commit().await?;
        self.settle(&admission, None).await?;

        let last_event_id = token.map_or_else(
            || Cursor { epoch: era.epoch, sequence: admission.head }.spelled_for(Feed::Record),
            |token| token.last_event_id,
        );
        let next = has_more.then(|| {
            postcard::to_stdvec(&PageToken { last_event_id: last_event_id.clone(), after: last_sent, query_digest })
        });
        Ok(Page {
            results,
            next_page_token: next.transpose().map_err(DbError::from)?.map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes)),
            last_event_id,
        })
    }
}

/// A query for a superset of what the caller may read.
struct Scan<'a> {
    selection: &'a Selection<'a>,
    caller: &'a Principal,
    /// Each of these must hold.
    conditions: Vec<String>,
    /// And one of these.
    branches: Vec<String>,
}

impl<'a> Scan<'a> {
    fn new(selection: &'a Selection<'a>, admission: &'a Admission, filter: Option<&Filter>) -> Self {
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
            .filter(|subject| subject.starts_with("tokens/") == for_token)
            .map(|subject| literal(subject))
            .collect();
        if let Some(key) = resource
            .key_columns()
            .next()
            .filter(|_| !subjects.is_empty() && self.caller.shared.contains(&resource.name))
        {
            let leading = if resource.key.len() == 1 {
                "record"
            } else {
                "replace(replace(split_part(record, ',', 1), '%2C', ','), '%25', '%')"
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
    fn sql(&self, after: Option<&str>, limit: usize) -> Result<Option<String>, RecordError> {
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
            (self.selection.columns(Some(&self.caller.shared)), format!("order by {key} limit {limit}"));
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
    rule.grant.subject.starts_with("tokens/")
}
