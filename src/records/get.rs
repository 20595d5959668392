//! Reading one record.

use super::error::RecordError;
use super::record::Record;
use super::request::{self, READ_ONLY, Records};
use super::select::Selection;
use crate::access::Generation;
use crate::model::grant::Capability;

impl Records<'_> {
    pub async fn get(&self, path: &str) -> Result<Record, RecordError> {
        self.retry(|generation| async move { self.try_get(&generation, path).await }).await
    }

    async fn try_get(&self, generation: &Generation, path: &str) -> Result<Record, RecordError> {
        let address = request::address(generation, path)?;
        let selection = Selection::new(&generation.rules, &self.caller.identity, &address);
        let begin = request::begin(&selection, READ_ONLY);
        let select = selection.one();
        let lease = self.database.lease().await?;
        // One round trip: `biased` sends the statements in this order.
        let (began, found, rights, committed) = tokio::join!(
            biased;
            lease.batch_execute(&begin),
            lease.query_typed(&select, &[]),
            self.load_rights(&lease, generation, &selection),
            lease.batch_execute("commit")
        );
        committed?;
        lease.release();
        began?;
        let found = request::or_not_found(found)?;
        let rights = rights?;
        self.confirm_rights(&rights, None).await?;
        match selection.chain(&found)? {
            Some(chain) if rights.may(generation, &chain, Capability::Read) => Ok(Record::new(generation, &chain)),
            _ => Err(RecordError::NotFound),
        }
    }
}
