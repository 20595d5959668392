//! PostgreSQL's literals for records and arrays.

use std::borrow::Cow;

use smallvec::SmallVec;

/// A record's fields. `None` is SQL's null.
pub type Fields<'a> = SmallVec<[Option<Cow<'a, str>>; 16]>;

/// Reads `(1,,"a ""b""")`. `None` if the text is no record.
pub fn split_record(text: &str) -> Option<Fields<'_>> {
    let mut rest = text.strip_prefix('(')?;
    let mut fields = Fields::new();
    loop {
        if let Some(inside) = rest.strip_prefix('"') {
            let (value, after) = unquote(inside)?;
            fields.push(Some(value));
            rest = after;
        } else {
            let end = rest.bytes().position(|byte| byte == b',' || byte == b')')?;
            fields.push(if end == 0 { None } else { Some(Cow::Borrowed(&rest[..end])) });
            rest = &rest[end..];
        }
        match rest.strip_prefix(',') {
            Some(next) => rest = next,
            None => return (rest == ")").then_some(fields),
        }
    }
}

/// Reads up to the closing quote, and returns what follows it too. A backslash escapes the next character, and so
/// does a quote before another.
pub fn unquote(inside: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut unescaped = String::new();
    let mut rest = inside;
    loop {
        let at = memchr::memchr2(b'"', b'\\', rest.as_bytes())?;
        let (plain, after) = (&rest[..at], &rest[at + 1..]);
        let is_closing = rest.as_bytes()[at] == b'"' && !after.starts_with('"');
        if is_closing && unescaped.is_empty() {
            return Some((Cow::Borrowed(plain), after));
        }
        unescaped.push_str(plain);
        if is_closing {
            return Some((Cow::Owned(unescaped), after));
        }
        let escaped = after.chars().next()?;
        unescaped.push(escaped);
        rest = &after[escaped.len_utf8()..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Option<Vec<Option<String>>> {
        Some(split_record(text)?.into_iter().map(|field| field.map(Cow::into_owned)).collect())
    }

    #[test]
    fn null_empty_and_quoted_fields_differ() {
        let expected = [Some("1"), None, Some(""), Some(r#"a,"b")\é"#), Some("\""), None];
        assert_eq!(split(r#"(1,,"","a,""b"")\\é","""",)"#), Some(expected.map(|field| field.map(String::from)).into()));
    }

    #[test]
    fn what_is_no_record_is_refused() {
        for text in ["", "(", "(1", "1)", r#"("a)"#, r#"("a"b)"#, "(1))", r#"("\"#] {
            assert_eq!(split(text), None, "{text}");
        }
    }
}
