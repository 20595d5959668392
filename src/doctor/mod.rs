//! Checks of an installation, each with its remedy. None of them changes anything.

mod checks;
mod report;

pub use checks::examine;
pub use report::{Finding, Level};
