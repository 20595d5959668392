//! Users, groups, grants, tokens and service keys, for the command line and the management API.
//! Every change is a call to the SQL function that an application would call.

mod error;
mod grants;
mod manager;
mod tokens;
mod users;

pub use error::ManageError;
pub use grants::{Grant, Permission};
pub use manager::{Manager, Named, PageRange};
pub use tokens::{Secret, Token};
pub use users::{User, UserSettings};
