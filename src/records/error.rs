//! Why a record request failed.

use crate::access::Revocation;
use crate::db::{DbError, ErrorKind};
use crate::filter::FilterError;

#[derive(Debug)]
pub enum RecordError {
    /// Missing, or not the caller's to read.
    NotFound,
    Forbidden,
    NotWritable,
    /// A collection where a record is needed, or the reverse.
    WrongMethod,
    Revoked(Revocation),
    Withheld,
    Filter(FilterError),
    PageToken,
    Body(String),
    /// The fields at fault, and what is wrong with them.
    Invalid(Vec<String>, String),
    Conflict(Vec<String>, String),
    Modified,
    /// The gateway's catalog is behind the database's. The request is tried again.
    Stale,
    Database(DbError),
}

impl From<DbError> for RecordError {
    fn from(error: DbError) -> Self {
        match error.kind() {
            // A table or column that a migration has just taken away; a deadlock.
            ErrorKind::SchemaChanged | ErrorKind::Conflict => Self::Stale,
            _ => Self::Database(error),
        }
    }
}

impl From<tokio_postgres::Error> for RecordError {
    fn from(error: tokio_postgres::Error) -> Self {
        DbError::from(error).into()
    }
}
