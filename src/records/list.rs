//! Pages of a collection, by key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use super::error::RecordError;
use super::record::Record;
use super::request::{self, READ_ONLY, Records, Rights};
use super::scan::Scan;
use super::select::Selection;
use crate::access::Generation;
use crate::db::{DbError, ErrorKind};
use crate::filter::{Filter, Vocabulary};
use crate::model::RecordId;
use crate::model::catalog::Resource;
use crate::model::cursor::{Cursor, Feed};
use crate::model::entry::Chain;
use crate::model::grant::Capability;

const DEFAULT_PAGE_SIZE: usize = 100;
const LARGEST_PAGE_SIZE: usize = 1000;
/// A page ends early once it is this large.
const PAGE_BYTES: usize = 16 << 20;
/// The most rows asked for at once, when most of them turn out not to be results.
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

/// It holds nothing that the client was not already sent, so it needs no signature.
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

    /// `None` if it is malformed, or was issued for another query.
    fn decode(text: &str, query_digest: &[u8]) -> Option<Self> {
        let token: Self = postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        Cursor::parse(&token.last_event_id)?;
        (token.query_digest == query_digest).then_some(token)
    }

    fn encode(&self) -> Result<String, DbError> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(self)?))
    }
}

/// A [`ListQuery`] that has been checked.
struct ParsedQuery {
    filter: Option<Filter>,
    size: usize,
    token: Option<PageToken>,
    digest: Vec<u8>,
}

impl ListQuery<'_> {
    fn parse(&self, path: &str, resource: &Resource) -> Result<ParsedQuery, RecordError> {
        let source = self.filter.filter(|source| !source.trim().is_empty());
        let filter = source
            .map(|source| Filter::compile(source, Vocabulary::Exposed(resource)))
            .transpose()
            .map_err(RecordError::Filter)?;
        let digest = PageToken::digest(path, source);
        let token = match self.page_token {
            None | Some("") => None,
            Some(text) => Some(PageToken::decode(text, &digest).ok_or(RecordError::PageToken)?),
        };
        let size = self.max_page_size.filter(|size| *size > 0).unwrap_or(DEFAULT_PAGE_SIZE).min(LARGEST_PAGE_SIZE);
        Ok(ParsedQuery { filter, size, token, digest })
    }
}

impl Records<'_> {
    pub async fn list(&self, path: &str, query: &ListQuery<'_>) -> Result<Page, RecordError> {
        self.retry(|generation| async move { self.try_list(&generation, path, query).await }).await
    }

    async fn try_list(&self, generation: &Generation, path: &str, query: &ListQuery<'_>) -> Result<Page, RecordError> {
        let address = request::address(generation, path)?;
        let query = query.parse(path, address.resource)?;
        let selection = Selection::new(&generation.rules, &self.caller.identity, &address);
        let begin = request::begin(&selection, READ_ONLY);

        let lease = self.database.lease().await?;
        let (began, rights) =
            tokio::join!(biased; lease.batch_execute(&begin), self.load_rights(&lease, generation, &selection));
        began?;
        let rights = rights?;
        let (results, continue_after) = read_page(&lease, generation, &selection, &rights, &query).await?;
        lease.commit().await?;
        self.confirm_rights(&rights, None).await?;

        // Every page carries the first page's cursor, so that a stream opened from it misses nothing.
        let last_event_id = match query.token {
            Some(token) => token.last_event_id,
            None => Cursor { epoch: generation.epoch, sequence: rights.head }.spelled_for(Feed::Record),
        };
        let next = continue_after.map(|after| PageToken {
            last_event_id: last_event_id.clone(),
            after,
            query_digest: query.digest,
        });
        Ok(Page { results, next_page_token: next.map(|token| token.encode()).transpose()?, last_event_id })
    }
}

/// A page's records and, if more follow, the id of its last. SQL returns a superset of what the caller may
/// read, so ever larger batches are fetched until the page is full or the rows run out.
async fn read_page(
    client: &Client,
    generation: &Generation,
    selection: &Selection<'_>,
    rights: &Rights,
    query: &ParsedQuery,
) -> Result<(Vec<Record>, Option<RecordId>), RecordError> {
    let filter = query.filter.as_ref();
    let is_result = |chain: &Chain| {
        filter.is_none_or(|filter| filter.matches(&chain[0].row, &rights.principal.attributes) == Some(true))
            && selection.holds(chain)
            && rights.may(generation, chain, Capability::Read)
    };
    let scan = Scan::new(selection, &rights.principal, filter);
    let mut after = query.token.as_ref().map(|token| token.after.clone());
    let mut limit = query.size + 1;
    let mut results = Vec::new();
    let mut bytes = 0;
    let mut last_result = RecordId::default();
    while let Some(sql) = scan.sql(after.as_deref(), limit)? {
        let rows = client.query_typed_raw(&sql, std::iter::empty::<(i32, _)>()).await;
        let mut rows = match rows.map_err(DbError::from) {
            Err(error) if error.kind() == ErrorKind::InvalidValue && query.token.is_some() => {
                return Err(RecordError::PageToken);
            }
            // A parent id or a tenant that is no value of its column.
            Err(error) if error.kind() == ErrorKind::InvalidValue => break,
            rows => std::pin::pin!(rows?),
        };
        let mut scanned = 0;
        while let Some(found) = rows.try_next().await? {
            let chain = selection.links(&found)?;
            after = Some(chain[0].id.clone());
            scanned += 1;
            if !is_result(&chain) {
                continue;
            }
            if results.len() == query.size || bytes >= PAGE_BYTES {
                return Ok((results, Some(last_result)));
            }
            let record = Record::new(generation, &chain);
            bytes += record.json.len();
            last_result = chain[0].id.clone();
            results.push(record);
        }
        if scanned < limit {
            break;
        }
        limit = LARGEST_SCAN.min(limit * 4);
    }
    Ok((results, None))
}
