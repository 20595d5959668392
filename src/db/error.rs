//! Database errors, sorted into kinds. No other file knows an SQLSTATE.

use deadpool_postgres::PoolError;
use tokio_postgres::error::SqlState;

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error("no connection to the database: {0}")]
    Pool(#[from] PoolError),
    #[error("{}", describe(.0))]
    Query(tokio_postgres::Error),
    #[error("the database holds something that this version cannot read: {0}")]
    Unreadable(String),
    #[error("the sequencer has not caught up")]
    Behind,
    #[error("a table was altered after the transaction's snapshot was taken")]
    StaleSnapshot,
    #[error("another version of Rowcast has set up this database: run that version")]
    OtherVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server gave no answer.
    Disconnected,
    /// It cannot serve now: a shutdown, a shortage, a standby, a statement timeout, a sequencer that is behind.
    Unavailable,
    LockTimeout,
    /// A serialization failure or a deadlock. The transaction can be tried again.
    Conflict,
    /// A table or a column is missing, as after a migration.
    SchemaChanged,
    PermissionDenied,
    /// Any other statement that the server cannot parse or plan.
    InvalidQuery,
    /// A value does not suit its type or its function.
    InvalidValue,
    /// A value or a statement is too large.
    LimitExceeded,
    UniqueViolation,
    ExclusionViolation,
    ForeignKeyViolation,
    RestrictViolation,
    NotNullViolation,
    /// A check, or any constraint without a kind of its own.
    CheckViolation,
    /// A function or a trigger ran `raise exception`.
    Raised,
    AssertionFailed,
    /// A function found no row where it needs one.
    NotFound,
    /// A subquery or a function found several rows where it needs one.
    TooManyRows,
    Other,
}

impl ErrorKind {
    pub fn of(error: &tokio_postgres::Error) -> Self {
        error.code().map_or(Self::Disconnected, |state| Self::of_state(state.code()))
    }

    /// The codes are in appendix A of PostgreSQL's manual. The first two characters are the class.
    fn of_state(state: &str) -> Self {
        match (state, state.get(..2).unwrap_or_default()) {
            ("55P03", _) => Self::LockTimeout,
            ("40001" | "40P01", _) => Self::Conflict,
            (_, "08" | "0A" | "25" | "3F" | "40" | "53" | "55" | "57" | "58") => Self::Unavailable,
            ("42P01" | "42703", _) => Self::SchemaChanged,
            ("42501", _) => Self::PermissionDenied,
            (_, "42") => Self::InvalidQuery,
            (_, "22") => Self::InvalidValue,
            (_, "54") => Self::LimitExceeded,
            ("23505", _) => Self::UniqueViolation,
            ("23P01", _) => Self::ExclusionViolation,
            ("23503", _) => Self::ForeignKeyViolation,
            ("23001", _) => Self::RestrictViolation,
            ("23502", _) => Self::NotNullViolation,
            (_, "23") => Self::CheckViolation,
            ("P0001", _) => Self::Raised,
            ("P0004", _) => Self::AssertionFailed,
            ("P0002", _) => Self::NotFound,
            ("P0003", _) | (_, "21") => Self::TooManyRows,
            _ => Self::Other,
        }
    }

    /// Whether the same request may succeed later, with nothing corrected.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Disconnected | Self::Unavailable | Self::LockTimeout | Self::Conflict)
    }
}

impl DbError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Pool(_) => ErrorKind::Disconnected,
            Self::Query(error) => ErrorKind::of(error),
            Self::Unreadable(_) => ErrorKind::Other,
            Self::Behind | Self::OtherVersion => ErrorKind::Unavailable,
            Self::StaleSnapshot => ErrorKind::Conflict,
        }
    }

    /// The server's own report. It may quote row values, so do not log it.
    pub fn cause(&self) -> Option<&tokio_postgres::error::DbError> {
        match self {
            Self::Query(error) => error.as_db_error(),
            _ => None,
        }
    }

    /// The message and hint of an error that Rowcast's SQL functions raise for their caller to read.
    pub fn message_for_caller(&self) -> Option<String> {
        let cause = self.cause()?;
        if !matches!(*cause.code(), SqlState::INVALID_PARAMETER_VALUE | SqlState::NO_DATA_FOUND) {
            return None;
        }
        Some(match cause.hint() {
            Some(hint) => format!("{}. {hint}", cause.message()),
            None => cause.message().to_owned(),
        })
    }
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Query(error)
    }
}

impl From<serde_json::Error> for DbError {
    fn from(error: serde_json::Error) -> Self {
        // Its message may quote a value.
        Self::Unreadable(format!("{:?} error in JSON at column {}", error.classify(), error.column()))
    }
}

impl From<postcard::Error> for DbError {
    fn from(error: postcard::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// Safe to log. It leaves out every detail, and the message about an invalid value, since they may quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(cause), _) if ErrorKind::of(error) == ErrorKind::InvalidValue => {
            format!("data exception {}", cause.code().code())
        }
        (Some(cause), _) => format!("{} ({})", cause.message(), cause.code().code()),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
