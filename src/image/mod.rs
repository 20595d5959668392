//! A row's image: the text that a trigger or a query makes of the columns that Rowcast needs.
//!
//! An image is a record literal, such as `(1,maple,"Oat milk")`. PostgreSQL makes one with the types' output
//! functions alone, so it is fast, and it runs no cast that a table's owner could have defined. A [`Layout`] says
//! which columns an image holds and gives the SQL for it. An [`ImageReader`] turns it into a `Row` of JSON values.

mod json;
mod layout;
mod literal;
mod reader;

pub use layout::{LARGEST_IMAGE, LARGEST_VALUE, Layout};
pub use literal::split_record;
pub use reader::ImageReader;
