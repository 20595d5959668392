//! Why a management call failed.

use crate::db::{DbError, ErrorKind};

pub type Result<T> = std::result::Result<T, ManageError>;

#[derive(Debug, thiserror::Error)]
pub enum ManageError {
    /// In words meant for the caller.
    #[error("{0}")]
    Misuse(String),
    #[error("{0}")]
    Missing(String),
    #[error(transparent)]
    Database(DbError),
}

impl From<DbError> for ManageError {
    fn from(error: DbError) -> Self {
        match (error.kind(), error.message_for_caller()) {
            (ErrorKind::NotFound, Some(message)) => Self::Missing(message),
            (ErrorKind::InvalidValue, Some(message)) => Self::Misuse(message),
            (ErrorKind::InvalidValue, None) => Self::Misuse("a value holds a NUL character or is out of range".into()),
            _ => Self::Database(error),
        }
    }
}
