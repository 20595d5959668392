//! Reading images of one layout as rows of today's columns.

use super::json::{write_on_one_line, write_value};
use super::layout::{Field, Layout, Purpose};
use super::literal::split_record;
use crate::model::Text;
use crate::model::catalog::Column;
use crate::model::encoding::Encoding;
use crate::model::row::{Row, RowBuilder, UNKNOWN};

#[derive(Clone)]
pub struct ImageReader {
    /// In a row's order: exposed ones first.
    slots: Vec<Slot>,
    /// How many fields an image has. `None` if the images are JSON objects.
    width: Option<usize>,
}

#[derive(Clone)]
struct Slot {
    name: Text,
    field: Text,
    is_exposed: bool,
    encoding: Encoding,
    /// Where the image has it. `None` if the layout lacks the column, or has it with a type too unlike.
    position: Option<usize>,
    is_tagged: bool,
}

impl ImageReader {
    /// With no layout, it reads the JSON objects that schema version 1 left in the outbox.
    pub fn new(layout: Option<&Layout>, columns: &[Column]) -> Self {
        let fields = layout.map_or(&[][..], |layout| &layout.fields);
        let slot = |column: &Column| {
            let was_renamed =
                |field: &Field| field.number == column.number && columns.iter().all(|other| other.name != field.name);
            let position = fields
                .iter()
                .position(|field| field.name == column.name)
                .or_else(|| fields.iter().position(was_renamed));
            let position = position.filter(|position| column.encoding.can_read(&fields[*position].encoding));
            Slot {
                name: column.name.clone(),
                field: column.field.clone(),
                is_exposed: column.exposed,
                encoding: column.encoding.clone(),
                position,
                is_tagged: position.is_some_and(|position| fields[position].purpose == Purpose::Spare),
            }
        };
        let mut slots: Vec<Slot> = columns.iter().map(slot).collect();
        slots.sort_by_key(|slot| !slot.is_exposed);
        Self { slots, width: layout.map(|layout| layout.fields.len()) }
    }

    /// `None` if the text is no image of this layout.
    pub fn read(&self, image: &str) -> Option<Row> {
        let Some(width) = self.width else { return self.read_object(image) };
        // A trigger's fallback tags every value, and says so with a `!`.
        let (image, is_all_tagged) = image.strip_prefix('!').map_or((image, false), |rest| (rest, true));
        let fields = split_record(image).filter(|fields| fields.len() == width.max(1))?;
        let mut row = RowBuilder::with_capacity(image.len(), self.slots.len());
        for slot in &self.slots {
            row.push(&slot.field, slot.is_exposed, |out| match slot.position {
                Some(position) => slot.write(out, fields[position].as_deref(), is_all_tagged),
                None => out.extend_from_slice(UNKNOWN.as_bytes()),
            });
        }
        Some(row.finish())
    }

    fn read_object(&self, image: &str) -> Option<Row> {
        let object = Row::from_object(image).ok()?;
        let mut row = RowBuilder::with_capacity(image.len(), self.slots.len());
        for slot in &self.slots {
            row.push(&slot.field, slot.is_exposed, |out| {
                write_on_one_line(out, object.get(&slot.name).unwrap_or(UNKNOWN))
            });
        }
        Some(row.finish())
    }
}

impl Slot {
    fn write(&self, out: &mut Vec<u8>, mut text: Option<&str>, is_all_tagged: bool) {
        if let Some(tagged) = text
            && (self.is_tagged || is_all_tagged)
        {
            text = tagged.strip_prefix('=');
            if text.is_none() {
                return out.extend_from_slice(tagged.as_bytes());
            }
        }
        let start = out.len();
        if write_value(out, &self.encoding, text).is_none() {
            out.truncate(start);
            out.extend_from_slice(UNKNOWN.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A column's number is the length of its name.
    fn column(name: &str, exposed: bool, encoding: Encoding) -> Column {
        Column {
            name: name.into(),
            field: name.into(),
            number: name.len() as i16,
            exposed,
            encoding,
            ..Column::default()
        }
    }

    fn columns() -> Vec<Column> {
        vec![column("secret", false, Encoding::Text), column("id", true, Encoding::Number)]
    }

    fn read(columns_now: &[Column], image: &str) -> Option<Row> {
        ImageReader::new(Some(&Layout::new(&columns(), |_| false)), columns_now).read(image)
    }

    #[test]
    fn a_value_that_is_left_out_is_neither_null_nor_its_tag() {
        for (image, secret) in [("(=#,1)", Some("\"#\"")), ("(,1)", Some("null")), ("(#,1)", None), ("!(#42,=1)", None)]
        {
            let row = read(&columns(), image).unwrap();
            assert_eq!((row.get("secret"), row.get("id")), (secret, Some("1")), "{image}");
            assert!(row.has_every_exposed_value());
        }
    }

    #[test]
    fn a_column_that_was_added_or_retyped_since_is_unknown() {
        let row = read(&[column("id", true, Encoding::Json), column("added", true, Encoding::Text)], "(,1)").unwrap();
        assert_eq!((row.get("id"), row.get("added"), row.has_every_exposed_value()), (None, None, false));
    }

    #[test]
    fn a_renamed_column_is_known_by_its_number() {
        assert_eq!(read(&[column("no", true, Encoding::Number)], "(,1)").unwrap().get("no"), Some("1"));
    }

    #[test]
    fn an_image_of_another_width_is_refused() {
        assert_eq!(read(&columns(), "(1)"), None);
    }
}
