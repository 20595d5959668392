//! From PostgreSQL's text for a value to the JSON that `to_json` would make of it.

use super::literal::{split_record, unquote};
use crate::model::encoding::Encoding;
use crate::model::row::write_json;

/// `None` if the text is not of that encoding. Part of a value may then have been written.
pub fn write_value(out: &mut Vec<u8>, encoding: &Encoding, text: Option<&str>) -> Option<()> {
    let Some(text) = text else {
        out.extend_from_slice(b"null");
        return Some(());
    };
    match encoding {
        Encoding::Boolean => out.extend_from_slice(if text == "t" { b"true" } else { b"false" }),
        Encoding::Number | Encoding::Float if is_finite(text) => out.extend_from_slice(text.as_bytes()),
        Encoding::Number | Encoding::Float | Encoding::Date | Encoding::Text | Encoding::Formatted => {
            write_json(out, text)
        }
        Encoding::Timestamp => write_json(out, &text.replacen(' ', "T", 1)),
        Encoding::TimestampTz => write_json(out, &text.replacen(' ', "T", 1).replacen("+00", "+00:00", 1)),
        Encoding::Json | Encoding::Cast { .. } => write_on_one_line(out, text),
        Encoding::Array { element, delimiter } => write_array(out, element, *delimiter, text)?,
        Encoding::Composite(members) => {
            let fields = split_record(text)?;
            // A record of no fields and a record of one null are both `()`.
            if fields.len() != members.len().max(1) {
                return None;
            }
            out.push(b'{');
            for (index, ((name, member), field)) in members.iter().zip(&fields).enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_json(out, name);
                out.push(b':');
                write_value(out, member, field.as_deref())?;
            }
            out.push(b'}');
        }
    }
    Some(())
}

/// A `json` column keeps its line breaks, which would end an SSE line.
pub fn write_on_one_line(out: &mut Vec<u8>, json: &str) {
    out.extend(json.trim().bytes().map(|byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
}

/// JSON has no number for `NaN` or `Infinity`.
fn is_finite(number: &str) -> bool {
    number.ends_with(|last: char| last.is_ascii_digit())
}

fn write_array(out: &mut Vec<u8>, element: &Encoding, delimiter: char, text: &str) -> Option<()> {
    // Unusual bounds come first, as in `[0:1]={a,b}`. `int2vector` and `oidvector` have no braces at all.
    let Some(start) = text.find('{') else {
        return write_array(out, element, ' ', &format!("{{{text}}}"));
    };
    let mut rest = &text[start..];
    while let Some(next) = rest.chars().next() {
        let mut after = &rest[next.len_utf8()..];
        match next {
            '{' => out.push(b'['),
            '}' => out.push(b']'),
            _ if next == delimiter => out.push(b','),
            '"' => {
                let (value, following) = unquote(after)?;
                write_value(out, element, Some(&value))?;
                after = following;
            }
            _ => {
                let (value, following) = rest.split_at(rest.find([delimiter, '}'])?);
                write_value(out, element, Some(value).filter(|value| *value != "NULL"))?;
                after = following;
            }
        }
        rest = after;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(encoding: &Encoding, text: &str) -> Option<String> {
        let mut out = Vec::new();
        write_value(&mut out, encoding, Some(text))?;
        Some(String::from_utf8(out).unwrap())
    }

    fn array_of(element: Encoding) -> Encoding {
        Encoding::Array { element: Box::new(element), delimiter: ',' }
    }

    #[test]
    fn values_are_spelt_as_to_json_spells_them() {
        let pair = Encoding::Composite(vec![("a".into(), Encoding::Number), ("b".into(), array_of(Encoding::Text))]);
        for (encoding, text, expected) in [
            (Encoding::Float, "-1e+20", "-1e+20"),
            (Encoding::Number, "-Infinity", r#""-Infinity""#),
            (Encoding::Timestamp, "0044-03-15 12:00:00 BC", r#""0044-03-15T12:00:00 BC""#),
            (Encoding::TimestampTz, "2030-01-01 10:00:00.5+00", r#""2030-01-01T10:00:00.5+00:00""#),
            (Encoding::Json, " {\"a\":\r\n1}\n", r#"{"a":  1}"#),
            (array_of(Encoding::Boolean), "[0:1][1:1]={{t},{NULL}}", "[[true],[null]]"),
            (array_of(Encoding::Text), r#"{"NULL","","a\"{,",é}"#, r#"["NULL","","a\"{,","é"]"#),
            (array_of(Encoding::Number), "1 2", "[1,2]"),
            (array_of(pair), r#"{"(,\"{x,y}\")"}"#, r#"[{"a":null,"b":["x","y"]}]"#),
        ] {
            assert_eq!(json(&encoding, text).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_composite_that_has_gained_a_member_is_refused() {
        assert_eq!(json(&Encoding::Composite(vec![("a".into(), Encoding::Number)]), "(1,2)"), None);
    }
}
