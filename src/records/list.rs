//! Pages of a collection, by key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::error::RecordError;
use super::request::{self, READ_ONLY, Record, Records};
use super::scan::Scan;
use super::select::Selection;
use crate::access::Generation;
use crate::db::{DbError, ErrorKind};
use crate::filter::{Filter, Vocabulary};
use crate::model::RecordId;
use crate::model::cursor::{Cursor, Feed};
use crate::model::grant::Capability;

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
    after: RecordId,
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
            let outcome = self.try_list(&attempts.generation()?, path, query).await;
            if let Some(outcome) = attempts.judge(outcome).await {
                return outcome;
            }
        }
    }

    async fn try_list(&self, generation: &Generation, path: &str, query: &ListQuery<'_>) -> Result<Page, RecordError> {
        let address = request::address(generation, path)?;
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

        let selection = Selection::new(&generation.rules, &self.caller.identity, &address);
        let (lease, begin) = (self.database.lease().await?, request::begin(&selection, READ_ONLY));
        let (began, admission) =
            tokio::join!(biased; lease.batch_execute(&begin), self.admit(&lease, generation, &selection));
        let (_, admission) = (began?, admission?);
        let scan = Scan::new(&selection, &admission, filter.as_ref());
        let (mut after, mut limit) = (token.as_ref().map(|token| token.after.clone()), size + 1);
        let (mut results, mut bytes, mut last_sent, mut has_more) = (Vec::new(), 0, RecordId::default(), false);
        'scan: while let Some(sql) = scan.sql(after.as_deref(), limit)? {
            let rows = lease.query_typed_raw(&sql, std::iter::empty::<(i32, _)>()).await;
            let mut rows = match rows.map_err(DbError::from) {
                Err(error) if error.kind() == ErrorKind::InvalidValue && token.is_some() => {
                    return Err(RecordError::PageToken);
                }
                // A parent id or a tenant that is no value of its column.
                Err(error) if error.kind() == ErrorKind::InvalidValue => break,
                rows => std::pin::pin!(rows?),
            };
            let mut scanned = 0;
            while let Some(found) = futures_util::TryStreamExt::try_next(&mut rows).await? {
                let chain = selection.links(&found)?;
                (after, scanned) = (Some(chain[0].id.clone()), scanned + 1);
                let is_wanted = filter
                    .as_ref()
                    .is_none_or(|filter| filter.matches(&chain[0].row, &admission.principal.attributes) == Some(true));
                if !(is_wanted && selection.holds(&chain) && admission.may(generation, &chain, Capability::Read)) {
                    continue;
                } else if results.len() == size || bytes >= PAGE_BYTES {
                    has_more = true;
                    break 'scan;
                }
                let record = Record::new(generation, &chain);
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
            || Cursor { epoch: generation.epoch, sequence: admission.head }.spelled_for(Feed::Record),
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
