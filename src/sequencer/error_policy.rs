//! What the sequencer does about each kind of error. No answer skips a batch: its deletes are evidence for grants.

use std::time::Duration;

use crate::db::{DbError, ErrorKind};

#[derive(Debug, PartialEq)]
pub enum Response {
    /// Try the same batch after this pause.
    Retry(Duration),
    /// The same, but read no table of the application's and send no event: only keep the grants right, and reset
    /// the resources that the batch touched.
    RetryForEvidence(Duration),
    /// Give up the session, and with it the lead.
    Reconnect,
}

/// The failures of the batch that is being tried.
#[derive(Default)]
pub struct Failures(u32);

impl Failures {
    pub fn respond_to(&mut self, error: &DbError, most_attempts: u32) -> Response {
        let response = self.respond_to_kind(error.kind(), most_attempts);
        match response {
            Response::Retry(_) if error.kind().is_transient() => tracing::debug!(%error, "a batch must wait"),
            Response::Retry(_) => tracing::warn!(%error, failures = self.0, "a batch failed"),
            Response::RetryForEvidence(_) if self.0 == most_attempts => {
                tracing::error!(%error, "a batch keeps failing, so its streams will be reset in place of its events");
            }
            Response::RetryForEvidence(_) => {
                tracing::error!(%error, "a batch cannot be sequenced at all, and nothing moves until this is mended");
            }
            Response::Reconnect => {}
        }
        response
    }

    fn respond_to_kind(&mut self, kind: ErrorKind, most_attempts: u32) -> Response {
        match kind {
            ErrorKind::Disconnected | ErrorKind::Unavailable => return Response::Reconnect,
            // An application holds a table or has changed a grant. The pause lets a migration have its next lock.
            ErrorKind::LockTimeout => return Response::Retry(Duration::from_millis(20)),
            ErrorKind::Conflict => return Response::Retry(Duration::ZERO),
            // A migration may have run beneath the batch. If not, the same rows would fail for ever.
            _ => self.0 += 1,
        }
        match self.0.cmp(&most_attempts) {
            std::cmp::Ordering::Less => Response::Retry(Duration::ZERO),
            std::cmp::Ordering::Equal => Response::RetryForEvidence(Duration::ZERO),
            std::cmp::Ordering::Greater => Response::RetryForEvidence(Duration::from_secs(1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_never_uses_up_a_batchs_attempts() {
        let mut failures = Failures::default();
        for kind in [ErrorKind::LockTimeout, ErrorKind::Conflict].repeat(10) {
            assert!(matches!(failures.respond_to_kind(kind, 2), Response::Retry(_)));
        }
        assert_eq!(failures.respond_to_kind(ErrorKind::Unavailable, 2), Response::Reconnect);
    }

    #[test]
    fn a_batch_that_keeps_failing_is_tried_for_its_evidence_and_never_skipped() {
        let mut failures = Failures::default();
        assert_eq!(failures.respond_to_kind(ErrorKind::InvalidValue, 2), Response::Retry(Duration::ZERO));
        for _ in 0..10 {
            assert!(matches!(failures.respond_to_kind(ErrorKind::Other, 2), Response::RetryForEvidence(_)));
        }
    }
}
