//! Printing results: a table on a terminal, and JSON lines in a pipe.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

/// A reader that has had enough, such as `head`, is no error.
pub fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Says on stderr, every two seconds, that the work goes on.
pub async fn with_progress<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let (started, mut work) = (std::time::Instant::now(), std::pin::pin!(work));
    loop {
        match tokio::time::timeout(std::time::Duration::from_secs(2), &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => eprintln!("still {doing} ({} s)", started.elapsed().as_secs()),
        }
    }
}

/// Control characters in users' text must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_debug().collect() } else { vec![c] }).collect()
}

pub fn rows<T: Serialize>(items: &[T]) -> Result<()> {
    let lines = items.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    if !std::io::stdout().is_terminal() {
        for json in &lines {
            line(json);
        }
        return Ok(());
    }
    let objects =
        lines.iter().map(|json| serde_json::from_str(json)).collect::<Result<Vec<IndexMap<String, Value>>, _>>()?;
    table(&objects);
    Ok(())
}

fn table(objects: &[IndexMap<String, Value>]) {
    let Some(first) = objects.first() else {
        line("(none)");
        return;
    };
    let cell = |value: &Value| printable(value.as_str().unwrap_or("-"));
    let mut rows: Vec<Vec<String>> = vec![first.keys().map(|name| name.to_uppercase()).collect()];
    rows.extend(objects.iter().map(|object| object.values().map(cell).collect()));
    let widths: Vec<usize> =
        (0..first.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    for row in rows {
        line(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end());
    }
}
