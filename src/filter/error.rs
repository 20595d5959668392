//! Why a filter does not compile, in words for its author.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

pub(super) type Result<T> = std::result::Result<T, FilterError>;

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(FilterError(reason.into()))
}
