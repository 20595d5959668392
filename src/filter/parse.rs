//! From text to CEL's syntax tree.

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, TokenKind};

use super::error::{Result, refuse};

const MAX_LENGTH: usize = 4096;
pub const MAX_DEPTH: u16 = 32;
/// The functions that [`rewrite_as_calls`] puts in.
pub const NUMBER: &str = "__number";
pub const HAS: &str = "__has";

pub fn parse(source: &str) -> Result<IdedExpr> {
    if source.len() > MAX_LENGTH {
        return refuse(format!("the filter is longer than {MAX_LENGTH} bytes"));
    }
    let parser = PrattParser::new()
        .max_recursion_depth(MAX_DEPTH)
        .enable_ident_escape_syntax(true)
        .enable_variadic_operator_asts(true);
    parser.parse(&rewrite_as_calls(source)).or_else(|failure| match failure.errors.first() {
        Some(error) if error.msg.to_lowercase().contains("recursion") => {
            refuse(format!("the filter nests deeper than {MAX_DEPTH} levels"))
        }
        Some(error)
            if error.msg == "unexpected character"
                && let Some(character) = stray_character(source) =>
        {
            refuse(format!("the filter is not valid CEL: {character:?} cannot stand outside quotes"))
        }
        error => refuse(format!("the filter is not valid CEL: {}", error.map_or("", |error| &error.msg))),
    })
}

/// The first character that begins no token.
fn stray_character(source: &str) -> Option<char> {
    let mut lexer = Lexer::new(source);
    let last = std::iter::repeat_with(|| lexer.lex())
        .find(|token| matches!(token.kind, TokenKind::TokEnd | TokenKind::TokError))?;
    source.get(last.start..)?.chars().next()
}

/// The parser rounds numbers to 64 bits and refuses `has(column)`, so both pass it as plain calls.
fn rewrite_as_calls(source: &str) -> String {
    let mut lexer = Lexer::new(source);
    let mut rewritten = String::new();
    let mut copied = 0;
    loop {
        let token = lexer.lex();
        let text = source.get(token.start..token.end).unwrap_or_default();
        let replacement = match token.kind {
            TokenKind::TokEnd | TokenKind::TokError => return rewritten + &source[copied..],
            TokenKind::TokInt | TokenKind::TokUint | TokenKind::TokFloat => {
                format!("{NUMBER}('{}')", text.trim_end_matches(['u', 'U']))
            }
            TokenKind::TokIdent if text == "has" && source[token.end..].trim_start().starts_with('(') => HAS.into(),
            _ => continue,
        };
        rewritten = rewritten + &source[copied..token.start] + &replacement;
        copied = token.end;
    }
}
