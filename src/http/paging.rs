//! Pages of the management API's lists. A page token is the last id of the page before.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::manage::PageRange;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// 100 by default, and at most 1,000.
    max_page_size: Option<u32>,
    page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Listing<T> {
    results: Vec<T>,
    /// Empty on the last page.
    next_page_token: String,
}

impl Paging {
    fn size(&self) -> usize {
        self.max_page_size.filter(|size| *size > 0).unwrap_or(100).min(1000) as usize
    }

    /// One more than the page, to learn whether another follows.
    pub fn range(&self) -> PageRange<'_> {
        PageRange { after: self.page_token.as_deref().unwrap_or_default(), size: self.size() + 1 }
    }

    /// `results` are what [`Self::range`] selected.
    pub fn listing<T>(&self, mut results: Vec<T>, id: impl Fn(&T) -> &String) -> Json<Listing<T>> {
        let mut next_page_token = String::new();
        if results.len() > self.size() {
            results.pop();
            next_page_token = results.last().map(id).cloned().unwrap_or_default();
        }
        Json(Listing { results, next_page_token })
    }
}
