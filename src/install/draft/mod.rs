//! `init`: a first draft of the file's rules, guessed from a database. It grants nothing.

mod guess;
mod names;
mod render;
mod tables;

use anyhow::Result;
use tokio_postgres::Client;

use self::guess::Guesses;
use self::tables::Skipped;

pub struct Draft {
    pub rules: String,
    pub resources: usize,
    pub skipped: Vec<Skipped>,
}

pub async fn draft(client: &Client) -> Result<Draft> {
    let (tables, skipped) = tables::read(client).await?;
    let guesses = Guesses::new(&tables);
    let mut draft = Draft { rules: render::directory(&guesses), resources: 0, skipped };
    for table in &tables {
        if let Some(placement) = guesses.placement(table) {
            draft.rules += &render::resource(&guesses, table, placement);
            draft.resources += 1;
        } else {
            draft.skipped.push((table.sql_name.clone(), "no column or foreign key leads to a tenant".into()));
        }
    }
    draft.rules += &render::footer(&draft.skipped);
    Ok(draft)
}
